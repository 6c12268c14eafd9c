"""The rule that judges the paper's claims, and the docs' tables."""

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, run_python
from run_fixtures import make_rows, write_table

from experiments import benchmark
from experiments.agents import find_typical_terrain
from experiments.publish import (
    cells,
    learner_tables,
    pages,
    paper_tables,
    speed_tables,
    task_tables,
)
from experiments.publish.study_arms import read_arms
from routing_analysis.console import InputError
from routing_analysis.run_frames import summarize_diagnostics
from routing_analysis.runs import Run
from routing_analysis.statistics import Estimate


def tabulate_controls(directory, defaults, controls):
    write_table(directory / "defaults.csv", defaults)
    write_table(directory / "controls.csv", controls)
    return list(paper_tables.tabulate_controls(directory))


def make_scaled_scores(**arms):
    """Each arm lists the scores of env A-v0 and then those of B-v0."""
    seed_count = len(arms["arm"]) // 2
    index = pd.MultiIndex.from_product([["A-v0", "B-v0"], range(seed_count)], names=["env", "seed"])
    return pd.DataFrame(arms, index)


@pytest.mark.parametrize(
    "paper_value, low, high, expected",
    [
        (10, 2, 12, "reproduced"),
        (10, 2, 8, "reproduced, but smaller"),
        (10, -1, 8, "not reproduced"),
        (10, -1, 12, "unresolved"),
        (-10, -12, -2, "reproduced"),
        (-10, 2, 12, "not reproduced"),
        (np.inf, -1, 1, "unresolved"),
        (np.inf, 1, 2, "reproduced"),
        (np.inf, -2, -1, "not reproduced"),
    ],
)
def test_verdicts_follow_the_stated_rule(paper_value, low, high, expected):
    assert paper_tables.judge_claim(0, paper_value, Estimate(None, low, high)) == expected


def test_a_mean_is_bold_only_if_its_whole_interval_is_above_the_bound():
    assert cells.format_mean(pd.Series([270, 280, 290]), bold_above=200) == "**280 [255, 305]**"
    assert cells.format_mean(pd.Series([210, 280, 350]), bold_above=200) == "280 [106, 454]"


def test_an_arrow_marks_a_paired_difference(tmp_path):
    scores = {"a": [100, 500, 900], "b": [110, 511, 909], "c": [90, 489, 891], "d": [400, 450, 950]}
    write_table(tmp_path / "t.csv", [row for arm in scores for row in make_rows(arm, scores[arm])])
    arms = read_arms(tmp_path, "t")
    means = [task_tables.format_marked_mean(arms[name], arms["a"]) for name in "bcd"]
    assert means == ["510↑", "490↓", "600"]


def test_a_difference_of_aggregates_is_paired_by_seed_and_env():
    other = np.array([0.1, 0.5, 0.9, 0.3, 0.8, 0.0, 0.4, 0.6])
    scaled = make_scaled_scores(
        arm=other + 0.05, other=other, permuted=other[[3, 2, 1, 0, 4, 5, 6, 7]]
    )
    assert task_tables.compute_iqm_difference(scaled, "arm", "other") == pytest.approx([0.05] * 3)
    difference = task_tables.compute_iqm_difference(scaled, "arm", "permuted")
    assert difference.low < 0 < difference.value < difference.high


def test_the_worst_task_is_relative_to_the_best_baseline_of_each_task():
    scaled = make_scaled_scores(arm=[0.3, 0.3, 0.5, 0.7], x=[0.4, 0.4, 0, 0], y=[0, 0, 1, 1])
    assert task_tables.format_worst_task(scaled, "arm", ["x", "y"]) == "60%, B"


@pytest.mark.parametrize("score, expected", [(5, "2k"), (6, "4k"), (9, "never")])
def test_a_published_score_is_passed_by_the_mean_over_seeds(score, expected):
    curves = pd.DataFrame({"step": [1000, 2000, 3000, 4000] * 2, "value": [0, 9, 3, 8, 7, 1, 3, 8]})
    curves = curves.assign(label="a", tag="charts/episodic_return")
    others = [curves.assign(label="b", value=99), curves.assign(tag="other", value=99)]
    assert (
        learner_tables.format_steps_to_score(pd.concat([curves, *others]), "a", score) == expected
    )


def test_the_gifs_terrain_is_near_every_agents_mean():
    returns = np.array([[280, 270, 290, 100, 260], [-90, 200, 10, 0, -120]])
    assert find_typical_terrain(returns) == 2  # terrain 3 is typical only of the second agent


def test_the_peak_and_its_chance_level_are_of_the_same_early_iteration():
    tags = {"hack_rate": [0.2, 0.6, *[0.9] * 18], "hack_rate_chance": [0.8, 0.5, *[0.9] * 18]}
    series = {f"diagnostics/{tag}": np.column_stack([range(20), x]) for tag, x in tags.items()}
    row = summarize_diagnostics(Run(None, {"seed": 1, "env_id": "Env-v0"}, series=series))
    keys = "hack_rate_peak", "hack_rate_chance_peak", "hack_rate_early", "hack_rate_late"
    assert [row[key] for key in keys] == [0.6, 0.5, 0.4, 0.9]


@pytest.mark.parametrize(
    "third, start, end", [(900, "−30 [−30, −30]", "]"), ("failed", "−13 [", "(unpaired)")]
)
def test_a_control_is_paired_with_the_defaults_unless_a_run_failed(tmp_path, third, start, end):
    defaults = make_rows("long only", [100, 200, third])
    (row,) = tabulate_controls(tmp_path, defaults, make_rows("myopic", [70, 170]))
    assert row["Minus the script's"].startswith(start) and row["Minus the script's"].endswith(end)


@pytest.mark.parametrize(
    "default_options, control_options, message",
    [
        ("", "--env-id Acrobot-v1", "differ in env"),
        ("", "--envpool", "differ in simulator"),
        ("--no-anneal-lr", "", "lacks --no-anneal-lr"),
    ],
)
def test_arms_that_cannot_be_compared_are_rejected(
    tmp_path, default_options, control_options, message
):
    defaults = make_rows("long only", [1, 2], f"python ppo_long_only.py {default_options}")
    controls = make_rows("a", [1, 2], f"python ppo_long_only.py {control_options}")
    with pytest.raises(InputError, match=message):
        tabulate_controls(tmp_path, defaults, controls)


def test_arms_of_different_lengths_are_rejected(tmp_path):
    defaults = make_rows("long only", [1, 2], steps=1000)
    with pytest.raises(InputError, match="differ in steps"):
        tabulate_controls(tmp_path, defaults, make_rows("a", [1, 2], steps=500))


def test_a_failed_run_counts_in_the_docs_tables(tmp_path):
    write_table(tmp_path / "defaults.csv", make_rows("long only", [100, 200, "failed"]))
    row = cells.format_scores(read_arms(tmp_path, "defaults")["long only"], 0)
    assert row["Seeds"] == "3 (1 failed)" and row["Score"].startswith("133 [")


@pytest.mark.parametrize(
    "seconds, expected", [([30, 50, np.inf], "5.0x"), ([30, np.inf, np.inf], "over 8.0x")]
)
def test_a_peer_that_stops_before_the_goal_gives_a_bound(seconds, expected):
    theirs = pd.DataFrame({"to_goal_s": seconds, "total_s": [100, 80, 90]})
    assert speed_tables.format_speedup(pd.DataFrame({"to_goal_s": [10]}), theirs) == expected


def test_the_benchmarks_goal_does_not_depend_on_any_score():
    episodes = {"times": np.arange(3000), "returns": np.arange(3000.0)}
    runs = [("CartPole-v1", "SBX", 9), ("Hopper-v5", "SBX", 300), ("Hopper-v5", "ours", 900)]
    results = [
        {"env": env, "row": row, "seed": 1, "score": score} | episodes for env, row, score in runs
    ]
    assert benchmark.tabulate_results(results).to_goal_s.tolist() == [525, 2460, 2460]


def test_the_first_releases_tables_are_read(capsys):
    tables = pages.compute_tables(ROOT / "tests/data/tables-1")
    assert "| target decoupled | 2 |" in tables["authors_settings"]
    assert "no table speed: it needs 'env'" in capsys.readouterr().err


def test_a_table_that_is_not_a_study_gives_one_line(tmp_path):
    (tmp_path / "paper.csv").write_text("seed\n1\n")
    result = run_python(ROOT / "scripts/claims.py", tmp_path, cwd=tmp_path)
    assert result.returncode == 1
    assert "no column 'arm'" in result.stderr and "Traceback" not in result.stderr


def test_the_docs_tables_are_those_of_the_committed_runs():
    tables = pages.compute_tables(ROOT / "docs/results")
    texts = [path.read_text(encoding="utf-8") for path in pages.PAGES]
    slot_names = {slot[1] for text in texts for slot in pages.SLOT.findall(text)}
    assert slot_names == set(tables) == set(pages.TABLES)
    for text in texts:
        assert pages.fill_slots(text, tables) == text, "run scripts/claims.py --write"
