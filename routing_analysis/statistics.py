"""Intervals and tests. The seed is always the unit."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats


class Estimate(NamedTuple):
    value: Any
    low: Any  # of the 95% interval
    high: Any


class Difference(NamedTuple):
    estimate: Estimate
    p: float
    test: str


def estimate_mean(values: Any) -> Estimate:
    """Returns the mean and Student's t interval of a Series, or of each group of a SeriesGroupBy.

    NaNs are excluded, and one value gives no interval. With 3 to 5 seeds, a bootstrap interval is
    far too narrow.
    """
    mean = values.mean()
    margin = stats.t.ppf(0.975, values.count() - 1) * values.sem()
    return Estimate(mean, mean - margin, mean + margin)


def run_t_test(a: np.ndarray, b: np.ndarray, paired: bool) -> Difference:
    name = f"paired t, {len(a)} seeds" if paired else "Welch's t"
    difference = a.mean() - b.mean()
    if not (np.ptp(a - b) if paired else np.ptp(a) + np.ptp(b)):  # zero variance
        return Difference(Estimate(difference, difference, difference), np.nan, name)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # one constant sample
        result = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
    return Difference(Estimate(difference, *result.confidence_interval()), result.pvalue, name)


def compare_means(a: pd.Series, b: pd.Series) -> Difference:
    """Tests a - b on all values, which are indexed by seed. Equal sets of seeds are paired."""
    paired = not a.index.hasnans and set(a.index) == set(b.index)
    return run_t_test(a.to_numpy(), (b.loc[a.index] if paired else b).to_numpy(), paired)


def compute_improvement_probability(a: np.ndarray, b: np.ndarray) -> float:
    """Returns the probability that a value of a exceeds a value of b. A tie counts as half."""
    return (np.sign(np.subtract.outer(a, b)).mean() + 1) / 2


def run_bootstrap(samples: Sequence[Any], statistic: Callable, paired: bool = False) -> Estimate:
    """Returns a percentile interval. Unless paired, each sample is resampled independently."""
    options = {"n_resamples": 5000, "batch": 500, "method": "percentile", "rng": 0}
    result = stats.bootstrap(samples, statistic, paired=paired, axis=-1, **options)
    return Estimate(statistic(*samples, axis=-1), *result.confidence_interval)


def compute_iqm(*samples: np.ndarray, axis: int = -1) -> Any:
    """Returns the interquartile mean over the last axis, with equal weight on each sample.

    scipy.stats.trim_mean of the pooled values would weight an env by its number of seeds.
    """
    values = np.concatenate(samples, axis)
    weights = np.concatenate([np.full(x.shape[-1], 1 / x.shape[-1]) for x in samples])
    weights = weights[values.argsort()] / len(samples)
    cut = values.shape[-1] // 4 / values.shape[-1]
    cumulative = weights.cumsum(-1)
    trimmed_weights = cumulative.clip(cut, 1 - cut) - (cumulative - weights).clip(cut, 1 - cut)
    return (np.sort(values) * trimmed_weights).sum(-1) / trimmed_weights.sum(-1)
