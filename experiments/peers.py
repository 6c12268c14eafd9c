"""What the benchmark times beside our scripts. Each imports only the libraries that it needs."""

import importlib
import importlib.resources
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import tyro
from tensorboard.summary import Writer

# The tuned settings of RL Baselines3 Zoo 2.9.2 (hyperparams/ppo.yml; its MuJoCo rows are for v4).
LANDERS: dict[str, Any] = dict(n_envs=16, n_steps=1024, batch_size=64, n_epochs=4, ent_coef=0.01)
LANDERS |= dict(gamma=0.999, gae_lambda=0.98)
CARTPOLE: dict[str, Any] = dict(n_envs=8, n_steps=32, batch_size=256, n_epochs=20, ent_coef=0)
CARTPOLE |= dict(gamma=0.98, gae_lambda=0.8)
CARTPOLE |= dict(learning_rate=lambda left: 0.001 * left, clip_range=lambda left: 0.2 * left)
HOPPER = dict(n_envs=1, n_steps=512, batch_size=32, n_epochs=5, ent_coef=0.00229519)
HOPPER |= dict(gamma=0.999, gae_lambda=0.99, learning_rate=9.80828e-05)
HOPPER |= dict(clip_range=0.2, max_grad_norm=0.7, vf_coef=0.835671)
CHEETAH = dict(n_envs=1, n_steps=512, batch_size=64, n_epochs=20, ent_coef=0.000401762)
CHEETAH |= dict(gamma=0.98, gae_lambda=0.92, learning_rate=2.0633e-05)
CHEETAH |= dict(clip_range=0.1, max_grad_norm=0.8, vf_coef=0.58096)
MUJOCO = {"Hopper-v5": HOPPER, "HalfCheetah-v5": CHEETAH}
ZOO = MUJOCO | {"LunarLander-v3": LANDERS, "LunarLanderContinuous-v3": LANDERS}
ZOO["CartPole-v1"] = CARTPOLE
AUTHOR = LANDERS | dict(n_envs=8, n_steps=256, batch_size=256, n_epochs=10)
AUTHOR |= dict(gae_lambda=0.95, learning_rate=2.5e-4)

# The configuration files that rl_games ships for these tasks.
RL_GAMES_CONFIGS = {
    "CartPole-v1": "ppo_cartpole.yaml",
    "LunarLander-v3": "ppo_lunar_discrete.yaml",
    "LunarLanderContinuous-v3": "ppo_lunar_continiuos_torch.yaml",
    "Hopper-v5": "mujoco/hopper.yaml",
    "HalfCheetah-v5": "mujoco/halfcheetah.yaml",
}


@dataclass
class Args:
    library: tyro.conf.Positional[str]  # a key of RUNNERS
    env_id: str
    total_timesteps: int
    seed: int
    log_dir: Path
    timeout: float = np.inf  # seconds, after which the run ends early
    author: bool = False  # use the author's settings, in SBX and Stable-Baselines3


class EpisodeLog:
    """Counts the steps of all envs and logs their returns. The first step opens the file."""

    def __init__(self, args: Args) -> None:
        self.args = args
        self.step = 0
        self.deadline = time.monotonic() + args.timeout

    def record_step(self, episode_return: float, done: bool) -> None:
        if self.step == 0:
            self.writer = Writer(str(self.args.log_dir))
        self.step += 1
        if done:
            self.writer.add_scalar("charts/episodic_return", episode_return, self.step)
            if time.monotonic() > self.deadline:
                raise TimeoutError

    def close(self) -> None:
        self.writer.add_scalar("end", 0, self.step)
        self.writer.close()


class LoggedEnv(gym.Wrapper):
    def __init__(self, log: EpisodeLog) -> None:
        super().__init__(gym.make(log.args.env_id, disable_env_checker=True))
        self.log = log

    def reset(self, **options: Any) -> tuple[Any, dict]:
        self.episode_return = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self.episode_return += float(reward)
        self.log.record_step(self.episode_return, terminated or truncated)
        return obs, reward, terminated, truncated, {}


def run_baselines(args: Args, make_env: Callable[[], gym.Env]) -> None:
    """Trains SBX or Stable-Baselines3, which share an interface."""
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    options: dict[str, Any] = dict(AUTHOR if args.author else ZOO[args.env_id])
    envs: Any = DummyVecEnv([make_env] * options.pop("n_envs"))
    if args.env_id in MUJOCO:
        envs = VecNormalize(envs, gamma=options["gamma"])
        nn = importlib.import_module("flax.linen" if args.library == "sbx" else "torch.nn")
        options["policy_kwargs"] = {
            "log_std_init": -2,
            "ortho_init": False,
            "activation_fn": nn.relu if args.library == "sbx" else nn.ReLU,
            "net_arch": {"pi": [256, 256], "vf": [256, 256]},
        }
    library = importlib.import_module(args.library)
    model = library.PPO("MlpPolicy", envs, seed=args.seed, device="cpu", **options)
    model.learn(args.total_timesteps)


def run_rl_games(args: Args, make_env: Callable[[], gym.Env]) -> None:
    """Steps the envs in this process, since rl_games' own vector env needs a process for each."""
    import torch
    import yaml  # type: ignore[import-untyped]
    from rl_games.torch_runner import Runner

    vars(torch.jit).setdefault(
        "script", lambda module: module
    )  # removed from torch, but still used
    path = importlib.resources.files("rl_games") / "configs" / RL_GAMES_CONFIGS[args.env_id]
    params = yaml.safe_load(path.read_text())["params"] | {"seed": args.seed, "torch_threads": 1}
    config = params["config"]
    envs = gym.vector.SyncVectorEnv([make_env] * config["num_actors"], autoreset_mode="SameStep")

    def step_envs(actions: np.ndarray) -> tuple:
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        return obs, rewards, terminated | truncated, {"time_outs": truncated}

    runner = Runner()
    runner.load_config(params)
    config["vec_env"] = SimpleNamespace(
        step=step_envs,
        reset=lambda: envs.reset(seed=args.seed)[0],
        set_train_info=lambda *_: None,
        get_env_state=lambda: None,
    )
    config["env_info"] = {
        "observation_space": envs.single_observation_space,
        "action_space": envs.single_action_space,
    }
    config |= {"device": "cpu", "max_frames": args.total_timesteps, "max_epochs": -1}
    config |= {"score_to_win": np.inf, "save_best_after": np.inf, "print_stats": False}
    config |= {"torch_compile": False, "use_diagnostics": False}
    with tempfile.TemporaryDirectory() as config["train_dir"]:
        runner.run_train({})


def run_rltools(args: Args, make_env: Callable[[], gym.Env]) -> None:
    """RLtools has no tuned settings, so these are its defaults. It caches the C++ that it builds."""
    from rltools import PPO

    seeds = iter(range(args.seed, args.seed + 1000))

    def make_seeded_env() -> gym.Env:
        env = make_env()
        env.reset(seed=next(seeds))
        return env

    module = PPO(
        make_seeded_env,
        interface_name=args.env_id.replace("-", "_"),
        enable_evaluation=False,
        TOTAL_STEP_LIMIT=args.total_timesteps,
        NORMALIZE_OBSERVATIONS=args.env_id in MUJOCO,
    )
    state = module.State(args.seed)
    while not state.step():
        pass


def run_env(args: Args, make_env: Callable[[], gym.Env]) -> None:
    """The upper bound on speed: random actions, and no learner."""
    envs = gym.vector.SyncVectorEnv([make_env] * 32)
    envs.reset(seed=args.seed)
    envs.action_space.seed(args.seed)
    actions = np.array([envs.action_space.sample() for _ in range(args.total_timesteps // 32)])
    for row in actions:
        envs.step(row)


RUNNERS = {
    "sbx": run_baselines,
    "stable_baselines3": run_baselines,
    "rl_games": run_rl_games,
    "rltools": run_rltools,
    "env": run_env,
}


def main(args: Args) -> None:
    args.seed *= 1000  # these libraries seed env i with seed + i
    log = EpisodeLog(args)
    with suppress(TimeoutError):
        RUNNERS[args.library](args, partial(LoggedEnv, log))
    log.close()


if __name__ == "__main__":
    main(tyro.cli(Args))
