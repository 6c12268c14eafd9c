"""The tables that test the paper's claims and its remedies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from routing_analysis.console import InputError
from routing_analysis.statistics import Estimate, estimate_mean, run_bootstrap

from . import cells
from .cells import Row, format_estimate, format_number
from .study_arms import ATTENTION, DECOUPLED, ERROR, LONG, Study, read_arms, subtract_arms

SETTINGS = {"the author's settings": "paper", "our defaults": "defaults"}
PAPER_SCORES = {LONG: "90.7 ± 41.8", DECOUPLED: "112.9 ± 15.4"}
PAPER_SCORES |= {ERROR: "about 20", ATTENTION: "about −10"}


class Claim(NamedTuple):
    text: str
    measure: str
    null_value: float  # the measure's value if there is no effect
    paper_value: float  # inf if the paper gives only a direction
    digits: int
    estimate: Estimate


def judge_claim(null_value: float, paper_value: float, estimate: Estimate) -> str:
    sign = np.sign(paper_value - null_value)
    nearer, further = sorted([sign * estimate.low, sign * estimate.high])
    falls_short = further < sign * (paper_value if np.isfinite(paper_value) else null_value)
    if nearer > sign * null_value:
        return "reproduced, but smaller" if falls_short else "reproduced"
    return "not reproduced" if falls_short else "unresolved"


def get_paired_scores(study: Study) -> tuple[np.ndarray, np.ndarray]:
    if not study[DECOUPLED].index.equals(study[LONG].index):
        raise KeyError("the same seeds for long only and target decoupled")
    return study[DECOUPLED].score.to_numpy(), study[LONG].score.to_numpy()


def compute_std_ratio(a: np.ndarray, b: np.ndarray, axis: int) -> Any:
    return a.std(axis) / np.maximum(b.std(axis), 1e-12)  # a resample may repeat one seed


def estimate_claims(study: Study) -> list[Claim]:
    def subtract_means(name: str, other: str, column: str = "score") -> Estimate:
        return subtract_arms(study[name], study[other], column).estimate

    attention = study[ATTENTION]
    peak = attention["hack_rate_peak"]
    short_std, long_std = (attention[f"advantage_std/gamma_{x}_early"] for x in (0.5, 0.999))
    # fmt: off
    return [
        Claim("Attention routing fails (Fig. 1)", "score minus decoupled's",
              0, -120, 0, subtract_means(ATTENTION, DECOUPLED)),
        Claim("Its entropy collapses (Eq. 13)", "late entropy, from 1.39",
              np.log(4), 0.1, 2, estimate_mean(attention["attention_entropy_late"])),
        Claim("HackRate rises above 1/4 (Fig. 1)", "HackRate at its early peak",
              0.25, 0.59, 2, estimate_mean(peak)),
        Claim("That is above chance (section 4.1)", "the same, minus its chance level",
              0, 0.34, 3, estimate_mean(peak - attention["hack_rate_chance_peak"])),
        Claim("The heads' scales differ (section 3.3)", "early std, 0.999 head over 0.5 head",
              1, np.inf, 2, estimate_mean(long_std / short_std)),
        Claim("Error routing fails (Fig. 2)", "score minus decoupled's",
              0, -90, 0, subtract_means(ERROR, DECOUPLED)),
        Claim("It favours the 0.5 head (Fig. 2)", "that head's late weight, from 1/4",
              0.25, 0.31, 3, estimate_mean(study[ERROR]["weights/gamma_0.5_late"])),
        Claim("Auxiliary heads raise the mean (Fig. 3)", "decoupled's score minus long only's",
              0, 22.2, 1, subtract_means(DECOUPLED, LONG)),
        Claim("They lower the variance over seeds (Fig. 3)", "ratio of standard deviations",
              1, 0.37, 2, run_bootstrap(get_paired_scores(study), compute_std_ratio, paired=True)),
        Claim("They do not lower the long advantage's variance (section 4.3)",
              "late variance, decoupled minus long only",
              0, np.inf, 1, subtract_means(DECOUPLED, LONG, "long_advantage_variance_late")),
    ]
    # fmt: on


def tabulate_authors_settings(directory: Path) -> Iterator[Row]:
    for name, arm in read_arms(directory, "paper").items():
        row = {"": name} | cells.format_scores(arm, 1)
        row["Standard deviation"] = format_number(arm.score.std(), 1)
        yield row | {"The paper, 5 seeds": PAPER_SCORES.get(name, "")}


def tabulate_claims(directory: Path) -> Iterator[Row]:
    """Has a column for each of the two studies that `directory` holds."""
    rows: dict[str, Row] = {}
    for title, name in SETTINGS.items():
        if not (directory / f"{name}.csv").exists():
            continue
        claims = estimate_claims(read_arms(directory, name))
        for text, measure, null, paper, digits, estimate in claims:
            paper_text = f"{paper:g}".replace("-", "−") if paper < np.inf else f"above {null}"
            rows.setdefault(text, {"Claim": text, "Measure": measure, "The paper": paper_text})
            verdict = judge_claim(null, paper, estimate)
            rows[text][title.capitalize()] = f"{format_estimate(estimate, digits)} **{verdict}**"
    yield from rows.values()


def tabulate_auxiliary_heads(directory: Path) -> Iterator[Row]:
    def subtract_minima(a: np.ndarray, b: np.ndarray, axis: int) -> Any:
        return a.min(axis) - b.min(axis)

    options = {"permutation_type": "samples", "n_resamples": 20_000, "rng": 0}
    for title, name in SETTINGS.items():
        scores = get_paired_scores(read_arms(directory, name))
        result = stats.permutation_test(scores, subtract_minima, **options)
        text = f"{format_number(result.statistic, 1)}, p = {result.pvalue:.2f}"
        yield {"": title, "Decoupled's worst seed minus long only's": text}


def get_options(arm: pd.DataFrame) -> list[str]:
    return arm.command.iloc[0].partition(" --seed")[0].split()[2:]


def tabulate_controls(directory: Path) -> Iterator[Row]:
    for name, arm in read_arms(directory, "controls").items():
        script_name = arm.script.iloc[0].removeprefix("ppo_").replace("_", " ")
        base = read_arms(directory, "defaults")[script_name]
        argv = get_options(arm)
        if missing := " ".join(arg for arg in get_options(base) if arg not in argv):
            raise InputError(f"the control {name!r} lacks {missing}, which `defaults` has")
        yield {
            "Script": script_name,
            "Options": f"`{' '.join(argv)}`",
            "Score": cells.format_mean(arm.score),
            "Minus the script's": cells.format_t_test(subtract_arms(arm, base)),
            "Late weights": cells.format_late_weights(arm),
        }
