"""Decides which runs count, which group each is in, and what a failed run scores.

Every mean, test and figure is a function of the two frames that `group_runs` returns.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .console import InputError, warn
from .curves import RETURN, build_curve_frame
from .run_directories import expand_paths
from .run_frames import STATUS_RANKS, build_run_frame, read_table_runs
from .runs import DIAGNOSTICS, load_runs

OPTIONAL_NUMBERS = dict.fromkeys(["mean_return", "steps_to_threshold", "threshold"], np.nan)
OPTIONAL_TEXTS = dict.fromkeys(["cause", "versions", "run", "command", "grid", "base_arm"], "")
DEFAULTS = OPTIONAL_NUMBERS | OPTIONAL_TEXTS | {"steps": 0, "start_time": 0, "study": "runs"}


class Results(NamedTuple):
    # A row per run. To the columns of a table it adds `group` (the same name on every env),
    # `label` (unique to a group and env), `failed`, and `score` (NaN if the run has none).
    runs: pd.DataFrame
    curves: pd.DataFrame  # a row per point: see build_curve_frame


def read_inputs(
    patterns: Iterable[str | Path], tags: Sequence[str] = (), return_tag: str = RETURN
) -> pd.DataFrame:
    """Returns a row for each run in the given directories and tables, whatever their order."""
    paths = sorted(set(expand_paths(patterns)))
    runs = load_runs(*filter(Path.is_dir, paths), tags=(*DIAGNOSTICS, *tags), return_tag=return_tag)
    frames = [build_run_frame(runs)]
    for path in filter(Path.is_file, paths):
        if path.suffix.lower() not in (".csv", ".tsv"):
            warn(f"skipped {path}: neither a directory nor a .csv or .tsv table")
        elif not path.name.endswith(".curves.csv"):
            frames.append(read_table_runs(path))
    if all(frame.empty for frame in frames):
        raise InputError(f"no readable runs in {', '.join(map(str, paths))}")
    return pd.concat(frames, ignore_index=True)


def select_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """Keeps one run per seed: finished before failed before stopped, and then the newest."""
    group_keys = ["env", "arm", "identity"]
    rows = rows.assign(
        group_rank=rows.groupby(group_keys, sort=False).ngroup(),
        status_rank=rows.status.map(STATUS_RANKS),
    )
    rows = rows.sort_values(["group_rank", "seed", "status_rank", "start_time", "run"])
    is_repeat = rows.duplicated([*group_keys, "seed"], keep="last") & rows.seed.notna()
    runs = rows[~is_repeat]
    for row in rows[is_repeat & ~rows.run.isin(runs.run)].itertuples():
        warn(f"skipped {row.run}: another run has the same settings, code and seed")
    for _, names in runs[runs.seed.isna()].groupby("group_rank").run:
        if len(names) > 1:
            warn(f"{', '.join(names)} record no settings, and are grouped by name alone")
    return runs.drop(columns=["group_rank", "status_rank"]).reset_index(drop=True)


def name_groups(runs: pd.DataFrame, new_names: dict[str, str]) -> pd.DataFrame:
    """Adds `group` and `label`. An arm that holds several identities is split."""
    is_ambiguous = runs.groupby(["env", "arm"]).identity.transform("nunique") > 1
    studies = runs.groupby("identity").study.transform("first")
    qualifiers = " (" + studies + ", " + runs.identity.str[:6] + ")"
    old_groups = runs.arm + qualifiers.where(is_ambiguous, "")
    suffixes = " on " + runs.env if runs.env.nunique() > 1 else ""
    old_labels = old_groups + suffixes
    if unknown := set(new_names) - {*old_groups, *old_labels}:
        raise InputError(f"--names has {min(unknown)!r}, which is not in {sorted({*old_groups})}")
    groups = old_labels.map(new_names.get).combine_first(old_groups.replace(new_names)).astype(str)
    labels = groups + suffixes
    if (counts := old_labels.groupby(labels).nunique()).max() > 1:
        raise InputError(f"--names gives two groups the name {counts.idxmax()!r}")
    return runs.assign(group=groups, label=labels)


def score_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds `failed` and `score`. A failed run scores the lowest return recorded on its env.

    That minimum covers the scores and curves of all runs, whatever their status. So a failed run
    never outranks a finished one, and marking a run as failed raises no mean and no curve.
    """
    returns = runs[["final_return", "mean_return"]].replace([np.inf, -np.inf], np.nan)
    returns["curve"] = [np.fmin.reduce(curves.get(RETURN, [np.nan])) for curves in runs.curves]
    lowest = returns.min(axis="columns").groupby(runs.env).transform("min")
    failed = runs.status == "failed"
    measures = returns.assign(steps=runs.steps_to_threshold).where(runs.status == "finished")
    has_threshold = runs.steps_to_threshold.notna().groupby(runs.env).transform("any")
    return runs.assign(
        failed=failed,
        score=measures.final_return.mask(failed, lowest),
        mean_return=measures.mean_return.mask(failed, lowest),
        steps_to_threshold=measures.steps.mask(failed & has_threshold, np.inf),
    )


def group_runs(rows: pd.DataFrame, new_names: dict[str, str] | None = None) -> Results:
    """Takes the rows of `read_inputs`. `new_names` maps a group or a label to its new name."""
    missing = {name: default for name, default in DEFAULTS.items() if name not in rows}
    rows = rows.assign(**missing).fillna(DEFAULTS)
    runs = score_runs(name_groups(select_runs(rows), new_names or {}))
    for run in runs[runs.failed | runs.score.isna()].itertuples():
        name = run.run or run.command
        if run.failed:
            warn(f"{name} failed, and scores the lowest return on its env: {run.cause}")
        else:
            reason = "its last episodes had not ended" if run.status == "finished" else "unfinished"
            warn(f"{name} has no final score: {reason}")
    return Results(runs, build_curve_frame(runs))
