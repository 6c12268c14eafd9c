"""Verifies a rebuilt policy and env against what the run's checkpoint recorded."""

import pickle
import random
from typing import Any

import numpy as np
import torch

from routing_analysis.console import InputError

from .policies import LoadedPolicy


class EnvMismatchError(InputError):
    """The env does not behave as it did during training."""


def check_probe(loaded: LoadedPolicy, probe: dict[str, torch.Tensor]) -> None:
    with torch.no_grad():
        outputs = loaded.agent(probe["obs"])
    tolerance = 1e-4 * float(probe["outputs"].abs().max())  # processors round differently
    if not torch.allclose(outputs, probe["outputs"], rtol=0, atol=tolerance):
        raise InputError("the actor's outputs differ from those in the checkpoint")
    policy = loaded.agent.policy
    greedy_actions = policy.to_env(policy.sample(probe["outputs"], None))
    if not np.allclose(greedy_actions, probe["actions"].numpy()):
        raise InputError("the greedy actions differ from those in the checkpoint")
    if "samples" in probe:  # from format 4
        samples = policy.sample(probe["outputs"].repeat(16, 1), np.random.default_rng(0))
        if not np.allclose(samples, probe["samples"].numpy(), atol=1e-5):
            raise InputError("the sampled actions differ from those in the checkpoint")


def replay_trajectory(loaded: LoadedPolicy, trajectory: dict[str, Any]) -> np.ndarray:
    """Sends the recorded actions to a new env. Each row holds the observation, reward and done."""
    rows = []
    with loaded.make_env() as env:
        obs, _ = env.reset(seed=trajectory["seed"])
        done = False
        for action in loaded.agent.policy.to_env(np.asarray(trajectory["actions"])):
            row = obs.tolist()
            if done:  # as in training, a reset takes a step
                obs, _ = env.reset()
                reward: Any = 0
                done = False
            else:
                obs, reward, terminated, truncated, _ = env.step(action)
                done = terminated or truncated
            rows.append([*row, reward, done])
    return np.array(rows, float)


def get_global_rng_state() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])


def verify_env(loaded: LoadedPolicy, trajectory: dict[str, Any]) -> bool:
    """Returns False if the env is not repeatable. Raises EnvMismatchError if it has changed."""
    rng_state = get_global_rng_state()
    actual = replay_trajectory(loaded, trajectory)
    expected = np.column_stack([trajectory[name] for name in ("obs", "rewards", "done")])
    ranges = np.ptp(expected, axis=0)
    scales = np.where(ranges > 0, ranges, np.abs(expected[0])) + 1e-30
    errors = np.nan_to_num(np.abs(actual - expected) / scales, nan=np.inf)
    if errors.max() <= 1e-6:
        return True
    step = int((errors.max(1) > 1e-6).argmax())
    if (
        errors[step].max() < 1e-4  # another processor's rounding, which the dynamics amplify
        or rng_state != get_global_rng_state()  # in training, all envs shared these generators
        or not np.array_equal(actual, replay_trajectory(loaded, trajectory), equal_nan=True)
    ):
        return False
    names = [*(f"observation[{i}]" for i in range(expected.shape[1] - 2)), "the reward", "done"]
    column = int(errors[step].argmax())
    values = f"is {actual[step, column]:.7g} at step {step}, and was {expected[step, column]:.7g}"
    raise EnvMismatchError(f"the env has changed since training: {names[column]} {values}")
