"""Summaries, comparisons and aggregates, against SciPy or against known values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_fixtures import make_rows, read_results, read_scores, write_run, write_table
from scipy import stats

from routing_analysis.console import InputError
from routing_analysis.report import format_threshold_cell
from routing_analysis.statistics import compare_means, compute_iqm
from routing_analysis.summaries import (
    aggregate_envs,
    check_references,
    compare_groups,
    summarize_curves,
    summarize_groups,
)


def read_summary(*paths):
    return summarize_groups(read_results(*paths).runs)


def test_the_seed_is_the_unit(tmp_path):
    for seed in range(5):
        write_run(tmp_path, seed, [50 * seed] * (50 + 50 * seed))
    margin = 2.7764451052 * (6250 / 5) ** 0.5  # t at 4 degrees of freedom
    row = read_summary(tmp_path).iloc[0]
    assert row[["seeds", "mean", "worst", "best", "iqm"]].tolist() == [5, 100, 0, 200, 100]
    assert (row["std"], row.ci_low) == pytest.approx((6250**0.5, 100 - margin))
    point = summarize_curves(read_results(tmp_path)).iloc[-1]
    expected = [990, 100, 100 - margin, 100 + margin, 5]
    assert point[["step", "mean", "ci_low", "ci_high", "seeds"]].tolist() == pytest.approx(expected)


@given(seed=st.integers(0, 2**32), count=st.integers(2, 9), extra_count=st.integers(0, 2))
def test_only_equal_sets_of_seeds_are_paired(seed, count, extra_count):
    rng = np.random.default_rng(seed)
    a = pd.Series(rng.normal(size=count))
    b = pd.Series(3 * rng.normal(size=count + extra_count), rng.permutation(count + extra_count))
    (_, low, high), p, test = compare_means(a, b)
    expected = stats.ttest_ind(a, b, equal_var=False)
    if extra_count == 0:
        expected = stats.ttest_rel(a, b.sort_index())
    assert (low, high, p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert ("paired" in test) == (extra_count == 0)


def test_a_comparison(tmp_path):
    table = write_table(
        tmp_path / "t.csv", make_rows("a", [1, 2, 3, 4]) + make_rows("b", [3, 6, 9, 30])
    )
    (row,) = compare_groups(read_results(table).runs).itertuples()
    assert (row.group, row.difference, row.test) == ("b", 9.5, "paired t, 4 seeds")
    assert (row.prob_improvement, read_summary(table).iqm[1]) == (14.5 / 16, 7.5)


def test_failed_seeds_that_the_baseline_lacks_are_in_the_test(tmp_path):
    scores = [450, 463, 454, "failed", "failed", 9]
    table = write_table(
        tmp_path / "t.csv", make_rows("a", [400, 410, 405]) + make_rows("b", scores)
    )
    (row,) = compare_groups(read_results(table).runs).itertuples()
    expected = stats.ttest_ind([450, 463, 454, 9, 9, 9], [400, 410, 405], equal_var=False)
    assert (row.difference, row.p) == pytest.approx((1394 / 6 - 405, expected.pvalue))


@pytest.mark.parametrize("finished_name", ["a.csv", "z.csv"])
def test_a_stopped_row_never_hides_the_finished_run(tmp_path, finished_name):
    write_table(tmp_path / "m.csv", make_rows("base", [400, 410, "stopped"]))
    write_table(tmp_path / finished_name, make_rows("base", [400, 410, 20]))
    assert read_scores(tmp_path / "*.csv") == {"base": [400, 410, 20]}


@pytest.mark.parametrize("baseline", ["b", "b on X"])
def test_a_baseline_applies_on_every_env(tmp_path, baseline):
    rows = [row for env in "XY" for arm in "abc" for row in make_rows(arm, [1, 2], env=env)]
    comparisons = compare_groups(read_results(write_table(tmp_path / "t.csv", rows)).runs, baseline)
    assert comparisons.baseline.tolist() == ["b on X", "b on X", "b on Y", "b on Y"]


@pytest.mark.parametrize("arms, baselines", [("abcd", "aaabbc"), ("abcde", "aaaa")])
def test_up_to_four_groups_are_compared_in_all_pairs(tmp_path, arms, baselines):
    table = write_table(tmp_path / "t.csv", [row for arm in arms for row in make_rows(arm, [1, 2])])
    assert "".join(compare_groups(read_results(table).runs).baseline) == baselines


def test_a_stopped_run_is_not_extended_or_scored(tmp_path):
    write_run(tmp_path, 1, [10] * 100)
    write_run(tmp_path, 2, [30] * 50, steps=range(10, 501, 10), finished=False)
    curve = summarize_curves(read_results(tmp_path))
    assert read_scores(tmp_path) == {"long only": [10]}
    assert curve["mean"].tolist() == [20] * 25 + [10] * 25
    assert curve.seeds.tolist() == [2] * 25 + [1] * 25


def test_a_finished_run_whose_last_episode_ends_early_counts_to_the_end(tmp_path):
    write_run(tmp_path, 1, [-100] * 100)
    write_run(tmp_path, 2, [-500] * 2, steps=[10, 700], total_timesteps=1000, final_score=-500)
    write_run(tmp_path, 2, [0], name="Env-v0__mine__2__1", steps=[1000], tag="end", foreign=True)
    curve = summarize_curves(read_results(tmp_path))
    assert curve["mean"].tolist() == [-300] * 50


def test_runs_that_never_reach_the_threshold_count_as_the_slowest(tmp_path):
    for seed, miss_count in enumerate([0, 20, 40, 200]):
        write_run(tmp_path, seed, [0] * miss_count + [1] * (200 - miss_count), reward_threshold=1)
    write_run(tmp_path, 9, [], finished=False, failure="NaN", reward_threshold=1)
    row = read_summary(tmp_path).iloc[0]
    assert (row.reached, row.steps_to_threshold) == (3, 700)


@pytest.mark.parametrize(
    "reached_count, text", [(0, "never"), (1, "only 1 of 3 seeds"), (2, "500 (2 of 3 seeds)")]
)
def test_the_printed_steps_to_the_threshold(tmp_path, reached_count, text):
    for seed in range(3):
        write_run(tmp_path, seed, [seed < reached_count] * 200, reward_threshold=1)
    assert format_threshold_cell(read_summary(tmp_path).iloc[0]) == text


def test_the_mean_return_weights_steps_and_not_episodes(tmp_path):
    write_run(tmp_path, 1, [0] * 500 + [10] * 25, steps=[*range(1, 501), *range(520, 1001, 20)])
    assert read_summary(tmp_path).mean_return[0] == 5


def test_library_versions_are_pooled_and_named(tmp_path):
    for seed in (1, 2):
        write_run(tmp_path, seed, [1], versions={"torch": f"2.{seed}", "numpy": "2.0"})
    assert read_summary(tmp_path).mixed_versions.tolist() == ["torch 2.1, 2.2"]


def test_the_aggregate_scales_each_env_and_resamples_within_it(tmp_path, capsys):
    scores = {("a", "X"): 10, ("b", "X"): 2, ("a", "Y"): 6000, ("b", "Y"): 10_000, ("c", "Y"): 0}
    for (variant, env), score in scores.items():
        for seed in (1, 2):
            write_run(tmp_path, seed, [0, score], variant=variant, env_id=env)
    aggregate = aggregate_envs(read_results(tmp_path), {})
    assert aggregate[["iqm", "ci_low", "ci_high"]].values.ravel() == pytest.approx(
        [0.8] * 3 + [0.6] * 3
    )
    assert "no aggregate for 'c'" in capsys.readouterr().err


def test_a_failure_does_not_move_the_scale_of_the_aggregate(tmp_path):
    for env in "XY":
        write_run(tmp_path, 1, [0, 10], variant="a", env_id=env)
        write_run(tmp_path, 1, [0, 5], variant="b", env_id=env)
        write_run(tmp_path, 1, [-10], variant="c", env_id=env, finished=False, failure="NaN")
    assert aggregate_envs(read_results(tmp_path), {}).iqm.tolist() == [1, 0.5, -1]


def test_each_env_has_equal_weight_for_any_number_of_seeds():
    assert compute_iqm(np.zeros(4), np.ones(20)) == pytest.approx(0.5)


@given(seed=st.integers(0, 2**32), env_count=st.integers(1, 5), count=st.integers(1, 9))
def test_with_equal_seed_counts_the_iqm_is_scipys(seed, env_count, count):
    samples = np.random.default_rng(seed).normal(size=(env_count, count))
    assert compute_iqm(*samples) == pytest.approx(stats.trim_mean(samples.ravel(), 0.25))


def test_reference_scores_fix_the_scale(tmp_path):
    references = {"X": (0, 20), "Y": (-1000, 1000)}
    for variant, scores in {"a": (10, 500), "b": (99, 9999)}.items():
        for env, score in zip("XY", scores, strict=True):
            write_run(tmp_path, 1, [0, score], variant=variant, env_id=env)
        assert aggregate_envs(read_results(tmp_path), references).iqm[0] == (0.5 + 0.75) / 2
    for invalid in ({"X": (0, 1)}, references | {"Y": (1, 1)}):
        with pytest.raises(InputError, match="--reference.*Y"):
            check_references(invalid, ["X", "Y"])


def test_a_failed_seed_counts_against_its_group(tmp_path):
    for seed in (1, 2, 3):
        write_run(tmp_path, seed, [-100, *[190] * 49], variant="stable")
    for seed in (1, 2):
        write_run(tmp_path, seed, [-100, *[200] * 49], variant="unstable")
    write_run(
        tmp_path, 3, [50, 200], steps=[20, 40], variant="unstable", finished=False, failure="NaN"
    )
    results = read_results(tmp_path)
    row = summarize_groups(results.runs).iloc[1]
    assert row[["seeds", "failed", "mean", "worst"]].tolist() == [3, 1, 100, -100]
    assert compare_groups(results.runs).difference[0] == -90
    assert summarize_curves(results)["mean"].iloc[-1] == 100


def test_an_arm_that_diverges_after_its_shortest_episodes_does_not_win(tmp_path):
    """With a cost per step, the first episodes to end have returns above the optimum."""
    for seed in (1, 2):
        write_run(tmp_path, seed, [-20, -10 - seed], variant="trained")
        write_run(
            tmp_path, seed, [-1], steps=[9], variant="diverged", finished=False, failure="NaN"
        )
    write_run(tmp_path, 1, [-999], env_id="Other-v0")
    scores = read_scores(tmp_path)
    assert scores["diverged on Env-v0"] == pytest.approx([-20, -20])
    last_points = summarize_curves(read_results(tmp_path)).groupby("group").last()
    assert last_points.loc["diverged on Env-v0", ["step", "mean"]].tolist() == [990, -20]


def test_a_seed_that_fails_before_it_logs_is_counted(tmp_path):
    write_run(tmp_path, 1, [-5, 9])
    write_run(tmp_path, 2, [], finished=False, failure="the env raised an error")
    write_run(tmp_path, 1, [], finished=False, failure="NaN", variant="mine")
    assert read_scores(tmp_path) == {"long only": [9, -5], "mine": [-5]}
