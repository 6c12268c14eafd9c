import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ppo_attention_router
import ppo_error_router
import ppo_long_only
import ppo_target_decoupled

ROOT = Path(__file__).parent.parent
VARIANTS = [ppo_long_only, ppo_target_decoupled, ppo_error_router, ppo_attention_router]
SMALL = {
    "env_id": "CartPole-v1",
    "num_envs": 4,
    "num_steps": 32,
    "num_minibatches": 2,
    "total_timesteps": 512,
}
SMALL_FLAGS = [
    text for key, value in SMALL.items() for text in ("--" + key.replace("_", "-"), str(value))
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # excludes the imported modules from garbage collection passes


@dataclass
class SavedRun:
    """A run directory, read with TensorBoard's own reader rather than ours."""

    folder: Path
    score: float | None = None

    def __post_init__(self):
        events = EventAccumulator(str(self.folder), {"scalars": 0}).Reload()
        self.scalars = {
            tag: [point.value for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]
        }
        if "charts/episodic_return" in self.scalars:
            self.episode_ends = [point.step for point in events.Scalars("charts/episodic_return")]
        self.record = json.loads((self.folder / "args.json").read_text())
        self.saved = torch.load(self.folder / "agent.pt", weights_only=True)


@pytest.fixture
def train(tmp_path):
    def train(module=ppo_target_decoupled, **options):
        return SavedRun(
            *module.train(module.Args(**SMALL | options, log_dir=str(tmp_path / "runs")))
        )

    return train


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Changes to an empty directory, and adds it to sys.path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def record_calls(monkeypatch, owner, name):
    """The arguments of every call to owner.name, which still runs."""
    calls = []
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def assert_runs_equal(a, b):
    assert a.scalars | {"charts/SPS": 0} == b.scalars | {"charts/SPS": 0}
    torch.testing.assert_close(a.saved["agent"], b.saved["agent"], rtol=0, atol=0)


def run_python(*arguments, cwd, **variables):
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | variables
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True
    )
