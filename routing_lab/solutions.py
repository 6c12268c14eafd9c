"""Solutions to the exercises of docs/lab.ipynb."""

import numpy as np
import torch
from torch import Tensor


def compute_advantages(
    rewards: np.ndarray, values: np.ndarray, done: np.ndarray, gammas: np.ndarray, gae_lambda: float
) -> np.ndarray:
    discounts = gammas * ~done[..., None]  # [T, N, K], and 0 where an episode ends
    td_errors = rewards[..., None] + discounts * values[1:] - values[:-1]
    advantages = td_errors.copy()
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += discounts[t] * gae_lambda * advantages[t + 1]
    return advantages


def compute_error_weights(advantages: Tensor, temperature: float) -> Tensor:
    return (-advantages.abs() / temperature).softmax(1)


def compute_schedule_weights(advantages: Tensor, progress: float) -> Tensor:
    long_weight = min(2 * progress, 1)
    weights = torch.zeros_like(advantages)
    weights[:, -1] = long_weight
    weights[:, -2] = 1 - long_weight
    return weights
