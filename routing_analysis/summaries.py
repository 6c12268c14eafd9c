"""Statistics of the groups: one by one, in pairs, along training, and over envs."""

import re
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from . import statistics
from .console import InputError, warn
from .curves import RETURN
from .groups import Results

References = dict[str, tuple[float, float]]  # env -> the scores that are scaled to 0 and to 1


def format_mixed_versions(texts: pd.Series) -> str | None:
    versions: dict[str, list[str]] = {}
    for package, version in sorted(set(re.findall(r"(\S+)=(\S+)", " ".join(texts)))):
        versions.setdefault(package, []).append(version)
    mixed = [f"{package} {', '.join(x)}" for package, x in versions.items() if len(x) > 1]
    return "; ".join(mixed) or None


def summarize_groups(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of summary.csv, whose `group` column holds the label."""
    groups = runs.groupby("label", sort=False)
    summary = groups.agg(
        env=("env", "first"),
        seeds=("score", "count"),
        failed=("failed", "sum"),
        unscored=("score", lambda scores: scores.isna().sum()),
        mean=("score", "mean"),
        std=("score", "std"),
        worst=("score", "min"),
        best=("score", "max"),
    )
    scores = runs.dropna(subset="score").groupby("label").score
    summary["iqm"] = scores.agg(lambda values: stats.trim_mean(values.to_numpy(), 0.25))
    _, summary["ci_low"], summary["ci_high"] = statistics.estimate_mean(groups.score)
    summary["mean_return"] = groups.mean_return.mean()
    steps = runs.steps_to_threshold.dropna()
    summary["reached"] = np.isfinite(steps).groupby(runs.label).sum()
    median = groups.steps_to_threshold.median()  # a run that never reaches it is the slowest
    summary["steps_to_threshold"] = median.mask((median == np.inf) & (summary.reached > 0))
    summary["mixed_versions"] = groups.versions.agg(format_mixed_versions)
    return summary.reset_index(names="group")


def compare_pair(group: pd.DataFrame, baseline: pd.DataFrame) -> dict[str, Any]:
    """Takes the scored runs of two groups, indexed by seed."""
    (difference, low, high), p, test = statistics.compare_means(group.score, baseline.score)
    samples = group.score.to_numpy(), baseline.score.to_numpy()
    return {
        "group": group.label.iloc[0],
        "baseline": baseline.label.iloc[0],
        "difference": difference,
        "ci_low": low,
        "ci_high": high,
        "p": p,
        "test": test,
        "welch_p": statistics.run_t_test(*samples, paired=False).p,
        "prob_improvement": statistics.compute_improvement_probability(*samples),
        "failed": group.failed.sum(),
        "baseline_failed": baseline.failed.sum(),
    }


def select_comparable(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the scored runs of the groups that have at least two."""
    return runs[runs.score.notna() & (runs.groupby("label").score.transform("count") > 1)]


def compare_groups(runs: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """On each env, compares with the baseline. The default is all pairs of up to 4, or the first."""
    runs = select_comparable(runs)[["env", "group", "label", "seed", "score", "failed"]]
    if baseline is not None:
        matches = runs.group[(runs.group == baseline) | (runs.label == baseline)]
        if matches.empty:
            names = runs.group.unique().tolist()
            raise InputError(f"--baseline must be a group with two or more scores: {names}")
        baseline = matches.iloc[0]
    pairs = []
    for env, env_runs in runs.set_index("seed").groupby("env", sort=False):
        groups = dict(list(env_runs.groupby("group", sort=False)))
        if baseline is None and len(groups) <= 4:
            pairs += [(later, earlier) for earlier, later in combinations(groups.values(), 2)]
        elif baseline is None or baseline in groups:
            reference = groups.pop(baseline or next(iter(groups)))
            pairs += [(group, reference) for group in groups.values()]
        else:
            warn(f"no comparisons on {env}: it has no group {baseline!r} with two or more scores")
    return pd.DataFrame([compare_pair(*pair) for pair in pairs])


def summarize_curves(results: Results) -> pd.DataFrame:
    values = results.curves.groupby(["label", "tag", "step"]).value
    mean, low, high = statistics.estimate_mean(values)
    columns = {"mean": mean, "ci_low": low, "ci_high": high}
    summary = pd.DataFrame(columns).assign(seeds=values.count(), median=values.median())
    groups = results.runs[["label", "env"]].drop_duplicates()
    return groups.merge(summary.reset_index()).rename(columns={"label": "group"})


def check_references(references: References, envs: list[str]) -> None:
    if references and (set(references) != set(envs) or len(envs) < 2):
        raise InputError(f"--reference needs two or more envs, and exactly these: {envs}")
    for env, (zero, one) in references.items():
        if not -np.inf < zero < one < np.inf:
            raise InputError(f"--reference needs a low score and then a higher one for {env}")


def scale_scores(results: Results, references: References) -> pd.DataFrame:
    """Returns the scored runs, with `scaled`.

    Without references, 1 is an env's best finished score, and 0 is the mean return at the start of
    training, or the worst finished score if that is lower.
    """
    runs = results.runs.dropna(subset="score")
    if references:
        zero, one = np.transpose([references[env] for env in runs.env])
        return runs.assign(scaled=(runs.score - zero) / (one - zero))
    finished = runs[~runs.failed]
    points = results.curves[results.curves.tag == RETURN]
    points = points[points.run.isin(finished.index)]
    first_points = points[points.step == points.groupby("label").step.transform("min")]
    group_starts = first_points.groupby([first_points.run.map(runs.env), "label"]).value.mean()
    starts = runs.env.map(group_starts.groupby(level=0).mean()).astype(float)
    zero = np.fmin(starts, runs.env.map(finished.groupby("env").score.min()))
    one = runs.env.map(finished.groupby("env").score.max())
    scaled = (runs.score - zero) / (one - zero)
    return runs.assign(scaled=scaled.where(one > zero, (~runs.failed).astype(float)))


def aggregate_envs(results: Results, references: References) -> pd.DataFrame:
    """Returns the interquartile mean over envs and seeds with a stratified bootstrap, as rliable."""
    env_count = results.runs.dropna(subset="score").env.nunique()
    if env_count < 2:
        return pd.DataFrame()
    rows = []
    for group, runs in scale_scores(results, references).groupby("group", sort=False):
        samples = [scores.to_numpy() for _, scores in runs.groupby("env", sort=False).scaled]
        if len(samples) < env_count:
            warn(f"no aggregate for {group!r}: it has scores on {len(samples)} of {env_count} envs")
            continue
        iqm, low, high = statistics.compute_iqm(*samples), np.nan, np.nan
        if min(map(len, samples)) > 1:
            _, low, high = statistics.run_bootstrap(samples, statistics.compute_iqm)
        row = {"group": group, "envs": env_count, "iqm": iqm, "ci_low": low, "ci_high": high}
        row["failed"] = runs.failed.sum()
        row["one_is"] = "the reference score" if references else "the best run"
        rows.append(row)
    return pd.DataFrame(rows)
