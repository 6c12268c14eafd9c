"""A trained policy, with the env that it acts in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from routing_analysis.identity import Record


@dataclass
class LoadedPolicy:
    record: Record
    agent: Any  # the script's Agent
    make_env: Callable[..., gym.Env]  # its envs return flat observations
    flatten: Callable[[Any], np.ndarray]  # an observation of the user's env -> [D]
    dtype: torch.dtype  # of observations during training

    def select_action(self, flat_obs: np.ndarray, rng: np.random.Generator | None) -> Any:
        """Returns an action for the env: sampled with `rng`, or greedy if that is None."""
        if not np.isfinite(flat_obs).all():
            raise ValueError("the observation contains NaN or inf")
        with torch.inference_mode():
            outputs = self.agent(torch.tensor(flat_obs[None], dtype=self.dtype))
        return self.agent.policy.to_env(self.agent.policy.sample(outputs, rng))[0]
