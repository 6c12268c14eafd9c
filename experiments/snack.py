"""A toy env in which the useful head is hard to predict, and the misleading one is easy."""

from typing import Any

import gymnasium as gym
import numpy as np

SNACK, INVEST = 0, 1


class Snack(gym.Env):
    """Snack for 1 now, or invest for 2 on the next step. Either way, luck adds or takes 5 then.

    The observation is what this step will pay whatever you do: the last investment and its luck.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, luck: float = 5) -> None:
        self.luck = luck

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.due = 0.0
        return np.array([self.due], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.due + (action == SNACK)
        luck = self.luck if self.np_random.random() < 0.5 else -self.luck
        self.due = 2 * (action == INVEST) + luck
        return np.array([self.due], np.float32), reward, False, False, {}


gym.register("Snack-v0", f"{__name__}:Snack", max_episode_steps=100)
