"""Replay scores the policy that was trained, or refuses."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pygame
import pytest
import torch
import toy_envs
from conftest import ROOT, SMALL, record_calls, run_python
from PIL import Image

from routing_analysis.console import InputError
from routing_analysis.groups import group_runs, read_inputs
from routing_tools import load_policy
from routing_tools.replay import loading
from routing_tools.replay.command import Args, replay_runs
from routing_tools.replay.episodes import evaluate_policy, run_episode
from routing_tools.sources import import_script

PAYLOAD = "open('executed', 'w').close()  # class Agent\n"


def evaluate_runs(*directories, **options):
    rows = replay_runs(Args(directories, **{"episodes": 3, "trust": ("toy_envs",)} | options))
    return rows[["policy", "return", "timeout_share"]].to_dict("records")


def load_run(directory):
    return loading.load_run_policy(directory, ["toy_envs"], any_env=False)


def train_edited(name, old, new, **options):
    source = (ROOT / "ppo_long_only.py").read_text()
    assert old in source
    Path(name).write_text(source.replace(old, new))
    script = import_script(Path(name))
    return script.train(script.Args(**SMALL | options)).folder


def change_record(directory, **changes):
    path = directory / "args.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "sample, returns",
    [
        ("format-1/lander", [271.2, 274.7]),
        ("format-1/attention-1", [500, 282.2]),
        ("format-2/discrete", [257.4, 135.2]),
        ("format-2/continuous", [-325.0, -326.3]),
        ("format-3/discrete", [224.6, 192.0]),
        ("format-4/continuous", [-1227.6, -1201.6]),
    ],
)
def test_saved_runs_replay_as_in_their_own_release(sample, returns):
    rows = evaluate_runs(ROOT / "tests/data" / sample, episodes=5)
    assert [row["return"] for row in rows] == pytest.approx(returns, rel=0.02)


def test_short_episodes_count_for_no_more_than_long_ones(train):
    rows = evaluate_runs(train(env_id="toy_envs:SeedParity-v0").folder, episodes=10)
    found = [(row["policy"], row["return"], row["timeout_share"]) for row in rows]
    assert found == [("greedy", 27.5, 0.5), ("sampled", 27.5, 0.5)]


def test_greedy_is_greedy_and_sampling_is_seeded(train):
    loaded = load_run(train(env_id="toy_envs:DelayedReward-v0").folder)
    loaded.agent.forward = lambda obs: (
        torch.tensor([0.2, 0.8]).log().expand(len(obs), 2)
    )  # mostly waits
    greedy, sampled, again = (
        evaluate_policy(loaded, range(150), x, 9)["return"] for x in (True, False, False)
    )
    assert greedy == 3 and sampled == again == pytest.approx(1 + 2 * 0.8**4, abs=0.25)


@pytest.mark.parametrize("env_kwargs, length", [({}, 30), ({"max_episode_steps": 9}, 9)])
def test_an_endless_episode_is_cut(train, capsys, env_kwargs, length):
    row = evaluate_runs(
        train(env_id="toy_envs:Endless-v0", env_kwargs=env_kwargs).folder, max_steps=30
    )[0]
    assert (row["return"], row["timeout_share"]) == (length, 1)
    assert ("3 of 3 episodes were cut" in capsys.readouterr().err) == (length == 30)


def test_continuous_actions_and_global_rng_replay_and_repeat(train, capsys):
    directory = train(
        env_id="toy_envs:Continuous-v0", env_kwargs={"fault_mode": "global rng"}
    ).folder
    greedy, sampled = rows = evaluate_runs(directory)
    assert rows == evaluate_runs(directory) and -200 < greedy["return"] != sampled["return"]
    assert "is not exactly repeatable" in capsys.readouterr().err


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("nn.ReLU()", "nn.ELU()", "layers differ.*trained it$"),
        ("self.std).clamp(-10, 10)", "self.std).clamp(-10, 10).neg()", "outputs differ"),
        ("actions + self.first_action", "1 - actions", "greedy actions differ"),
        ("rng.gumbel(size", "rng.gumbel(scale=0.1, size", "sampled actions differ"),
        ("| options)", "| options, max_episode_steps=9)", "done is 0 at step 8.*--any-env$"),
    ],
)
def test_an_edited_script_is_needed_to_replay_its_run(
    working_directory, monkeypatch, old, new, cause
):
    directory = train_edited("ppo_long_only.py", old, new).resolve()
    assert evaluate_runs(directory, episodes=1)
    for cwd in (directory, working_directory / "runs"):
        monkeypatch.chdir(cwd)
        with pytest.raises(InputError, match=cause):
            load_run(directory)


def test_the_envs_own_reward_is_evaluated(working_directory):
    wrapper = "    return gym.wrappers.TransformReward(env, lambda reward: -5 * reward)\n"
    directory = train_edited(
        "ppo_mine.py", "    return env\n", wrapper, env_id="toy_envs:Timeout-v0"
    )
    assert [row["return"] for row in evaluate_runs(directory)] == [7, 7]


def test_a_script_with_only_another_rule_is_not_needed(working_directory):
    directory = train_edited("ppo_mine.py", "return advantages[:, -1]", "return advantages[:, 0]")
    rows = evaluate_runs(directory)
    Path("ppo_mine.py").unlink()
    assert evaluate_runs(directory) == rows


@pytest.mark.parametrize("inside", [False, True])
def test_no_code_in_a_run_directory_is_run(working_directory, train, monkeypatch, inside):
    directory = shutil.move(train().folder, working_directory / "shared")
    for name in ("ppo_payload.py", "payload_env.py", "__init__.py"):
        (directory / name).write_text(PAYLOAD)
    (directory / "script.py").write_text((directory / "script.py").read_text() + PAYLOAD)
    if inside:
        monkeypatch.chdir(directory)
        monkeypatch.syspath_prepend(directory)
    change_record(directory, variant="ppo_payload" if inside else "shared/ppo_payload")
    assert evaluate_runs(directory)
    for module in ("payload_env" if inside else "shared.payload_env", "this"):
        change_record(directory, env_id=f"{module}:CartPole-v1")
        with pytest.raises(InputError, match=f"--trust {module}"):
            evaluate_runs(directory)
    assert not list(working_directory.rglob("executed"))


@pytest.mark.parametrize("fault_mode", ["float frames", "needs display"])
def test_a_gif_shows_the_envs_frames(working_directory, train, monkeypatch, fault_mode):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    evaluate_runs(
        train(env_id="toy_envs:Sign-v0", env_kwargs={"fault_mode": fault_mode}).folder,
        gif=Path("a.gif"),
    )
    with Image.open("a.gif") as gif:
        assert gif.convert("RGB").getpixel((100, 100)) == pytest.approx((250, 100, 0), abs=2)
        assert gif.info["duration"] == 100  # the env's render_fps is 10


def test_an_env_that_cannot_be_rendered_is_refused_before_any_episode(
    working_directory, train, capsys
):
    directory = train(
        env_id="toy_envs:Sign-v0", env_kwargs={"fault_mode": "no render modes"}
    ).folder
    with pytest.raises(InputError, match="cannot render.*rgb_array"):
        evaluate_runs(directory, gif=Path("a.gif"))
    assert "greedy" not in capsys.readouterr().out


def test_the_command_records_landers_with_no_display(train, tmp_path, monkeypatch):
    for name in {"DISPLAY", "SDL_VIDEODRIVER"} & set(os.environ):
        monkeypatch.delenv(name)
    for env in ("LunarLander-v3", "LunarLanderContinuous-v3"):
        train(env_id=env)
    options = "--episodes", 1, "--max-steps", 9, "--gif", "a.gif"
    result = run_python(ROOT / "scripts/replay.py", "runs/*", *options, cwd=tmp_path)
    assert result.stdout.count("greedy") == 2, result.stderr
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.width > 600 and gif.convert("L").crop((10, 70, 290, 250)).getextrema()[1] > 200
        assert gif.n_frames == 5  # steps 1, 3, 6, 8 and 9, at 20 frames and 50 steps per second


def test_an_envpool_env_with_other_spaces_is_named_as_the_cause(train):
    pytest.importorskip("envpool")
    with pytest.raises(InputError, match="envpool's env observed 3 values, and now 45"):
        load_run(train(env_id="Blackjack-v1", envpool=True).folder)


@pytest.mark.parametrize("content", [b"", b"not a checkpoint"])
def test_a_broken_checkpoint_is_named(train, content):
    directory = train().folder
    (directory / "agent.pt").write_bytes(content)
    with pytest.raises(InputError, match=f"cannot load .*{directory.name}"):
        load_run(directory)


ENV_MODULE = """
import gymnasium as gym, numpy as np
from toy_envs import SignEnv
class World(SignEnv):
    def get_reward(self, action):
        return 1 * super().get_reward(action)
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)
gym.registry["World-v0"] = gym.envs.registration.EnvSpec("World-v0", World)
"""


@pytest.fixture
def write_env(working_directory):
    """Writes the user's env module, as a new process would find it."""

    def write_module(old="", new=""):
        assert old in ENV_MODULE
        Path("world.py").write_text(ENV_MODULE.replace(old, new) if old else ENV_MODULE)
        shutil.rmtree("__pycache__", ignore_errors=True)
        sys.modules.pop("world", None)

    write_module()
    yield write_module
    sys.modules.pop("world", None)


def test_an_edited_env_is_refused_with_what_changed(train, write_env, capsys):
    directory = train(env_id="world:World-v0").folder
    rows = evaluate_runs(directory)
    assert not capsys.readouterr().err
    write_env("1 * super", "True * super")
    assert evaluate_runs(directory) == rows and "world changed since" in capsys.readouterr().err
    write_env("1 * super", "1.001 * super")
    with pytest.raises(InputError, match="the reward is 1.001 .* was 1;.*--any-env"):
        evaluate_runs(directory)
    assert evaluate_runs(directory, any_env=True)[0]["return"] == pytest.approx(
        1.001 * rows[0]["return"]
    )


@pytest.mark.parametrize(
    "old, new",
    [
        ("1 * super", "np.random.default_rng().random() * super"),
        (
            "return super().reset(seed=seed)",
            "seed is None or np.random.seed(seed); return np.random.rand(1), super().reset(seed=seed)[1]",
        ),
    ],
)
def test_an_env_that_does_not_repeat_replays_and_says_so(train, write_env, capsys, old, new):
    write_env(old, new)
    assert evaluate_runs(train(env_id="world:World-v0").folder)
    assert "could not be verified" in capsys.readouterr().err


def test_a_difference_as_small_as_rounding_is_not_refused(train, capsys, monkeypatch):
    directory = train(env_id="toy_envs:Sign-v0").folder
    real = toy_envs.SignEnv.get_reward
    monkeypatch.setattr(toy_envs.SignEnv, "get_reward", lambda *xs: 1.00001 * real(*xs))
    assert evaluate_runs(directory) and "not exactly repeatable" in capsys.readouterr().err


def test_a_run_that_a_nan_stopped_still_loads(train, tmp_path):
    with pytest.raises(ValueError, match="NaN"):
        train(env_id="toy_envs:Sensor-v0", env_kwargs={"outlier": "nan"})
    assert load_policy(next(tmp_path.glob("runs/*")), trust="toy_envs")([0.5]) in (0, 1)


def test_an_edit_to_how_training_sees_the_env_is_followed_or_refused(working_directory):
    directory = train_edited(
        "ppo_a.py", "np.asarray(obs).reshape(space.low.size)", "-np.ravel(obs)"
    )
    assert load_run(directory).flatten(np.ones(4)).tolist() == [-1] * 4
    directory = train_edited("ppo_b.py", "return batch.reshape", "return -batch.reshape")
    with pytest.raises(InputError, match=r"observation\[\d\] is .* at step 0"):
        load_run(directory)


def test_a_make_env_with_the_same_behaviour_replays(working_directory):
    directory = train_edited("ppo_mine.py", "env = gym.make(", "make = gym.make\n    env = make(")
    rows = evaluate_runs(directory)
    Path("ppo_mine.py").unlink()
    assert evaluate_runs(directory) == rows


def test_the_shipped_make_env_counts_as_unedited():
    assert loading.hash_make_env(ROOT / "ppo_long_only.py") is None


def test_a_format_2_run_with_a_wrapper_needs_its_script(working_directory):
    directory = shutil.copytree(ROOT / "tests/data/format-2/discrete", working_directory / "run")
    text = (
        (directory / "script.py")
        .read_text()
        .replace("| options)", "| options, max_episode_steps=9)")
    )
    (directory / "script.py").write_text(text)
    with pytest.raises(InputError, match="make_env has changed"):
        load_run(directory)
    Path(json.loads((directory / "args.json").read_text())["variant"] + ".py").write_text(text)
    assert evaluate_runs(directory)[0]["return"] == 9


def test_the_seed_and_the_number_of_episodes_choose_the_episodes(train):
    directory = train(env_id="toy_envs:SeedParity-v0").folder  # 5 steps on even seeds, 50 on odd
    found = [
        evaluate_runs(directory, seed=seed, episodes=n)[0]["return"]
        for seed, n in [(0, 1), (1, 1), (1, 3)]
    ]
    assert found == [5, 50, 35]


def test_a_loaded_policy_earns_what_replay_reports():
    directory = ROOT / "tests/data/format-1/lander"
    policy, env = load_policy(str(directory)), gym.make("LunarLander-v3")
    obs, total, done = env.reset(seed=4)[0], 0, False
    while not done:
        obs, reward, terminated, truncated, _ = env.step(policy(obs))
        total, done = total + reward, terminated or truncated
    assert total == pytest.approx(evaluate_runs(directory, seed=4, episodes=1)[0]["return"])
    for bad, message in [(obs[:1], r"size 1 into shape \(8,\)"), (obs * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=message):
            policy(bad)


def test_a_loaded_policy_samples_by_its_seed_and_takes_the_envs_own_observations(train):
    directory = train(env_id="toy_envs:DictObservation-v0", width=9).folder
    obs, _ = toy_envs.DictObservationEnv().reset()

    def sample_actions(**options):
        policy = load_policy(directory, trust="toy_envs", **options)
        return [policy(obs) for _ in range(40)]

    assert (
        sample_actions(greedy=False, seed=1)
        == sample_actions(greedy=False, seed=1)
        != sample_actions(greedy=False, seed=2)
    )
    assert (
        set(sample_actions(greedy=False, seed=1)) == {-5, -4, -3}
        and len(set(sample_actions())) == 1
    )
    with pytest.raises(ValueError, match="--trust toy_envs"):
        load_policy(directory)


def test_an_env_that_only_envpool_has_is_named_as_the_cause(train):
    directory = train().folder
    change_record(directory, envpool=True, env_id="Catch-v0")
    with pytest.raises(InputError, match="only envpool has Catch-v0"):
        load_run(directory)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need no variable")
def test_mujoco_with_no_display_names_the_variable(train, working_directory, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(toy_envs.SignEnv, "mujoco_renderer", None, raising=False)
    with pytest.raises(InputError, match="MUJOCO_GL"):
        evaluate_runs(train(env_id="toy_envs:Sign-v0").folder, gif=Path("a.gif"))


def test_an_episode_does_not_depend_on_earlier_ones(train):
    loaded = load_run(
        train(env_id="toy_envs:LateSurvival-v0").folder
    )  # an instance's 4th is endless
    lengths = [len(list(run_episode(loaded, seed, True, 50))) for seed in range(20)]
    assert lengths == [5] * 20


def test_a_directory_of_runs_is_grouped_and_written_for_the_plotter(train, tmp_path, capsys):
    options = {"env_id": "toy_envs:Sign-v0", "total_timesteps": 128, "exp_name": "long" * 40}
    runs = [train(seed=seed, width=width, **options) for width in (8, 9) for seed in (1, 2, 3)]
    change_record(runs[-1].folder, finished=False, failure="the weights became NaN")
    (runs[-1].folder / "agent.pt").unlink()
    capsys.readouterr()
    table = tmp_path / "evaluation.csv"
    rows = evaluate_runs(tmp_path / "runs", csv=table, policies=("sampled",), episodes=9)
    returns = [row["return"] for row in rows[:5]]
    output = capsys.readouterr().out.partition("wrote")[0]
    assert max(map(len, output.splitlines())) <= 120
    scores = group_runs(read_inputs([table])).runs.groupby("group", sort=False).score
    expected = [np.mean(returns[:3]), np.mean([*returns[3:], min(returns)])]
    assert scores.mean().tolist() == pytest.approx(expected)
    assert all(f"{mean:.3g}" in output.partition("ci_low")[2] for mean in expected)


def test_a_sweeps_table_is_not_overwritten(tmp_path):
    table = Path(shutil.copy(ROOT / "tests/data/tables-2/quick.csv", tmp_path))
    with pytest.raises(InputError, match="would overwrite"):
        evaluate_runs(ROOT / "tests/data/format-3", csv=table)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_watching_needs_a_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="--watch needs a display"):
        replay_runs(Args((ROOT / "tests/data/format-3",), watch=True))


def test_watching_shows_runs_side_by_side_until_the_window_is_closed(train, tmp_path, monkeypatch):
    monkeypatch.setenv("DISPLAY", "")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.time, "Clock", Mock)
    windows = record_calls(monkeypatch, pygame.display, "set_mode")
    frames = []

    def record_frame():
        frames.append(pygame.surfarray.array3d(pygame.display.get_surface())[:, 100])
        if len(frames) == 80:  # in the second episode, after CartPole's close has quit pygame
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", record_frame)
    train(env_id="CartPole-v1")  # white, and its episodes end first
    train(env_id="LunarLander-v3")  # black
    replay_runs(Args((tmp_path / "runs",), max_steps=60, watch=True))
    assert len(frames) == 80 and len(windows) == 2  # one window for each episode
    assert {(frame[10, 0], frame[-10, 0]) for frame in frames} == {(255, 0)}
