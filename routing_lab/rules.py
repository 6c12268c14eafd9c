"""Trains a rule that is written as a function, with the loop of ppo_target_decoupled.py."""

from collections.abc import Callable
from unittest.mock import patch

from torch import Tensor, nn

import ppo_target_decoupled as script


def train_rule(
    compute_weights: Callable[[Tensor, float], Tensor], args: script.Args
) -> script.Result:
    """`compute_weights` maps advantages [B, K] and the progress in [0, 1) to weights [B, K]."""

    class Router(nn.Module):
        def __init__(self, args: script.Args, obs_dim: int) -> None:
            super().__init__()
            self.call_count = 0
            self.calls_per_iteration = args.update_epochs * args.num_minibatches
            self.num_iterations = args.total_timesteps // (args.num_steps * args.num_envs)

        def forward(self, obs: Tensor, advantages: Tensor, td_errors: Tensor) -> tuple:
            iteration = self.call_count // self.calls_per_iteration
            self.call_count += 1
            weights = compute_weights(advantages, iteration / self.num_iterations)
            return (weights * advantages).sum(1), weights

    with patch.object(script, "Router", Router):
        return script.train(args)
