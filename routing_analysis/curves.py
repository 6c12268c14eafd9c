"""A curve is the mean of one run's scalar in each of BIN_COUNT equal bins of steps."""

import numpy as np
import pandas as pd

RETURN = "charts/episodic_return"
BIN_COUNT = 50


def get_bin_centers(last_step: float) -> np.ndarray:
    return (np.arange(BIN_COUNT) + 0.5) * (last_step or 1) / BIN_COUNT


def bin_points(points: np.ndarray, last_step: float) -> np.ndarray:
    """[points, 2] -> [BIN_COUNT]. Empty bins are interpolated, but are NaN at either end."""
    centers = get_bin_centers(last_step)
    bins = np.ceil(points[:, 0] * BIN_COUNT / (last_step or 1)).clip(1, BIN_COUNT).astype(int) - 1
    counts = np.bincount(bins, minlength=BIN_COUNT)
    filled = counts > 0
    means = np.bincount(bins, points[:, 1], BIN_COUNT)[filled] / counts[filled]
    return np.interp(centers, centers[filled], means, left=np.nan, right=np.nan)


def align_curve(curve: np.ndarray, last_step: float, group_last_step: float) -> np.ndarray:
    """Moves a run's curve to the bins of its group."""
    if last_step == group_last_step or np.isnan(curve).all():
        return curve.copy()
    points = np.column_stack([get_bin_centers(last_step), curve])
    return bin_points(points[~np.isnan(curve)], group_last_step)


def build_curve_frame(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns a row per point, with the columns label, tag, run (an index of `runs`), step, value.

    A finished run's last return is held to the end. A failed run's return is its score from the
    bin in which it failed. A stopped run ends where it stopped.
    """
    # A group with no finished run has the length of the longest run on its env.
    lengths = runs.steps.where(runs.status == "finished").groupby(runs.label).transform("max")
    lengths = lengths.fillna(runs.steps.groupby(runs.env).transform("max"))
    keys = []
    steps = []
    values: list[np.ndarray] = []
    for run in runs[["label", "status", "score", "steps", "curves"]][lengths > 0].itertuples():
        length = lengths[run.Index]
        centers = get_bin_centers(length)
        curves = {tag: align_curve(curve, run.steps, length) for tag, curve in run.curves.items()}
        if run.status == "failed":
            returns = curves.setdefault(RETURN, np.full(BIN_COUNT, np.nan))
            returns[min(int(run.steps / length * BIN_COUNT), BIN_COUNT - 1) :] = run.score
        keys += [(run.label, tag, run.Index) for tag in curves]
        steps += [centers] * len(curves)
        values += curves.values()
    key_frame = pd.DataFrame(keys, columns=["label", "tag", "run"])
    key_frame = key_frame.astype({"label": "category", "tag": "category"})
    matrix = pd.DataFrame(np.reshape(values, (-1, BIN_COUNT)))  # [curves, BIN_COUNT]
    statuses = key_frame.run.map(runs.status)
    is_held = (statuses != "stopped") & (key_frame.tag == RETURN)
    matrix[is_held] = matrix[is_held].ffill(axis="columns")
    points = key_frame.loc[key_frame.index.repeat(BIN_COUNT)]
    return points.assign(step=np.ravel(steps), value=matrix.to_numpy().ravel()).dropna()
