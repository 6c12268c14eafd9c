"""Runs seeded episodes, each on a new env, so that none depends on an earlier one."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch

from routing_analysis.console import warn

from .policies import LoadedPolicy


@dataclass
class Episode:
    env: gym.Env
    obs: Any
    reward: float = 0.0  # of the last step
    episode_return: float = 0.0  # in the env's own rewards, like a training score
    length: int = 0
    outcome: str = ""  # after the last step: "terminated", "timeout" or "cut"


def run_episode(
    loaded: LoadedPolicy, seed: int, greedy: bool, max_steps: int, **env_options: Any
) -> Iterator[Episode]:
    """Yields the episode's state after every step."""
    random.seed(seed)  # some envs use the global generators
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed % 2**64)
    rng = None if greedy else np.random.default_rng([seed, 1])  # independent of the env's stream
    with loaded.make_env(**env_options) as env:
        episode = Episode(env, env.reset(seed=seed)[0])
        while not episode.outcome:
            action = loaded.select_action(episode.obs, rng)
            episode.obs, reward, terminated, truncated, info = env.step(action)
            episode.reward = float(reward)
            episode.episode_return = info.get("env_return", episode.episode_return + episode.reward)
            episode.length += 1
            if terminated or truncated:
                episode.outcome = "terminated" if terminated else "timeout"
            elif episode.length == max_steps:
                episode.outcome = "cut"
            yield episode


def evaluate_policy(
    loaded: LoadedPolicy, seeds: range, greedy: bool, max_steps: int
) -> dict[str, Any]:
    """Runs every episode to its end, so that short and long episodes have equal weight."""
    returns = []
    outcomes = []
    for seed in seeds:
        *_, episode = run_episode(loaded, seed, greedy, max_steps)
        returns.append(episode.episode_return)
        outcomes.append(episode.outcome)
    if cut_count := outcomes.count("cut"):
        warn(f"{cut_count} of {len(seeds)} episodes were cut at --max-steps {max_steps}")
    return {
        "return": np.mean(returns),
        "std": pd.Series(returns).std(),
        "timeout_share": 1 - outcomes.count("terminated") / len(seeds),
        "cut": cut_count or None,
    }
