"""What a run leaves on disk."""

import importlib
import json
import platform
import shutil
import sys
import types
from dataclasses import make_dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import toy_envs
from conftest import ROOT, SMALL, SMALL_FLAGS, SavedRun, run_python
from gymnasium.envs.registration import EnvSpec
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ppo_target_decoupled as ppo


def test_a_run_keeps_its_script_and_shows_its_settings(train):
    run = train(exp_name="<b>|x")
    assert (run.folder / "script.py").read_bytes() == (
        ROOT / "ppo_target_decoupled.py"
    ).read_bytes()
    (event,) = EventAccumulator(str(run.folder)).Reload().Tensors("settings")
    text = event.tensor_proto.string_val[0].decode()
    assert json.loads(text) == run.record | {"finished": False, "final_score": None}
    assert (run.record["format"], run.record["final_score"]) == (4, run.score)
    assert all(line.startswith("    ") for line in text.splitlines())  # Markdown leaves these alone


def test_numpys_numbers_are_saved_as_numbers(train):
    numbers = {"seed": np.int64(3), "gammas": np.array([0.5, 0.25]), "ent_coef": np.float32(0.5)}
    numbers["reward_scale"] = np.float64(0.1)  # agent.pt must still load with weights_only
    run = train(
        env_id="toy_envs:Sign-v0",
        env_kwargs={"reward_size": np.int8(2)},
        total_timesteps=500,
        **numbers,
    )
    expected = {"seed": 3, "gammas": [0.25, 0.5], "ent_coef": 0.5, "reward_threshold": 3.5}
    expected |= {"env_kwargs": {"reward_size": 2}, "total_timesteps": 500}
    assert repr({key: run.record[key] for key in expected}) == repr(expected)


def test_a_tag_of_ones_own_is_averaged_over_each_iteration(train, monkeypatch):
    def minibatch(self, ratio, *rest, real=ppo.Diagnostics.minibatch):
        self.scalar("mine/kl", -ratio.log().mean())
        real(self, ratio, *rest)

    monkeypatch.setattr(ppo.Diagnostics, "minibatch", minibatch)
    run = train(env_id="toy_envs:Endless-v0")
    assert run.scalars["mine/kl"] == pytest.approx(run.scalars["losses/old_approx_kl"], abs=1e-7)


@pytest.mark.parametrize("name", ["variant", "format", "finished", "failure"])
def test_an_option_is_never_overwritten_in_the_record(working_directory, name):
    mine = make_dataclass("Mine", [(name, str, "mine")], bases=(ppo.Args,))
    with pytest.raises(ValueError, match=f"rename.*{name}"):
        ppo.train(mine(**SMALL))
    assert not list(working_directory.iterdir())


def test_the_digests_cover_the_users_modules_and_only_their_code(working_directory):
    files = {
        "lab/__init__.py": "from . import world\n",
        "lab/world.py": "import gymnasium, os\nfrom constants import PAY\n"
        "def later(): from lazy import SECRET\n"
        "gymnasium.register('Lab-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n",
        "constants.py": "PAY = 1\n",
        "lazy.py": "raise SystemExit('swordfish')\n",
        "unrelated.py": "",
    }
    Path("lab").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    run_python(
        ROOT / "ppo_long_only.py", *SMALL_FLAGS, "--env-id", "lab:Lab-v0", cwd=working_directory
    )
    first = SavedRun(next(working_directory.glob("runs/*"))).record["own_code"]
    assert set(first) == {"lab", "lab.world", "constants", "lazy"}
    assert not any(b"swordfish" in path.read_bytes() for path in working_directory.glob("runs/*/*"))

    Path("constants.py").write_text("PAY = 2\n")
    Path("lazy.py").write_text(files["lazy.py"] + "# a comment\n")
    __import__("unrelated")
    args = ppo.Args(**SMALL | {"env_id": "lab:Lab-v0"})
    second = SavedRun(*ppo.train(args)).record["own_code"]
    assert [name for name in first | second if first.get(name) != second[name]] == ["constants"]
    Path("constants.py").write_text("PAY = 3\n")  # not imported again, so not what runs
    assert SavedRun(*ppo.train(args)).record["own_code"] == second


def test_code_that_is_replaced_in_memory_is_recorded(train, monkeypatch):
    class Short(ppo.Router):
        @torch.no_grad()
        def forward(self, obs, advantages, td_errors):
            return advantages[:, 0], advantages.softmax(1)

    class Next(ppo.Router):
        @torch.no_grad()
        def forward(self, obs, advantages, td_errors):
            return advantages[:, 1], advantages.softmax(1)

    found = [train().record["own_code"]]
    for router in (Short, Next):
        monkeypatch.setattr(ppo, "Router", router)
        found.append(train().record["own_code"])
    monkeypatch.undo()
    monkeypatch.setattr(ppo.Router, "forward", Short.forward)
    found.append(train().record["own_code"])
    assert [list(x) for x in found] == [[], ["__main__"], ["__main__"], ["__main__"]]
    assert len({str(x) for x in found}) == 4 and train().record["own_code"] == found[-1]


def test_reloading_a_script_is_no_change_of_code(train, working_directory):
    shutil.copy(ppo.__file__, "ppo_reloaded.py")
    script = importlib.reload(importlib.import_module("ppo_reloaded"))
    assert train(script).record["own_code"] == {}


@pytest.mark.parametrize("entry_point", ["Derived", "lambda: Derived()", "'__main__:Derived'"])
def test_runs_on_a_notebooks_env_are_pooled_until_a_class_is_redefined(
    train, monkeypatch, entry_point
):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setitem(gym.registry, "Cell-v0", None)
    cell = "import toy_envs\nclass Base(toy_envs.SignEnv): size = {}\nclass Derived(Base): pass"
    exec(cell.format(1), vars(notebook))
    gym.registry["Cell-v0"] = EnvSpec("Cell-v0", eval(entry_point, vars(notebook)))
    first = train(env_id="Cell-v0").record["own_code"]
    assert train(env_id="Cell-v0", seed=2).record["own_code"] == first
    exec(cell.format(2), vars(notebook))
    assert train(env_id="Cell-v0").record["own_code"] != first


def test_the_trajectory_is_what_the_first_env_did(train):
    trajectory = train(env_id="toy_envs:Recording-v0").saved["tape"]
    env = toy_envs.RecordingEnv()
    assert env.reset(seed=trajectory["seed"])[0].tolist() == trajectory["obs"][0].tolist()
    obs, reward, *_ = env.step(trajectory["actions"][0].item())
    assert (obs.tolist(), reward) == (trajectory["obs"][1].tolist(), trajectory["rewards"][0])
    assert len(trajectory["obs"]) == 128


def test_a_new_registration_changes_the_env_spec_digest(train, monkeypatch):
    digests = []
    for limit, length in [(5, 9), (5, 9), (6, 9), (5, 3)]:
        spec = EnvSpec(
            "Cell-v0", toy_envs.CounterEnv, max_episode_steps=limit, kwargs={"length": length}
        )
        monkeypatch.setitem(gym.registry, "Cell-v0", spec)
        digests.append(train(env_id="Cell-v0", total_timesteps=128).record["env_spec"])
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_module_that_shadows_the_standard_library_is_hashed(working_directory):
    Path("turtle.py").write_text("SPEED = 1")
    assert list(ppo.hash_user_code("turtle:Turtle-v0", None)) == ["turtle"]


def test_the_versions_include_python_and_the_simulator(train):
    versions = train(env_id="LunarLander-v3", total_timesteps=128).record["versions"]
    assert versions["python"] == platform.python_version() and versions["Box2D"].startswith("2.3")
