# /// script
# requires-python = ">=3.10,<3.14"
# dependencies = ["torch>=2.6", "gymnasium[box2d]>=1.3", "tyro>=1.0", "tensorboard>=2.21",
#     "numpy>=2.0", "tqdm>=4.66"]
# ///
"""Long only: the baseline, plain PPO at the longest discount.

The short heads have weight 0 in the critic loss (Eq. 16), so they never learn and reach nothing.

    python ppo_long_only.py --seed 3
"""

import gc
import io
import json
import random
import re
import signal
import sys
import textwrap
import time
import typing
import uuid
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from functools import partial
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium.wrappers.utils import RunningMeanStd
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from tqdm import tqdm

# Equation numbers are those of Jing Sun, "Representation over Routing", arXiv:2604.13517.
# Axes: T steps per rollout, N envs, K heads (one per discount), B samples,
#       D observation size, A actor outputs. b_ is a rollout's batch, and mb_ a minibatch.


@dataclass
class SharedArgs:
    # The heads
    gammas: tuple[float, ...] = (0.5, 0.9, 0.99, 0.999)  # one critic head for each (Eq. 1)
    aux_coef: float = 1.0  # weight of the short heads in the critic loss (Eq. 16)
    calibrate_heads: bool = False  # standardise each head's advantage, before routing
    norm_adv: bool = True  # standardise the actor's advantage in each minibatch, after routing

    # PPO
    total_timesteps: int = 1_000_000  # env steps, rounded down to whole rollouts
    num_envs: int = 32  # N, envs stepped side by side
    num_steps: int = 128  # T, steps per env in a rollout
    num_minibatches: int = 8  # optimiser steps per epoch
    update_epochs: int = 3  # passes over each rollout
    learning_rate: float = 4e-3  # Adam's step size
    anneal_lr: bool = True  # let the step size fall linearly to 0
    gae_lambda: float = 0.95  # decay of the GAE trace (Eq. 11)
    clip_coef: float = 0.2  # how far the probability ratio may move from 1 (Eq. 15)
    ent_coef: float = 0.01  # weight of the policy's entropy bonus
    vf_coef: float = 0.5  # weight of the critic loss
    max_grad_norm: float = 0.5  # one limit on the gradient norm of all networks together
    clip_vloss: bool = False  # also clip the change in the critic's output, to clip-coef
    norm_obs: bool = True  # standardise observations by their running mean and spread
    reward_scale: float | None = None  # the critic predicts this times the return; None measures it
    bootstrap_timeouts: bool = True  # value the state after a timeout, as if the episode went on
    activation: typing.Literal["relu", "tanh"] = "relu"  # in the actor and the critic

    # The run
    seed: int = 1  # seeds the networks, the envs and all sampling
    env_id: str = "LunarLander-v3"  # any Gymnasium env; module:Env-v0 imports your own
    env_kwargs: typing.Any = "{}"  # a JSON object, such as '{"max_episode_steps": 500}'
    envpool: bool = False  # use envpool's C++ version of the env (pip install envpool)
    device: str = "cpu"  # a torch device, such as cuda
    exp_name: str = Path(__file__).stem  # names the run folder
    log_dir: str = "runs"  # where the run folder goes

    def __post_init__(self) -> None:
        self.gammas = tuple(sorted(self.gammas))  # so the last head is the longest


# ---- Variant block: how the heads reach the actor. All else is the same in the four scripts. ----
@dataclass
class Args(SharedArgs):
    """This variant's own options and defaults."""

    aux_coef: float = 0.0  # weight of the short heads in the critic loss (Eq. 16)


class Router(nn.Module):
    """Turns K advantages [B, K] into the actor's one [B], and gives each head's weight [B, K]."""

    def __init__(self, args: Args, obs_dim: int) -> None:
        super().__init__()

    def forward(self, obs: Tensor, advantages: Tensor, td_errors: Tensor) -> tuple[Tensor, Tensor]:
        weights = torch.zeros_like(advantages)
        weights[:, -1] = 1.0
        return advantages[:, -1], weights  # Eq. 14: the longest head alone


# ---- End of the variant block. ----


class Agent(nn.Module):
    """An actor, and a critic with one output, or head, for each discount."""

    def __init__(self, args: SharedArgs, obs_dim: int, action_space: gym.Space) -> None:
        super().__init__()
        A = gym.spaces.flatdim(action_space)
        K = len(args.gammas)
        self.normalize = Normalizer(obs_dim) if args.norm_obs else nn.Identity()
        self.actor = mlp(obs_dim, 64, 64, A, activation=args.activation, output_gain=0.01)
        self.critic = mlp(obs_dim, 64, 64, K, activation=args.activation, output_gain=1.0)  # Eq. 2
        self.policy = make_policy(action_space)  # outputs -> actions: a softmax or a Gaussian

    def forward(self, raw_obs: Tensor) -> Tensor:
        return self.actor(self.normalize(raw_obs))  # [B, A]


def standardize(x: Tensor) -> Tensor:
    """Mean 0 and spread 1 over the samples. The gradient flows through both statistics."""
    return (x - x.mean(0)) / (x.std(0) + 1e-20)  # the usual 1e-8 would mute small rewards


def train(args: Args) -> "Result":
    """Trains one agent. Returns its run folder and its final score."""
    check_options(args)
    rng = seed_everything(args.seed)
    envs = Envs(args, rng)
    agent = Agent(args, envs.obs_dim, envs.action_space).to(args.device)
    router = Router(args, envs.obs_dim).to(args.device)
    parameters = [*agent.parameters(), *router.parameters()]
    optimizer = torch.optim.Adam(parameters, args.learning_rate, eps=1e-5, fused=True)
    tensor = partial(torch.as_tensor, dtype=torch.float32, device=args.device)

    T = args.num_steps
    N = args.num_envs
    gammas = np.array(args.gammas)  # [K]
    head_coefs = tensor([args.aux_coef] * (len(gammas) - 1) + [1.0])  # [K]
    return_size = ReturnSize(N, gammas[-1])  # a running measure of a typical return
    num_iterations = args.total_timesteps // (T * N)

    raw_obs = np.zeros((T + 1, N, envs.obs_dim), np.float32)  # row T is where the rollout ends
    actions = agent.policy.empty_actions(T, N)
    rewards = np.zeros((T, N))
    terminated = np.zeros((T, N), bool)
    done = np.zeros((T, N), bool)  # terminated or timed out
    is_sample = np.zeros((T, N), bool)

    with Logger(args, envs, agent, router) as log:
        for iteration in range(num_iterations):
            # 1. Rollout. An env spends the step after an episode's end on its reset. That row is
            # no sample, but it holds the final observation, from which a timeout bootstraps.
            raw_obs[0] = envs.obs
            with torch.inference_mode():
                for t in range(T):
                    is_sample[t] = ~envs.done  # an env whose last step ended an episode resets now
                    actions[t] = agent.policy.sample(agent(tensor(raw_obs[t])), rng)
                    env_actions = agent.policy.to_env(actions[t])
                    raw_obs[t + 1], rewards[t], terminated[t], done[t] = envs.step(env_actions)
            log.rollout(raw_obs, rewards, terminated, done, is_sample)

            # 2. GAE, for all K heads at once, in the env's reward units. The critic alone works in
            # scaled units, where a typical return is 3, so that rewards of any size suit it. All
            # heads share that scale, because the paper is about how their sizes differ.
            reward_scale = args.reward_scale or 3 / return_size.update(rewards, done)
            with torch.no_grad():
                obs = agent.normalize(tensor(raw_obs))  # [T + 1, N, D]
                values = agent.critic(obs).cpu().numpy() / reward_scale  # [T + 1, N, K]
            no_future = terminated if args.bootstrap_timeouts else done  # [T, N]
            next_values = values[1:] * ~no_future[..., None]  # [T, N, K]
            td_errors = rewards[..., None] + gammas * next_values - values[:T]  # [T, N, K]
            decay = gammas * args.gae_lambda * ~done[..., None]  # a trace ends with its episode
            advantages = td_errors.copy()
            for t in reversed(range(T - 1)):
                advantages[t] += decay[t] * advantages[t + 1]  # Eq. 11

            # 3. The batch: [T, N] becomes [B], without the resets.
            b_obs = obs[:T][is_sample]  # [B, D], already normalised
            b_actions = torch.as_tensor(actions[is_sample], device=args.device)
            b_values = tensor(values[:T][is_sample])  # [B, K]
            b_td_errors = tensor(td_errors[is_sample])  # [B, K]
            b_advantages = tensor(advantages[is_sample])  # [B, K]
            b_targets = (b_values + b_advantages) * reward_scale  # [B, K], in the critic's units
            log.batch(b_values, b_advantages, reward_scale)
            if args.calibrate_heads:
                b_advantages = standardize(b_advantages)
            with torch.no_grad():
                b_log_prob, _ = agent.policy(agent.actor(b_obs), b_actions)  # [B]

            # 4. Minibatches: one loss and one optimiser for the actor, the critic and the router.
            remaining = 1 - iteration / num_iterations if args.anneal_lr else 1
            optimizer.param_groups[0]["lr"] = args.learning_rate * remaining
            for _epoch in range(args.update_epochs):
                shuffled = torch.as_tensor(rng.permutation(len(b_obs)), device=args.device)
                for mb in shuffled.tensor_split(args.num_minibatches):
                    mb_obs = b_obs[mb]
                    mb_advantages = b_advantages[mb]
                    mb_targets = b_targets[mb]

                    # The variants part here: K advantages become one. It is not detached, so a
                    # router with parameters learns from the policy loss (Eq. 8).
                    advantage, weights = router(mb_obs, mb_advantages, b_td_errors[mb])
                    check_shapes(advantage, weights, mb_advantages)  # [B], [B, K], [B, K]
                    if args.norm_adv:
                        advantage = standardize(advantage)

                    log_prob, policy_entropy = agent.policy(agent.actor(mb_obs), b_actions[mb])
                    ratio = (log_prob - b_log_prob[mb]).exp()  # [B]
                    unclipped = ratio * advantage
                    clipped = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef) * advantage
                    policy_loss = -torch.min(unclipped, clipped).mean()  # Eq. 15

                    predicted = agent.critic(mb_obs)  # [B, K]
                    errors = (predicted - mb_targets).square()
                    if args.clip_vloss:
                        old = b_values[mb] * reward_scale
                        near_old = predicted.clamp(old - args.clip_coef, old + args.clip_coef)
                        errors = torch.max(errors, (near_old - mb_targets).square())
                    value_loss = 0.5 * errors.mean(0) @ head_coefs  # Eq. 16

                    loss = policy_loss - args.ent_coef * policy_entropy + args.vf_coef * value_loss
                    optimizer.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)
                    optimizer.step()
                    log.losses(policy_loss, policy_entropy, value_loss)
                    log.minibatch(ratio, weights, mb_advantages)

            if isinstance(agent.normalize, Normalizer):  # last, so acting and learning agree
                agent.normalize.update(raw_obs[:T][is_sample])
            log.end_iteration(optimizer.param_groups[0]["lr"])

    return Result(log.folder, log.score)


# ==================================================================================================
# The algorithm ends here. Below: PPO's usual parts, then envs, checks, logging and the command.
# ==================================================================================================

SOURCE = Path(__file__).read_bytes()  # read now, since the file may be edited while this one trains
ENVPOOL_THREADS = min(torch.get_num_threads(), 8)  # one per core, or OMP_NUM_THREADS


class Result(typing.NamedTuple):
    folder: Path
    score: float  # mean return of the episodes that end in the last 10% of steps; NaN if none does


def mlp(*sizes: int, activation: str, output_gain: float) -> nn.Sequential:
    """A network with orthogonal weights. A small output gain starts a softmax near uniform."""
    layers: list[nn.Module] = []
    for i in range(1, len(sizes)):
        linear = nn.Linear(sizes[i - 1], sizes[i])
        nn.init.orthogonal_(linear.weight, output_gain if i == len(sizes) - 1 else 2**0.5)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU() if activation == "relu" else nn.Tanh()]
    return nn.Sequential(*layers[:-1])


class Normalizer(nn.Module):
    """Standardises observations. The statistics are buffers, so they are saved with the weights."""

    def __init__(self, obs_dim: int) -> None:
        super().__init__()
        self.seen = RunningMeanStd(shape=(obs_dim,))
        self.mean = nn.Buffer(torch.zeros(obs_dim))
        self.std = nn.Buffer(torch.ones(obs_dim))

    def update(self, obs: np.ndarray) -> None:
        self.seen.update(obs.astype(np.float64))
        self.mean.copy_(torch.as_tensor(self.seen.mean).float())
        self.std.copy_(torch.as_tensor(self.seen.var + 1e-8).sqrt().float())

    def forward(self, obs: Tensor) -> Tensor:
        # The clamp is for an input that was constant so far, and so has almost no spread.
        return ((obs - self.mean) / self.std).clamp(-10, 10)


class ReturnSize:
    """The root mean square, over all steps so far, of each episode's discounted sum of rewards."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.sums = np.zeros(num_envs)
        self.squares = 0.0
        self.count = 0

    def update(self, rewards: np.ndarray, done: np.ndarray) -> float:
        for t in range(len(rewards)):
            self.sums = self.gamma * self.sums + rewards[t]
            self.squares += float(self.sums @ self.sums)
            self.sums[done[t]] = 0
        self.count += rewards.size
        return (self.squares / self.count) ** 0.5 or 1.0  # any size will do until a reward is seen


class SoftmaxPolicy(nn.Module):
    """Discrete actions. Both policies avoid torch.distributions, which is ten times slower here."""

    def __init__(self, space: gym.spaces.Discrete) -> None:
        super().__init__()
        self.first_action = space.start

    def empty_actions(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, np.int64)

    def sample(self, logits: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        """Gumbel noise makes the argmax a draw from the softmax. With no rng, it is greedy."""
        noise = rng.gumbel(size=logits.shape) if rng else 0
        return (logits.cpu().numpy() + noise).argmax(1)

    def to_env(self, actions: np.ndarray) -> typing.Any:
        return (actions + self.first_action).tolist()  # envs step faster on plain ints

    def forward(self, logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log probability [B], and the mean entropy."""
        log_probs = logits.log_softmax(1)
        return log_probs.gather(1, actions[:, None]).squeeze(1), entropy(log_probs)


class GaussianPolicy(nn.Module):
    """Continuous actions, in units where the bounds are -1 and 1, with a learned spread each."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__()
        self.space = space
        self.log_std = nn.Parameter(torch.full((space.low.size,), -1.2))  # wider: landers hover
        # Unbounded actions keep the env's units. Some envs write "no bound" as a huge number.
        low = space.low.astype(float).clip(-1e18, 1e18)
        high = space.high.astype(float).clip(-1e18, 1e18)
        bounded = high - low < 1e15
        self.center = np.where(bounded, (low + high) / 2, np.clip(0, low, high))
        self.radius = np.where(bounded, (high - low) / 2, 1)

    def empty_actions(self, *shape: int) -> np.ndarray:
        return np.zeros((*shape, len(self.log_std)), np.float32)

    def sample(self, means: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        noise = rng.standard_normal(means.shape) if rng else 0
        return means.cpu().numpy() + noise * np.exp(self.log_std.numpy(force=True))

    def to_env(self, actions: np.ndarray) -> typing.Any:
        """Only the env sees the clip: the policy learns from the action that it drew."""
        scaled = self.center + self.radius * actions.reshape((-1, *self.space.shape))
        if self.space.low.dtype.kind != "f":
            scaled = scaled.round()
        return scaled.clip(self.space.low, self.space.high).astype(self.space.dtype)

    def forward(self, means: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log density [B], and the entropy."""
        z = (actions - means) / self.log_std.exp()
        log_normalizer = (self.log_std + np.log(2 * np.pi) / 2).sum()
        return -z.square().sum(1) / 2 - log_normalizer, log_normalizer + len(self.log_std) / 2


def make_policy(space: typing.Any) -> SoftmaxPolicy | GaussianPolicy:
    return GaussianPolicy(space) if isinstance(space, gym.spaces.Box) else SoftmaxPolicy(space)


def entropy(log_probs: Tensor) -> Tensor:
    """Eq. 12, averaged over the samples: [B, K] or [B, A] -> scalar."""
    return -(log_probs.exp() * log_probs).sum(1).mean()


# ---- Envs ----


def make_env(args: SharedArgs, **options: typing.Any) -> gym.Env:
    """One env, for training and for replay. Wrappers of your own go here."""
    return gym.make(args.env_id, **{"disable_env_checker": True} | args.env_kwargs | options)


class Envs:
    """N envs with flat observations, each of which resets on the step after its episode ends.

    Gymnasium's vector env would also merge the `info` dicts, which is slow and fails on many envs.
    """

    def __init__(self, args: SharedArgs, rng: np.random.Generator) -> None:
        seeds = rng.integers(2**31, size=args.num_envs).tolist()  # seed + i would overlap runs
        hint = "--envpool needs `pip install envpool` and an env that it has" * args.envpool
        with blame(f"cannot make --env-id {args.env_id}", hint):
            self.pool = self.make_pool(args, seeds) if args.envpool else None
            self.envs: list = [self.pool] if self.pool else [make_env(args) for _ in seeds]
        self.action_space = self.envs[0].action_space
        space = self.envs[0].observation_space
        check_spaces(args, space, self.action_space)
        self.obs_dim = gym.spaces.flatdim(space)
        self.flatten: Callable[[typing.Any], typing.Any] = partial(gym.spaces.flatten, space)
        if isinstance(space, gym.spaces.Box):
            self.flatten = np.ravel  # the same, but faster
        self.obs = np.zeros((args.num_envs, self.obs_dim), np.float32)

        api = "reset must give (obs, info), and step (obs, reward, terminated, truncated, info)"
        with blame(f"cannot run --env-id {args.env_id}", api):
            self.reset(seeds)
            if not self.pool:  # a trial step, so that a broken env leaves no run folder
                policy = make_policy(self.action_space)
                self.step(policy.to_env(policy.empty_actions(args.num_envs)))
                self.reset(seeds)

    @staticmethod
    def make_pool(args: SharedArgs, seeds: list[int]) -> typing.Any:
        import envpool

        threads = min(ENVPOOL_THREADS, len(seeds))
        options = {"num_envs": len(seeds), "seed": seeds, "num_threads": threads}
        return envpool.make_gymnasium(args.env_id, **options, **args.env_kwargs)

    def reset(self, seeds: list[int]) -> None:
        self.done = np.zeros(len(seeds), bool)
        if self.pool:
            self.store_pooled(self.pool.reset()[0])  # it took its seeds when it was made
            return
        for i, env in enumerate(self.envs):
            obs, _ = env.reset(seed=seeds[i])
            self.obs[i] = self.flatten(obs)

    def store_pooled(self, batch: typing.Any) -> None:
        if self.flatten is np.ravel:
            self.obs[:] = batch.reshape(self.obs.shape)
        else:
            space = gym.vector.utils.batch_space(self.envs[0].observation_space, len(self.obs))
            self.obs[:] = [self.flatten(obs) for obs in gym.vector.utils.iterate(space, batch)]

    def step(self, actions: typing.Any) -> tuple[np.ndarray, ...]:
        """Observations [N, D], then rewards, terminated and done, each [N]."""
        if self.pool:
            batch, rewards, terminated, timed_out, _ = self.pool.step(np.asarray(actions))
            self.store_pooled(batch)
        else:
            rewards, terminated, timed_out = np.zeros((3, len(self.envs)))
            for i, env in enumerate(self.envs):
                if self.done[i]:
                    obs, _ = env.reset()
                else:
                    obs, rewards[i], terminated[i], timed_out[i], _ = env.step(actions[i])
                self.obs[i] = self.flatten(obs)
        self.done = np.logical_or(terminated, timed_out)
        return self.obs, rewards, terminated, self.done

    def close(self) -> None:
        for env in self.envs:
            env.close()


def seed_everything(seed: int) -> np.random.Generator:
    torch.set_num_threads(1)  # more do not help networks this small, and parallel runs would fight
    torch.manual_seed(seed)
    random.seed(seed)  # some envs draw from these two
    np.random.seed(seed % 2**32)
    return np.random.default_rng(seed)


# ---- Checks ----


class TrainingError(ValueError):
    """A problem that the user can put right. The command prints it as one line."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise TrainingError(problem)


@contextmanager
def blame(problem: str, hint: str = "") -> Iterator[None]:
    """Turns whatever an env or a library raises into one line that names the option at fault."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
        line = f"{problem}: {cause.splitlines()[0]}" + (f" ({hint})" if hint else "")
        raise TrainingError(" ".join(line.split())) from error


def check_options(args: SharedArgs) -> None:
    """Refuses bad options, and gives those that came from Python the types of the command line."""

    def check(names: str, rule: str, holds: Callable[[typing.Any], bool]) -> None:
        for name in names.split():
            value = getattr(args, name)
            with suppress(TypeError):
                if holds(value):
                    continue
            raise TrainingError(f"--{name.replace('_', '-')} must be {rule}, not {value!r}")

    for option in fields(args):
        name = option.name
        if isinstance(getattr(args, name), np.generic | np.ndarray):
            setattr(args, name, getattr(args, name).tolist())
        if option.type is int:
            check(name, "a whole number", lambda x: isinstance(x, int | float) and x % 1 == 0)
            setattr(args, name, int(getattr(args, name)))
        if typing.get_origin(option.type) is typing.Literal:
            choices = typing.get_args(option.type)
            check(name, f"one of {choices}", choices.__contains__)
    check("gammas", "numbers from 0 to 1", lambda xs: all(0 <= x <= 1 for x in xs))
    check("gammas", "one or more distinct numbers", lambda xs: 0 < len(xs) == len(set(xs)))
    args.gammas = tuple(sorted(map(float, args.gammas)))
    with blame("--env-kwargs must be a JSON object"):
        text = args.env_kwargs if isinstance(args.env_kwargs, str) else to_json(args.env_kwargs)
        args.env_kwargs = json.loads(text)
    check("env_kwargs", "a JSON object", lambda x: isinstance(x, dict))
    check("gae_lambda", "from 0 to 1", lambda x: 0 <= x <= 1)
    check("seed", "from 0 to 2^64 - 1", lambda x: 0 <= x < 2**64)
    check("num_envs", "from 1 to 4096", lambda x: 1 <= x <= 4096)
    check("num_steps num_minibatches update_epochs", "above 0", lambda x: x > 0)
    check("clip_coef max_grad_norm", "above 0", lambda x: x > 0)
    check("learning_rate", "above 0 and finite", lambda x: 0 < x < np.inf)
    check("reward_scale", "above 0 and finite", lambda x: x is None or 0 < x < np.inf)
    check("ent_coef vf_coef aux_coef", "0 or more and finite", lambda x: 0 <= x < np.inf)
    batch = args.num_envs * args.num_steps
    rule = f"at least the batch size, --num-envs x --num-steps = {batch}"
    check("total_timesteps", rule, lambda x: x >= batch)
    most = args.num_envs * (args.num_steps // 2) // 2  # two samples each, even if half are resets
    rule = f"at most {most} with these --num-envs and --num-steps"
    check("num_minibatches", rule, lambda x: x <= most)
    with blame(f"cannot use --device {args.device}"):
        torch.zeros(1, device=args.device).item()


def check_spaces(args: SharedArgs, observations: gym.Space, actions: gym.Space) -> None:
    require(
        isinstance(actions, gym.spaces.Discrete | gym.spaces.Box),
        f"--env-id needs Discrete or Box actions, not {type(actions).__name__}: "
        "convert them with gymnasium.wrappers.TransformAction",
    )
    hint = "drop or encode the rest with Gymnasium's FilterObservation or TransformObservation"
    with blame(f"--env-id needs observations of a fixed size, not {observations}", hint):
        D = gym.spaces.flatdim(observations)
    A = gym.spaces.flatdim(actions)
    K = len(args.gammas)

    # Upper bounds in bytes, from measured peaks, with temporary copies.
    per_sample = 900.0 + 44 * D + 40 * A + 100 * K
    per_sample += (3000 + 40 * A) / args.num_minibatches  # the backward pass
    per_sample += args.update_epochs * (40 + 32 * K)  # what the logger keeps
    fixed = 6e8 + 4000 * (D + A)  # the libraries and the networks
    gigabytes = (fixed + (args.num_steps + 1) * args.num_envs * per_sample) / 1e9
    problem = f"training needs about {gigabytes:.1f} GB, over 8: lower --num-envs or --num-steps"
    require(gigabytes <= 8, problem)


def check_shapes(advantage: Tensor, weights: Tensor, advantages: Tensor) -> None:
    """Torch would broadcast an advantage of [B, 1] to [B, B], and train on nonsense."""
    if advantage.shape != advantages.shape[:1] or weights.shape != advantages.shape:
        raise TrainingError(
            f"Router.forward must return shapes [B] and [B, K] = {list(advantages.shape)}, "
            f"not {list(advantage.shape)} and {list(weights.shape)}"
        )


# ---- The run folder ----


def to_json(value: object, other: Callable[[object], str] | None = None) -> str:
    """NumPy's numbers become plain ones. Any other type goes to `other`, or is a TypeError."""

    def plain(x: object) -> object:
        if isinstance(x, np.generic | np.ndarray):
            return x.tolist()
        return (other or json.JSONEncoder().default)(x)

    return json.dumps(value, indent=2, default=plain)


def write_whole(path: Path, data: bytes) -> None:
    """Writes all of a file or none of it, also on a full disk."""
    temporary = path.with_name(path.name + ".partial")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def say(text: str) -> None:
    with suppress(OSError, UnicodeError):  # a closed or narrow terminal must not cost the run
        print(text, flush=True)


def hack_rate(weights: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 18, and its chance level: what the same picks would score in a random order."""
    picked = weights.max(1).indices  # [B]
    best = advantages.max(1).indices
    pick_share = picked.bincount(minlength=weights.shape[1]) / len(picked)  # [K]
    best_share = best.bincount(minlength=weights.shape[1]) / len(best)
    return (picked == best).float().mean(), pick_share @ best_share


class Logger:
    """Keeps the run folder. However training ends, the logs and the weights are saved in it."""

    def __init__(self, args: SharedArgs, envs: Envs, agent: Agent, router: Router) -> None:
        self.args = args
        self.envs = envs
        self.agent = agent
        self.router = router
        self.first_obs = envs.obs[:8].copy()
        self.step = 0
        self.last_step = args.total_timesteps
        self.last_step -= self.last_step % (args.num_envs * args.num_steps)
        self.reward_scale = 1.0
        self.returns = np.zeros(args.num_envs)  # of the episodes under way
        self.lengths = np.zeros(args.num_envs)
        self.recent_returns = deque[float](maxlen=100)
        self.final_total = 0.0
        self.final_episodes = 0
        self.score = np.nan
        self.scalars = defaultdict[str, list[float]](list)
        self.kept_losses: list[Tensor] = []
        self.minibatches: list[list[Tensor]] = []

    def __enter__(self) -> "Logger":
        args = self.args
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        name = re.sub(r"[^\w.-]", "-", f"{args.env_id}__{args.exp_name}__{args.seed}__{stamp}")
        self.folder = Path(args.log_dir, name)
        with blame("cannot make a run folder from --log-dir and --exp-name"):
            self.folder.mkdir(parents=True)
        write_whole(self.folder / "script.py", SOURCE)
        settings = self.write_record(finished=False)

        # No background thread, as in SummaryWriter, so a full disk is an ordinary error.
        self.events = RecordWriter(open(self.folder / f"events.out.tfevents.{stamp}", "wb"))
        first = Event(wall_time=time.time(), file_version="brain.Event:2")
        self.events.write(first.SerializeToString())
        text = text_pb("settings", textwrap.indent(settings, "    "))  # a Markdown code block
        self.events.write(Event(wall_time=time.time(), summary=text).SerializeToString())
        self.start_time = time.perf_counter()
        self.bar = tqdm(total=self.last_step, disable=None)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self.bar.close()
        with closing(self.envs), closing(self.events):
            self.write_weights()
        self.write_record(finished=not error)
        say(f"run folder: {self.folder}")
        if error:
            return
        if self.final_episodes:
            self.score = self.final_total / self.final_episodes
            episodes = f"{self.final_episodes} episodes that ended in the last 10% of steps"
            say(f"final score: {self.score:.6g} over the {episodes}")
        else:
            way_out = """train longer, or set --env-kwargs '{"max_episode_steps": 1000}'"""
            say(f"no final score, since no episode ended in the last 10% of steps: {way_out}")

    def write_record(self, finished: bool) -> str:
        record = asdict(self.args)
        record |= {name: "inf" for name in record if record[name] == np.inf}  # JSON has no inf
        record |= {"variant": Path(__file__).stem, "format": 2, "finished": finished}
        record["reward_threshold"] = self.envs.envs[0].unwrapped.spec.reward_threshold
        packages = ["torch", "gymnasium", "numpy"] + ["envpool"] * self.args.envpool
        record["versions"] = {package: version(package) for package in packages}
        text = to_json(record, other=str)
        write_whole(self.folder / "args.json", text.encode())
        return text

    @torch.no_grad()
    def write_weights(self) -> None:
        """The probe lets a loader check that it has rebuilt the policy that was trained."""
        agent = self.agent.cpu()
        obs = torch.as_tensor(np.concatenate([self.first_obs, self.envs.obs[:8]]))
        outputs = agent(obs)
        actions = np.array(agent.policy.to_env(agent.policy.sample(outputs, None)), float)
        saved = {
            "agent": agent.state_dict(),
            "router": self.router.cpu().state_dict(),
            "layers": [type(layer).__name__ for layer in agent.actor],
            "probe": {"obs": obs, "outputs": outputs, "actions": torch.as_tensor(actions)},
            "reward_scale": self.reward_scale,
        }
        data = io.BytesIO()
        torch.save(saved, data)
        write_whole(self.folder / "agent.pt", data.getvalue())

    def write_scalars(self, scalars: dict[str, float]) -> None:
        event = Event(wall_time=time.time(), step=self.step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self.events.write(event.SerializeToString())

    def scalar(self, tag: str, value: typing.Any) -> None:
        """Logs any number. Those given for one tag within an iteration are averaged."""
        self.scalars[tag].append(value.item() if isinstance(value, Tensor) else float(value))

    def per_head(self, name: str, values: Tensor) -> None:
        for gamma, value in zip(self.args.gammas, values.tolist(), strict=True):
            self.scalar(f"{name}/gamma_{gamma}", value)

    def rollout(
        self,
        raw_obs: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        done: np.ndarray,
        is_sample: np.ndarray,
    ) -> None:
        finite = np.isfinite(raw_obs).all() and np.isfinite(rewards).all()
        require(finite, f"{self.args.env_id} returned NaN or inf")
        for t in range(len(rewards)):
            self.step += self.args.num_envs
            self.returns += rewards[t]
            self.lengths += is_sample[t]
            for i in done[t].nonzero()[0]:
                self.episode(float(self.returns[i]), self.lengths[i])
                self.returns[i] = 0
                self.lengths[i] = 0
        if done.any():
            self.scalar("charts/timeout_rate", 1 - terminated[done].mean())

    def episode(self, total: float, length: float) -> None:
        self.write_scalars({"charts/episodic_return": total, "charts/episodic_length": length})
        self.recent_returns.append(total)
        if self.step > 0.9 * self.last_step:
            self.final_total += total
            self.final_episodes += 1

    def batch(self, values: Tensor, advantages: Tensor, reward_scale: float) -> None:
        self.reward_scale = reward_scale
        if self.args.reward_scale is None:
            self.scalar("charts/reward_scale", reward_scale)
        targets = values + advantages
        explained = 1 - (targets - values).var(0) / (targets.var(0) + 1e-30)  # [K]
        self.scalar("losses/explained_variance", explained[-1])
        self.scalar("diagnostics/long_advantage_variance", advantages[:, -1].var())
        self.per_head("values", values.mean(0))
        self.per_head("advantage_std", advantages.std(0))
        self.per_head("explained_variance", explained)

    def losses(self, *losses: Tensor) -> None:
        self.kept_losses += [loss.detach() for loss in losses]

    def minibatch(self, ratio: Tensor, weights: Tensor, advantages: Tensor) -> None:
        """Only keeps them: statistics cost less once per iteration than once per minibatch."""
        self.minibatches.append([ratio.detach(), weights.detach(), advantages.detach()])

    def end_iteration(self, learning_rate: float) -> None:
        finite = all(p.isfinite().all() for p in self.agent.parameters())
        require(finite, "the weights became NaN: check the router, or lower --learning-rate")
        policy_loss, policy_entropy, value_loss = torch.stack(self.kept_losses).view(-1, 3).mean(0)
        ratio, weights, advantages = map(torch.cat, zip(*self.minibatches, strict=True))
        hacks, chance = hack_rate(weights, advantages)
        self.scalar("charts/SPS", self.step / (time.perf_counter() - self.start_time))
        self.scalar("charts/learning_rate", learning_rate)
        self.scalar("losses/policy_loss", policy_loss)
        self.scalar("losses/entropy", policy_entropy)
        self.scalar("losses/value_loss", value_loss / self.reward_scale**2)
        self.scalar("losses/old_approx_kl", -ratio.log().mean())
        self.scalar("losses/approx_kl", (ratio - 1 - ratio.log()).mean())
        self.scalar("losses/clipfrac", ((ratio - 1).abs() > self.args.clip_coef).float().mean())
        self.scalar("diagnostics/hack_rate", hacks)
        self.scalar("diagnostics/hack_rate_chance", chance)
        self.scalar("diagnostics/attention_entropy", entropy(weights.clamp(min=1e-12).log()))
        self.per_head("weights", weights.mean(0))
        self.write_scalars({tag: sum(xs) / len(xs) for tag, xs in self.scalars.items()})
        self.events.flush()
        self.scalars.clear()
        self.kept_losses.clear()
        self.minibatches.clear()
        self.show_progress()

    def show_progress(self) -> None:
        recent = "no episode yet"
        if self.recent_returns:
            recent = f"recent return {np.mean(self.recent_returns):.4g}"
        before = self.step - self.args.num_envs * self.args.num_steps
        self.bar.set_postfix_str(recent, refresh=False)
        self.bar.update(self.step - before)
        if self.bar.disable and 10 * self.step // self.last_step > 10 * before // self.last_step:
            say(f"step {self.step} of {self.last_step}: {recent}")  # no terminal: ten plain lines


# ---- The command ----


def interrupt(*details: object) -> None:
    """Stops as Ctrl-C does, but once only, so that a second signal cannot cut the saving short."""
    on_stop_signals(lambda *details: None)
    raise KeyboardInterrupt


def on_stop_signals(handler: Callable[..., None]) -> None:
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(getattr(signal, name), handler)


def main() -> None:
    sys.path.append(".")  # so that --env-id module:Env-v0 finds a module in the current folder
    warnings.filterwarnings("ignore", ".*is out of date")  # the error names an env's successor
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.freeze()  # or each garbage collection walks all that the imports made
    on_stop_signals(interrupt)
    try:
        train(tyro.cli(Args, description=__doc__))
    except (TrainingError, OSError) as problem:
        sys.exit(f"error: {problem}")
    except KeyboardInterrupt:
        print("interrupted: the run is marked unfinished", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
