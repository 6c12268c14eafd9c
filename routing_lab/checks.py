"""Checks for the exercises. Each runs from simple cases to hard ones, and names the first fault."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import ppo_error_router


class ExerciseError(Exception):
    def _render_traceback_(self) -> list[str]:  # IPython shows this instead of the traceback
        return [f"Not yet correct: {self}"]


def require(condition: object, message: str) -> None:
    if not condition:
        raise ExerciseError(message)


def check_result(result: Any, expected_type: type, shape: tuple[int, ...], axes: str) -> None:
    require(result is not None, "the function returns None, so its body is still missing.")
    names = expected_type.__name__, type(result).__name__
    require(isinstance(result, expected_type), "it must return a {}, not a {}.".format(*names))
    require(result.shape == shape, f"the shape is {[*result.shape]}, not {axes} = {[*shape]}.")


def check_values(actual: Any, expected: Any, hint: str) -> None:
    mismatches = np.argwhere(~np.isclose(actual, expected, rtol=1e-4, atol=1e-5))
    if len(mismatches):
        index = tuple(mismatches[0].tolist())
        found = f"At index {[*index]} it gives {actual[index]:.4g}, not {expected[index]:.4g}."
        raise ExerciseError(f"{hint} {found}")


def check_advantages(compute_advantages: Callable) -> None:
    """Builds values with known TD errors, and compares the result with their discounted sum."""
    T, N, K = 5, 3, 4
    rng = np.random.default_rng(0)
    gammas = np.array([0.5, 0.9, 0.99, 0.999])
    rewards = rng.normal(size=(T, N))
    td_errors = rng.normal(size=(T, N, K))
    cases = [  # gae_lambda, the step on which every episode ends, and the hint
        (0.0, T, "with gae_lambda = 0, each head's advantage is its TD error, at its own gamma."),
        (0.0, 2, "where done is True, the TD error must not use the next value."),
        (0.8, T, "each advantage adds gamma * gae_lambda times the next step's advantage."),
        (0.8, 2, "where done is True, the advantage must not use the next step's advantage."),
    ]
    for gae_lambda, end_step, hint in cases:
        done = np.zeros((T, N), bool)
        done[end_step : end_step + 1] = True
        values = rng.normal(size=(T + 1, N, K))
        expected = np.zeros((T, N, K))
        for t in reversed(range(T)):
            values[t] = (
                rewards[t, :, None] + (t != end_step) * gammas * values[t + 1] - td_errors[t]
            )
            for u in range(t, end_step + 1 if t <= end_step < T else T):
                expected[t] += (gammas * gae_lambda) ** (u - t) * td_errors[u]
        result = compute_advantages(rewards.copy(), values, done, gammas.copy(), gae_lambda)
        check_result(result, np.ndarray, (T, N, K), "[T, N, K]")
        check_values(result, expected, hint)
    print("Correct.")


def check_error_weights(compute_error_weights: Callable) -> None:
    """Compares the result with the Router of ppo_error_router.py."""
    cases = [  # advantages, temperature and the hint
        ([[0, 0, 0], [0, 0, 0]], 1, "the weights of each sample must sum to 1 over the heads."),
        ([[1, 2, 4], [3, 0, 1]], 1, "take a softmax in which a smaller error gets more weight."),
        ([[-1, 2, -4], [3, 0, -1]], 1, "the error is the advantage's absolute value."),
        ([[-1, 2, -4], [3, 0, -1]], 10, "divide the errors by the temperature."),
        ([[900, 901, 902], [3, 0, 1]], 1, "exp underflows on large errors, and softmax does not."),
    ]
    for rows, temperature, hint in cases:
        advantages = torch.tensor(rows, dtype=torch.float32)
        router = ppo_error_router.Router(ppo_error_router.Args(temperature=temperature), 0)
        _, expected = router(None, advantages, None)
        result = compute_error_weights(advantages, temperature)
        check_result(result, torch.Tensor, (2, 3), "[B, K]")
        check_values(result, expected, hint)
    print("Correct.")


def check_schedule_weights(compute_schedule_weights: Callable) -> None:
    cases: list[tuple[float, list[float], str]] = [  # progress, each sample's weights, and the hint
        (0.0, [0, 0, 1, 0], "at progress 0, the second longest head has all the weight."),
        (0.5, [0, 0, 0, 1], "at progress 0.5, the longest head has all the weight."),
        (0.1, [0, 0, 0.8, 0.2], "the weight moves linearly, so at progress 0.1 a fifth has moved."),
        (0.9, [0, 0, 0, 1], "after progress 0.5, the weights must stop moving."),
        (0.1, [0, 0, 0, 0.8, 0.2], "count the heads from the end, since K can be any number."),
    ]
    for progress, weights, hint in cases:
        expected = torch.tensor([weights] * 3, dtype=torch.float32)
        result = compute_schedule_weights(torch.full_like(expected, 7), progress)
        check_result(result, torch.Tensor, (3, len(weights)), "[B, K]")
        check_values(result, expected, hint)
    print("Correct.")
