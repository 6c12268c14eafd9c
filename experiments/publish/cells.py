"""Formats the cells of the docs' tables."""

import numpy as np
import pandas as pd

from routing_analysis.statistics import Difference, Estimate, estimate_mean

from .study_arms import GAMMAS

Row = dict[str, str]


def format_number(value: float, digits: int = 0) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def format_estimate(estimate: Estimate, digits: int = 0, unit: float = 1) -> str:
    value, low, high = (format_number(x / unit, digits) for x in estimate)
    return f"{value} [{low}, {high}]"


def format_mean(values: pd.Series, digits: int = 0, bold_above: float = np.inf) -> str:
    """The text is bold if the whole interval is above `bold_above`."""
    estimate = estimate_mean(values)
    text = format_estimate(estimate, digits)
    return f"**{text}**" if estimate.low > bold_above else text


def format_t_test(difference: Difference, digits: int = 0, unit: float = 1) -> str:
    text = format_estimate(difference.estimate, digits, unit)
    if not np.isnan(difference.p):
        text += ", p < 0.001" if difference.p < 0.001 else f", p = {difference.p:.2g}"
    return text if "paired" in difference.test else f"{text} (unpaired)"


def format_late_weights(arm: pd.DataFrame) -> str:
    weights = arm.reindex(columns=[f"weights/gamma_{gamma}_late" for gamma in GAMMAS]).mean()
    return "" if weights.hasnans else " / ".join(format_number(weight, 2) for weight in weights)


def format_scores(arm: pd.DataFrame, digits: int) -> Row:
    failure_note = f" ({arm.failed.sum()} failed)" if arm.failed.any() else ""
    return {
        "Seeds": f"{len(arm)}{failure_note}",
        "Score": format_mean(arm.score, digits),
        "Worst": format_number(arm.score.min(), digits),
    }


def format_steps_to_threshold(arm: pd.DataFrame) -> str:
    if (steps := arm.get("steps_to_threshold")) is None:
        return ""
    if steps.median() < np.inf:
        return f"{steps.median() / 1000:.0f}k"
    reached_count = np.isfinite(steps).sum()
    return f"only {reached_count} of {len(arm)} seeds" if reached_count else "never"
