"""A study's table as arms. An arm is a frame of its scored runs, indexed by seed.

A study, an arm or a column that the results lack raises FileNotFoundError or KeyError.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from routing_analysis.console import InputError
from routing_analysis.groups import Results, group_runs
from routing_analysis.run_frames import EARLIER, read_table_runs
from routing_analysis.statistics import Difference, compare_means
from routing_analysis.summaries import select_comparable

Study = dict[str, pd.DataFrame]
GAMMAS = (0.5, 0.9, 0.99, 0.999)
ATTENTION = "attention router"
ERROR = "error router"
DECOUPLED = "target decoupled"
LONG = "long only"
CROSS_VALIDATED = "cross-validated router"


@cache
def read_study(directory: Path, name: str) -> Results:
    rows = read_table_runs(directory / f"{name}.csv")
    return group_runs(rows[~rows.arm.str.contains(EARLIER, regex=False)])


@cache
def read_arms_by_env(directory: Path, name: str) -> dict[str, Study]:
    """An arm has only the columns in which each of its runs has a value."""
    runs = select_comparable(read_study(directory, name).runs).set_index("seed")
    uses_envpool = runs.command.str.contains("--envpool")
    runs["simulator"] = uses_envpool.map({True: "envpool", False: "Gymnasium"})
    full_steps = runs.groupby("label").steps.transform("max")
    runs["capped_steps"] = np.minimum(runs.steps_to_threshold, full_steps)
    studies: dict[str, Study] = {}
    for (env, group), arm in runs.groupby(["env", "group"], sort=False):
        studies.setdefault(env, {})[group] = arm.dropna(axis="columns")
    return studies


def read_arms(directory: Path, name: str) -> Study:
    studies = read_arms_by_env(directory, name)
    if len(studies) > 1:
        raise InputError(f"the study {name} must be on one env, not {' and '.join(studies)}")
    return next(iter(studies.values()), {})


def get_median_run(arm: pd.DataFrame) -> pd.Series:
    """Returns the run with the median score, or the lower of the two middle runs."""
    return arm.sort_values("score").iloc[(len(arm) - 1) // 2]


def subtract_arms(arm: pd.DataFrame, other: pd.DataFrame, column: str = "score") -> Difference:
    """If one arm's seeds are a subset of the other's and no run failed, it pairs those seeds."""
    both = pd.concat([x[["group", "env", "simulator", "steps", "failed"]] for x in (arm, other)])
    recorded = both.assign(steps=both.steps.where(~both.failed & (both.steps > 0)))
    for key in ("env", "simulator", "steps"):
        if recorded[key].nunique() > 1:
            raise InputError(f"cannot compare {sorted({*both.group})}, which differ in {key}")
    shared_seeds = arm.index.intersection(other.index)
    if len(shared_seeds) == min(len(arm), len(other)) and not both.failed.any():
        return compare_means(arm.loc[shared_seeds, column], other.loc[shared_seeds, column])
    return compare_means(arm[column], other[column])
