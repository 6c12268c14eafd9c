"""Properties of the frames that hold for any set of runs. Examples are seeded."""

import re

import numpy as np
import pandas as pd
import pytest
from run_fixtures import read_results

from routing_analysis import figures
from routing_analysis.curves import BIN_COUNT, RETURN
from routing_analysis.groups import group_runs
from routing_analysis.run_frames import BIN_COLUMNS
from routing_analysis.score_tables import tabulate_scores
from routing_analysis.style import Style, assign_line_styles
from routing_analysis.summaries import (
    aggregate_envs,
    compare_groups,
    summarize_curves,
    summarize_groups,
)

pytestmark = pytest.mark.parametrize("seed", range(12))


def generate_rows(rng, envs="X"):
    """Returns arms of unequal size, whose returns rise or fall, and some of which end early."""
    rows = []
    for env in envs:
        for arm in "abc":
            start, slope = rng.normal(0, 100, 2)
            for seed in range(1, rng.integers(4, 7)):
                status = rng.choice(["finished", "failed", "stopped"], p=[0.7, 0.2, 0.1])
                curve = start + slope * np.linspace(0, 1, BIN_COUNT) + rng.normal(0, 30, BIN_COUNT)
                curve = curve[: rng.choice([BIN_COUNT, 40])]
                row = {"arm": arm, "seed": seed, "env": env, "script": arm, "status": str(status)}
                row |= {
                    "identity": f"{ord(arm):06x}{ord(env):06x}",
                    "command": arm,
                    "run": f"{arm}{seed}",
                }
                row["steps"] = 1000 if status == "finished" else rng.integers(0, 1000)
                row["final_return"] = curve[-5:].mean() if status == "finished" else np.nan
                row["mean_return"] = curve.mean() if status == "finished" else np.nan
                padded = np.pad(curve, (0, BIN_COUNT - len(curve)), constant_values=np.nan)
                rows.append(row | {"curves": {RETURN: padded}})
    return pd.DataFrame(rows)


def test_a_failure_never_raises_a_mean_a_curve_or_a_rank(seed):
    rng = np.random.default_rng(seed)
    rows = generate_rows(rng)
    before = group_runs(rows)
    finished = rows[rows.status == "finished"]
    for index in (finished.final_return.idxmin(), rng.choice(finished.index)):
        changed = rows.copy()
        changed.loc[index, ["status", "final_return", "mean_return"]] = "failed", np.nan, np.nan
        after = group_runs(changed)
        arm = rows.arm[index]
        old, new = (summarize_groups(x.runs).set_index("group") for x in (before, after))
        for column in ("mean", "iqm", "worst", "mean_return"):
            assert new[column][arm] <= old[column][arm] + 1e-9
            assert new[column].rank()[arm] <= old[column].rank()[arm]
        old, new = (summarize_curves(x).set_index(["group", "step"]) for x in (before, after))
        assert (new.loc[arm, "mean"] <= old.loc[arm, "mean"] + 1e-9).all()
        assert (new.loc[arm, "median"] <= old.loc[arm, "median"] + 1e-9).all()
        runs = after.runs
        assert runs.score[runs.failed].max() <= runs.score[~runs.failed].min()


def test_a_comparison_covers_the_runs_that_the_means_cover(seed):
    runs = group_runs(generate_rows(np.random.default_rng(seed))).runs
    summary = summarize_groups(runs).set_index("group")
    comparisons = compare_groups(runs)
    assert len(comparisons) > 0
    for row in comparisons.itertuples():
        group, baseline = summary.loc[row.group], summary.loc[row.baseline]
        assert row.difference == pytest.approx(group["mean"] - baseline["mean"])
        assert (row.ci_low + row.ci_high) / 2 == pytest.approx(row.difference)
        assert (row.failed, row.baseline_failed) == (group.failed, baseline.failed)


def write_table_with_curves(path, rows):
    rows.drop(columns="curves").to_csv(path, index=False)
    curves = pd.DataFrame([x[RETURN] for x in rows.curves], rows.index, BIN_COLUMNS)
    keys = rows[["identity", "seed"]].assign(tag=RETURN)
    keys.join(curves).to_csv(path.with_suffix(".curves.csv"), index=False)
    return path


def test_the_order_of_inputs_changes_nothing(seed, tmp_path):
    rng = np.random.default_rng(seed)
    attempts = [generate_rows(rng, "XY" if seed < 3 else "X") for _ in range(2)]
    paths = [write_table_with_curves(tmp_path / f"{i}.csv", x) for i, x in enumerate(attempts)]
    forward, backward = read_results(*paths), read_results(*paths[::-1])
    for summarize in (summarize_groups, compare_groups):
        assert summarize(forward.runs).equals(summarize(backward.runs))
    assert forward.curves.equals(backward.curves)
    assert aggregate_envs(forward, {}).equals(aggregate_envs(backward, {}))

    rows = pd.concat([x.assign(run=x.run + str(i)) for i, x in enumerate(attempts)])
    ordered, shuffled = (
        summarize_groups(group_runs(x.reset_index(drop=True)).runs).set_index("group").sort_index()
        for x in (rows, rows.sample(frac=1, random_state=rng))
    )
    assert ordered.equals(shuffled)


def test_the_summary_the_comparison_and_the_figures_have_the_same_runs(seed):
    rows = generate_rows(np.random.default_rng(seed))
    results = group_runs(rows)
    counted = rows[rows.status != "stopped"]
    summary = summarize_groups(results.runs).set_index("group")
    assert summary.seeds.to_dict() == counted.groupby("arm").size().to_dict()
    assert (summary.seeds + summary.unscored).sum() == len(rows)
    comparisons = compare_groups(results.runs)
    assert {*comparisons.group, *comparisons.baseline} == set(summary.index[summary.seeds > 1])
    assert [int(row[1]) for row in tabulate_scores(results.runs)[1:]] == summary.seeds.tolist()
    last_points = summarize_curves(results).groupby("group").last()
    assert (last_points.seeds >= summary.seeds).all()

    (ax,) = figures.draw_final_scores(results, Style(assign_line_styles(results.runs))).axes
    for marker, status in {".": "finished", "x": "failed"}.items():
        drawn = [x for line in ax.lines if line.get_marker() == marker for x in line.get_xdata()]
        assert sorted(drawn) == sorted(results.runs.score[results.runs.status == status])
    counts = [int(re.search(r"n=(\d+)", label.get_text())[1]) for label in ax.get_yticklabels()]
    assert counts == (summary.seeds + summary.unscored).tolist()
