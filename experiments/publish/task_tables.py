"""The tables that compare the rules over many tasks."""

from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from routing_analysis.statistics import Estimate, compute_iqm, run_bootstrap
from routing_analysis.summaries import aggregate_envs, scale_scores

from ..studies import PLAIN
from . import cells
from .cells import Row, format_estimate, format_number
from .study_arms import (
    ATTENTION,
    DECOUPLED,
    ERROR,
    LONG,
    read_arms_by_env,
    read_study,
    subtract_arms,
)

SINGLE_DISCOUNTS = dict(zip([*PLAIN, LONG], (0.99, 0.995, 0.999), strict=True))


def get_task_name(env: str) -> str:
    return env.partition("-v")[0]


def find_baselines(names: Container[str]) -> list[str]:
    """Returns the arms with one discount, the shortest first."""
    if baselines := [name for name in SINGLE_DISCOUNTS if name in names]:
        return baselines
    raise KeyError("an arm with one discount")


def format_marked_mean(arm: pd.DataFrame, baseline: pd.DataFrame) -> str:
    """Adds an arrow if the interval of the difference from the baseline excludes 0."""
    _, low, high = subtract_arms(arm, baseline).estimate
    return format_number(arm.score.mean()) + ("↑" if low > 0 else "↓" if high < 0 else "")


def tabulate_tasks(directory: Path) -> Iterator[Row]:
    for env, study in read_arms_by_env(directory, "tasks").items():
        baseline = study[find_baselines(study)[0]]
        means = {name: format_marked_mean(arm, baseline) for name, arm in study.items()}
        yield {"": get_task_name(env)} | means


def tabulate_task_details(directory: Path) -> Iterator[Row]:
    for env, study in read_arms_by_env(directory, "tasks").items():
        row = {"": get_task_name(env)}
        for name in (ERROR, ATTENTION):
            row[f"{name}'s weights"] = cells.format_late_weights(study[name])
        difference = subtract_arms(study[DECOUPLED], study[LONG])
        yield row | {"decoupled minus long only": format_estimate(difference.estimate)}


def compute_iqm_difference(scaled: pd.DataFrame, name: str, other: str) -> Estimate:
    """Takes a row per env and seed, and a column per arm. Both arms get the same resamples."""
    pairs = [rows[[name, other]].to_numpy() for _, rows in scaled.groupby("env", sort=False)]

    def subtract_iqms(*indices: np.ndarray, axis: int) -> np.ndarray:
        samples = [pair[index] for pair, index in zip(pairs, indices, strict=True)]
        return compute_iqm(*(x[..., 0] for x in samples)) - compute_iqm(
            *(x[..., 1] for x in samples)
        )

    return run_bootstrap([np.arange(len(pair)) for pair in pairs], subtract_iqms)


def format_worst_task(scaled: pd.DataFrame, name: str, baselines: list[str]) -> str:
    """Finds the env on which the arm's mean is the smallest share of the best baseline's."""
    means = scaled.groupby("env").mean()
    shares = means[name] / means[baselines].max(axis="columns")
    return f"{shares.min():.0%}, {get_task_name(shares.idxmin())}"


def tabulate_over_tasks(directory: Path) -> Iterator[Row]:
    results = read_study(directory, "tasks")
    runs = scale_scores(results, {})
    scaled = runs.pivot_table("scaled", ["env", "seed"], "group", sort=False)
    if scaled.isna().any(axis=None) or runs.groupby("label").size().min() < 2:
        raise KeyError("the same seeds in all arms, and two or more")
    baselines = find_baselines(scaled.columns)
    for total in aggregate_envs(results, {}).itertuples():
        row = {"": total.group}
        row["Aggregate"] = format_estimate(Estimate(total.iqm, total.ci_low, total.ci_high), 2)
        for baseline in baselines:
            text = format_estimate(compute_iqm_difference(scaled, total.group, baseline), 2)
            row[f"Minus {SINGLE_DISCOUNTS[baseline]}"] = "" if baseline == total.group else text
        yield row | {"Worst task": format_worst_task(scaled, total.group, baselines)}
