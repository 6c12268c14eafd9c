"""The shipped agents are the median seeds of their study, and replay at their stated scores."""

import numpy as np
import pytest
from conftest import ROOT

from experiments.agents import get_directory_name
from experiments.publish.study_arms import read_arms
from experiments.studies import STUDIES
from routing_tools.replay.command import read_runs
from routing_tools.replay.episodes import evaluate_policy
from routing_tools.replay.loading import load_run_policy

AGENTS = ROOT / "docs/agents"
EPISODE_COUNT = 8


@pytest.mark.parametrize("arm_name", [name for name, *_ in STUDIES["agents"]])
def test_an_agent_is_its_arms_median_and_replays_at_its_score(arm_name):
    scores = read_arms(ROOT / "docs/results", "agents")[arm_name].score
    loaded = load_run_policy(AGENTS / get_directory_name(arm_name), (), any_env=False)
    score = scores[loaded.record["seed"]]
    assert score == scores.median() == pytest.approx(loaded.record["final_score"])
    result = evaluate_policy(loaded, range(EPISODE_COUNT), greedy=False, max_steps=1000)
    standard_error = result["std"] / np.sqrt(EPISODE_COUNT)
    assert result["return"] == pytest.approx(score, abs=4 * standard_error)
    assert result["return"] > 200 or score < 200  # a large std must not excuse a solver


def test_the_agents_take_under_2_mb():
    assert 0 < sum(path.stat().st_size for path in AGENTS.glob("*/*")) < 2_000_000


def test_replay_finds_every_agent():
    assert len(read_runs((AGENTS,))) == len(STUDIES["agents"])
