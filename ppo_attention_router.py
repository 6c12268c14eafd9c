# /// script
# requires-python = ">=3.14"
# dependencies = ["torch>=2.16", "gymnasium[box2d]>=1.4", "tyro>=1.0", "tensorboard>=2.22",
#     "numpy>=2.6", "tqdm>=4.70"]
# tool.uv.extra-build-dependencies.box2d-py = ["swig"]
# ///
"""Attention router: a network mixes the heads' advantages, state by state (Eqs. 4 and 5).

The router is trained by the same loss as the actor. Watch diagnostics/attention_entropy.

    python ppo_attention_router.py --seed 3
"""

import ast
import gc
import hashlib
import importlib.util
import inspect
import io
import json
import random
import re
import signal
import sys
import time
import traceback
import typing
import uuid
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium.spaces import Box, Discrete, flatdim, flatten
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
    gammas: tuple[float, ...] = (0.5, 0.9, 0.99, 0.999)  # a head each, sorted by size (Eq. 1)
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
    ent_coef: float | None = None  # weight of the entropy bonus; None is 0.01, or 0 if continuous
    vf_coef: float = 0.5  # weight of the critic loss
    max_grad_norm: float = 0.5  # one limit on the gradient norm of all networks together
    clip_vloss: bool = False  # also clip the change in the critic's output, to clip-coef
    norm_obs: bool = True  # standardise observations by their running mean and spread
    reward_scale: float | None = None  # the critic predicts this times the return; None measures it
    bootstrap_timeouts: bool = True  # value the state after a timeout, as if the episode went on

    # The networks
    width: int = 64  # of the two hidden layers, in the actor and in the critic
    activation: typing.Literal["relu", "tanh"] = "relu"  # after each hidden layer
    layer_norm: bool | None = None  # in the critic; None is True, or False if continuous
    critic_gain: float = 0.01  # size of the critic's first outputs
    log_std: float = -0.5  # log of the first spread of continuous actions, which span -1 to 1

    # The run
    seed: int = 1  # seeds the networks, the envs and all sampling
    env_id: str = "LunarLander-v3"  # any Gymnasium env; module:Env-v0 imports your own
    env_kwargs: Any = "{}"  # a JSON object, such as '{"max_episode_steps": 500}'
    envpool: bool = False  # use envpool's C++ version of the env (pip install envpool)
    device: str = "cpu"  # a torch device, such as cuda
    exp_name: str = Path(__file__).stem  # names the run folder
    log_dir: str = "runs"  # where the run folder goes


# ---- Variant block: how the heads reach the actor. All else is the same in the four scripts. ----
@dataclass
class Args(SharedArgs):
    """This variant's own options and defaults."""

    router_gradient: bool = True  # let the policy loss train the router (Eq. 8)


class Router(nn.Module):
    """Turns K advantages [B, K] into the actor's one [B], and gives each head's weight [B, K]."""

    def __init__(self, args: Args, obs_dim: int) -> None:
        super().__init__()
        self.logits = mlp(obs_dim, 64, len(args.gammas), activation="tanh", output_gain=0.01)
        self.logits.requires_grad_(args.router_gradient)

    def forward(self, obs: Tensor, advantages: Tensor, td_errors: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.logits(obs).softmax(1)  # Eq. 4
        return (weights * advantages).sum(1), weights  # Eq. 5


# ---- End of the variant block. ----


class Agent(nn.Module):
    """An actor, and a critic with one output, or head, for each discount."""

    def __init__(self, args: SharedArgs, obs_dim: int, actions: Any) -> None:
        super().__init__()
        A = flatdim(actions)
        K = len(args.gammas)
        discrete = isinstance(actions, Discrete)
        # Without LayerNorm in the critic, some Acrobot agents learn to keep still.
        layer_norm = discrete if args.layer_norm is None else args.layer_norm
        network = partial(mlp, obs_dim, args.width, args.width, activation=args.activation)
        self.normalize = Normalizer(obs_dim) if args.norm_obs else nn.Identity()
        self.actor = network(A, output_gain=0.01)
        self.critic = network(K, output_gain=args.critic_gain, layer_norm=layer_norm)  # Eq. 2
        self.policy = SoftmaxPolicy(actions) if discrete else GaussianPolicy(actions, args.log_std)

    def inputs(self, raw_obs: Any) -> Tensor:
        """Normalised in float64 on the CPU, then given the networks' type and device."""
        return self.normalize(torch.as_tensor(raw_obs)).to(self.actor[0].weight)

    def forward(self, raw_obs: Any) -> Tensor:
        return self.actor(self.inputs(raw_obs))  # [B, A]


def standardize(x: Tensor) -> Tensor:
    """Mean 0 and spread 1 over the samples. The gradient flows through both statistics."""
    return (x - x.mean(0)) / (x.std(0) + 1e-20)  # the usual 1e-8 would mute small rewards


def train(args: Args) -> Result:
    """Trains one agent. Returns its run folder and its final score."""
    check_options(args)
    rng = seed_everything(args.seed)
    envs = Envs(args, rng)
    agent = Agent(args, envs.obs_dim, envs.action_space)
    router = Router(args, envs.obs_dim)
    networks = nn.ModuleList([agent.actor, agent.critic, agent.policy, router]).to(args.device)
    parameters = list(networks.parameters())
    optimizer = torch.optim.Adam(parameters, args.learning_rate, eps=1e-5, fused=True)
    tensor = partial(torch.as_tensor, dtype=torch.float32, device=args.device)

    T = args.num_steps
    N = args.num_envs
    gammas = np.array(args.gammas)  # [K]
    head_coefs = tensor([args.aux_coef] * (len(gammas) - 1) + [1.0])  # [K]
    usual_ent_coef = 0.01 if isinstance(envs.action_space, Discrete) else 0  # Gaussians need none
    ent_coef = usual_ent_coef if args.ent_coef is None else args.ent_coef
    return_size = ReturnSize(N, gammas[-1])  # a running measure of a typical return
    num_iterations = int(args.total_timesteps) // (T * N)

    raw_obs = np.zeros((T + 1, N, envs.obs_dim))  # row T is where the rollout ends
    actions = agent.policy.empty_actions(T, N)
    rewards = np.zeros((T, N))
    terminated = np.zeros((T, N), bool)
    done = np.zeros((T, N), bool)  # terminated or timed out
    is_sample = np.zeros((T, N), bool)

    log = Diagnostics(args)
    with RunFolder(envs, agent, router, log) as run:
        for iteration in range(num_iterations):
            # 1. Rollout. An env spends the step after an episode's end on its reset. That row is
            # no sample, but it holds the final observation, from which a timeout bootstraps.
            raw_obs[0] = envs.obs
            with torch.inference_mode():
                for t in range(T):
                    is_sample[t] = ~envs.done  # an env whose last step ended an episode resets now
                    actions[t] = agent.policy.sample(agent(raw_obs[t]), rng)
                    env_actions = agent.policy.to_env(actions[t])
                    raw_obs[t + 1], rewards[t], terminated[t], done[t] = envs.step(env_actions)
            run.rollout(raw_obs, actions, rewards, terminated, done, is_sample)

            # 2. GAE, for all K heads at once, in the env's reward units. The critic alone works in
            # scaled units, where a typical return is 3, so that rewards of any size suit it. All
            # heads share that scale, because the paper is about how their sizes differ.
            reward_scale = args.reward_scale or 3 / return_size.update(rewards, done)
            with torch.no_grad():
                obs = agent.inputs(raw_obs)  # [T + 1, N, D]
                values = agent.critic(obs).cpu().numpy() / reward_scale  # [T + 1, N, K]
            no_future = terminated if args.bootstrap_timeouts else done  # [T, N]
            next_values = values[1:] * ~no_future[..., None]  # [T, N, K]
            td_errors = rewards[..., None] + gammas * next_values - values[:T]  # [T, N, K]
            decay = gammas * args.gae_lambda * ~done[..., None]  # a trace ends with its episode
            advantages = td_errors.copy()
            for t in reversed(range(T - 1)):
                advantages[t] += decay[t] * advantages[t + 1]  # Eq. 11

            # 3. The batch: [T, N] becomes [B], without the resets.
            b_obs = obs[:T][torch.as_tensor(is_sample)]  # [B, D], already normalised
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

                    loss = policy_loss - ent_coef * policy_entropy + args.vf_coef * value_loss
                    optimizer.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)
                    optimizer.step()
                    log.losses(policy_loss, policy_entropy, value_loss)
                    log.minibatch(ratio, weights, mb_advantages)

            if isinstance(agent.normalize, Normalizer):  # last, so acting and learning agree
                agent.normalize.update(raw_obs[:T][is_sample])
            log.scalar("charts/learning_rate", args.learning_rate * remaining)
            run.end_iteration()

    return Result(run.folder, run.episodes.score())


def mlp(*sizes: int, activation: str, output_gain: float, layer_norm: bool = False) -> Any:
    """A network with orthogonal weights. A small output gain starts a softmax near uniform."""
    layers: list[nn.Module] = []
    for i in range(1, len(sizes)):
        is_output = i == len(sizes) - 1
        linear = nn.Linear(sizes[i - 1], sizes[i])
        nn.init.orthogonal_(linear.weight, output_gain if is_output else 2**0.5)
        nn.init.zeros_(linear.bias)
        layers.append(linear)
        if layer_norm and not is_output:
            layers.append(nn.LayerNorm(sizes[i]))
        layers.append(nn.ReLU() if activation == "relu" else nn.Tanh())
    return nn.Sequential(*layers[:-1])


class SoftmaxPolicy(nn.Module):
    """Discrete actions. Both policies avoid torch.distributions, which is ten times slower here."""

    def __init__(self, space: Discrete) -> None:
        super().__init__()
        self.first_action = space.start

    def empty_actions(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, np.int64)

    def sample(self, logits: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        """Gumbel noise makes the argmax a draw from the softmax. With no rng, it is greedy."""
        noise = rng.gumbel(size=logits.shape) if rng else 0
        return (logits.cpu().numpy() + noise).argmax(1)

    def to_env(self, actions: np.ndarray) -> Any:
        return (actions + self.first_action).tolist()  # envs step faster on plain ints

    def forward(self, logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log probability [B], and the mean entropy."""
        log_probs = logits.log_softmax(1)
        return log_probs.gather(1, actions[:, None]).squeeze(1), entropy(log_probs)


class GaussianPolicy(nn.Module):
    """Continuous actions, in units where the bounds are -1 and 1, with a learned spread each."""

    def __init__(self, space: Box, log_std: float) -> None:
        super().__init__()
        self.space = space
        self.log_std = nn.Parameter(torch.full((space.low.size,), float(log_std)))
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

    def to_env(self, actions: np.ndarray) -> Any:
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


class Normalizer(nn.Module):
    """Standardises observations. The statistics are buffers, so they are saved with the weights."""

    def __init__(self, obs_dim: int) -> None:
        super().__init__()
        self.seen = RunningMeanStd(epsilon=0, shape=(obs_dim,))  # no prior, which would have units
        self.mean = nn.Buffer(torch.zeros(obs_dim, dtype=torch.float64))
        self.std = nn.Buffer(torch.ones(obs_dim, dtype=torch.float64))

    def update(self, obs: np.ndarray) -> None:
        """A wild reading counts as one a little way outside the rest of its rollout."""
        low, high = np.quantile(obs, [0.05, 0.95], axis=0)  # [D] each
        margin = np.where(high > low, 3 * (high - low), np.inf)  # a rare flag is left as it is
        self.seen.update(obs.clip(low - margin, high + margin))
        std = np.sqrt(self.seen.var) + 1e-12 * np.abs(self.seen.mean)  # above the mean's rounding
        self.mean.copy_(torch.as_tensor(self.seen.mean))
        self.std.copy_(torch.as_tensor(std + 1e-30))

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs - self.mean) / self.std).clamp(-10, 10)


class ReturnSize:
    """The root mean square of the episodes' discounted sums of rewards, in the median rollout."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.sums = np.zeros(num_envs)
        self.sizes: list[float] = []  # in order. One wild reward cannot move their median.

    def update(self, rewards: np.ndarray, done: np.ndarray) -> float:
        squares = 0.0
        for t in range(len(rewards)):
            self.sums = self.gamma * self.sums + rewards[t]
            squares += float(self.sums @ self.sums)
            self.sums[done[t]] = 0
        if squares:  # a rollout with no reward says nothing of their size
            self.sizes = sorted([*self.sizes, (squares / rewards.size) ** 0.5])
        return self.sizes[(len(self.sizes) - 1) // 2] if self.sizes else 1.0


def entropy(log_probs: Tensor) -> Tensor:
    """Eq. 12, averaged over the samples: [B, K] or [B, A] -> scalar."""
    return -(log_probs.exp() * log_probs).sum(1).mean()


def hack_rate(weights: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 18, and its chance level: what the same picks would score in a random order."""
    picked = weights.max(1).indices  # [B]
    best = advantages.max(1).indices
    pick_share = picked.bincount(minlength=weights.shape[1]) / len(picked)  # [K]
    best_share = best.bincount(minlength=weights.shape[1]) / len(best)
    return (picked == best).float().mean(), pick_share @ best_share


class Diagnostics:
    """The paper's measures and PPO's usual ones, once for each iteration."""

    def __init__(self, args: SharedArgs) -> None:
        self.args = args
        self.reward_scale = 1.0
        self.scalars = defaultdict[str, list[float]](list)
        self.minibatches: list[list[Tensor]] = []

    def scalar(self, tag: str, value: Any) -> None:
        """Logs any number. Those given for one tag within an iteration are averaged."""
        self.scalars[tag].append(value.item() if isinstance(value, Tensor) else float(value))

    def per_head(self, name: str, values: Tensor) -> None:
        for gamma, value in zip(self.args.gammas, values.tolist(), strict=True):
            self.scalar(f"{name}/gamma_{gamma}", value)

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
        self.last_losses = torch.stack(losses).detach()[None]  # [1, 3]

    def minibatch(self, ratio: Tensor, weights: Tensor, advantages: Tensor) -> None:
        """Only keeps them: statistics cost less once per iteration than once per minibatch."""
        kept = ratio, weights, advantages, self.last_losses
        self.minibatches.append([x.detach() for x in kept])

    def summary(self) -> dict[str, float]:
        ratio, weights, advantages, losses = map(torch.cat, zip(*self.minibatches, strict=True))
        policy_loss, policy_entropy, value_loss = losses.mean(0)
        hacks, chance = hack_rate(weights, advantages)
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
        means = {tag: sum(values) / len(values) for tag, values in self.scalars.items()}
        self.scalars.clear()
        self.minibatches.clear()
        return means


# ==================================================================================================
# The learning ends here. Below: envs, checks, the run folder and the command.
# ==================================================================================================

SOURCE = Path(__file__).read_bytes()  # read now, since the file may be edited while this one trains
ENVPOOL_THREADS = min(torch.get_num_threads(), 8)  # one per core, or OMP_NUM_THREADS
STOP_SIGNALS: list[int] = []  # those received so far


def seed_everything(seed: int) -> np.random.Generator:
    torch.set_num_threads(1)  # more do not help networks this small, and parallel runs would fight
    torch.manual_seed(int(seed))
    random.seed(int(seed))  # some envs draw from these two
    np.random.seed(int(seed) % 2**32)
    return np.random.default_rng(seed)


def make_env(args: SharedArgs, **options: Any) -> gym.Env:
    """One env, for training and for replay. Wrappers of your own go here."""
    return gym.make(args.env_id, **{"disable_env_checker": True} | args.env_kwargs | options)


class Flat(gym.Wrapper):
    """Gives flat observations, and no `info`, which a vector env merges slowly or not at all."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self.flatten: Any = np.ravel if isinstance(space, Box) else partial(flatten, space)
        self.observation_space = Box(-np.inf, np.inf, (flatdim(space),), np.float64)

    def reset(self, **options: Any) -> tuple[Any, dict]:
        obs, _ = self.env.reset(**options)
        flat = self.flatten(obs)
        shape = self.observation_space.shape
        require(flat.shape == shape, f"its observation has shape {flat.shape}, not {shape}")
        return flat, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, reward, terminated, timed_out, _ = self.env.step(action)
        return self.flatten(obs), np.asarray(reward).item(), terminated, timed_out, {}


class Envs:
    """N envs, each of which resets on the step after its episode ends."""

    def __init__(self, args: SharedArgs, rng: np.random.Generator) -> None:
        self.args = args
        self.seeds = rng.integers(2**31, size=args.num_envs).tolist()  # seed + i would overlap runs
        self.done = np.zeros(args.num_envs, bool)
        api = "reset must give (obs, info), and step (obs, one reward, terminated, truncated, info)"
        self.running = partial(blame, f"cannot run --env-id {args.env_id}", api, "unpack|size 1")
        with ExitStack() as stack:  # if anything here fails, it closes what was made
            self.vector = self.make_pool(args) if args.envpool else self.make_copies(args, stack)
            self.action_space = self.vector.single_action_space
            self.obs_dim = flatdim(self.vector.single_observation_space)
            with self.running():
                self.observe(self.vector.reset(seed=None if args.envpool else self.seeds)[0])
            self.close = stack.pop_all().close

    def make_copies(self, args: SharedArgs, stack: ExitStack) -> Any:
        hint = "if a module registers it, write --env-id module:Env-v0"
        with blame(f"cannot make --env-id {args.env_id}", hint, "Name(space)?NotFound"):
            envs = [stack.enter_context(make_env(args))]
        check_env(args, envs[0])
        with blame(f"cannot make {args.num_envs} copies of {args.env_id}", "try --num-envs 1"):
            envs += [stack.enter_context(make_env(args)) for _ in self.seeds[1:]]
            distinct = len({id(env.unwrapped) for env in envs}) == len(envs)
            require(distinct, "all are one object: register what makes a new one each time")
        self.spec = envs[0].unwrapped.spec
        return gym.vector.SyncVectorEnv([partial(Flat, env) for env in envs], copy=False)

    def make_pool(self, args: SharedArgs) -> Any:
        hint = "--envpool needs `pip install envpool` and an env that it has"
        with blame(f"envpool cannot make {args.env_id}", hint, "No module|not supported"):
            limit = args.env_kwargs.get("max_episode_steps", 1)
            require(limit and limit > 0, f"max_episode_steps must be 1 or more, not {limit}")
            threads = min(ENVPOOL_THREADS, args.num_envs)
            options = {"num_envs": args.num_envs, "seed": self.seeds, "num_threads": threads}
            make = importlib.import_module("envpool").make_gymnasium
            pool = make(args.env_id, **options, **args.env_kwargs)
        check_env(args, pool)
        self.spec = gym.registry.get(args.env_id, pool.spec)  # for Gymnasium's reward threshold
        return pool

    def observe(self, batch: Any) -> None:
        space = self.vector.single_observation_space
        if not isinstance(space, Box):  # only envpool's are not flat yet
            rows = gym.vector.utils.iterate(gym.vector.utils.batch_space(space), batch)
            batch = np.array([flatten(space, obs) for obs in rows])
        require(np.isfinite(batch).all(), "it returned NaN or inf as an observation")
        self.obs = batch.reshape(len(batch), -1)

    def step(self, actions: Any) -> tuple[np.ndarray, ...]:
        """Observations [N, D], then rewards, terminated and done, each [N]."""
        with self.running():
            actions = np.asarray(actions) if self.args.envpool else actions
            batch, rewards, terminated, timed_out, _ = self.vector.step(actions)
            self.observe(batch)
        self.done = terminated | timed_out
        return self.obs, rewards, terminated, self.done


class TrainingError(ValueError):
    """A problem that the user can put right. The command prints it as one line."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise TrainingError(problem)


@contextmanager
def blame(problem: str, hint: str = "", hint_if: str = "") -> Iterator[None]:
    """Turns an error into one line: its cause, its place, and a hint if the cause matches."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if not isinstance(error, TrainingError):
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {cause}"
        advice = f" ({hint})" if hint and re.search(hint_if, cause) else ""
        raise TrainingError(f"{problem}: {cause}{advice}") from error


def check_options(args: SharedArgs) -> None:
    """Refuses bad options, and turns --env-kwargs into a dict."""

    def check(names: str, rule: str, holds: Callable[[Any], bool]) -> None:
        for name in names.split():
            value = getattr(args, name)
            with suppress(TypeError):
                if holds(value):
                    continue
            raise TrainingError(f"--{name.replace('_', '-')} must be {rule}, not {value!r}")

    for option in fields(args):
        if typing.get_origin(option.type) is typing.Literal:
            choices = typing.get_args(option.type)
            check(option.name, f"one of {choices}", choices.__contains__)
    check("gammas", "numbers from 0 to 1", lambda xs: all(0 <= x <= 1 for x in xs))
    check("gammas", "one or more distinct numbers", lambda xs: 0 < len(xs) == len(set(xs)))
    args.gammas = tuple(sorted(map(float, args.gammas)))
    with blame("--env-kwargs must be a JSON object"):
        if not isinstance(args.env_kwargs, str):
            args.env_kwargs = json.dumps(args.env_kwargs, default=lambda x: x.tolist())
        args.env_kwargs = {**json.loads(args.env_kwargs)}
    sizes = "num_envs num_steps num_minibatches update_epochs width"
    check(f"seed {sizes}", "a whole number", lambda x: isinstance(x, int | np.integer))
    check(f"{sizes} clip_coef max_grad_norm", "above 0", lambda x: x > 0)
    check("num_envs width", "at most 4096", lambda x: x <= 4096)
    check("seed", "from 0 to 2^64 - 1", lambda x: 0 <= x < 2**64)
    check("gae_lambda", "from 0 to 1", lambda x: 0 <= x <= 1)
    check("log_std", "from -20 to 20", lambda x: -20 <= x <= 20)
    check("learning_rate reward_scale", "above 0 and finite", lambda x: x is None or 0 < x < np.inf)
    weights = "ent_coef vf_coef aux_coef critic_gain"
    check(weights, "0 or more and finite", lambda x: x is None or 0 <= x < np.inf)
    batch = args.num_envs * args.num_steps
    rule = f"at least the batch size, --num-envs x --num-steps = {batch}"
    check("total_timesteps", rule, lambda x: batch <= x < np.inf)
    most = args.num_envs * (args.num_steps // 2) // 2  # two samples each, even if half are resets
    check("num_minibatches", f"at most {most} for a batch of {batch}", lambda x: x <= most)
    with blame(f"cannot use --device {args.device}"):
        torch.zeros(1, device=args.device).item()


def check_env(args: SharedArgs, env: Any) -> None:
    usable = isinstance(env.action_space, Discrete | Box)
    problem = f"--env-id needs Discrete or Box actions, not {type(env.action_space).__name__}"
    require(usable, f"{problem}: convert them with gymnasium.wrappers.TransformAction")
    hint = "drop or encode the rest with Gymnasium's FilterObservation or TransformObservation"
    with blame(f"--env-id needs observations of a fixed size, not {env.observation_space}", hint):
        widths = flatdim(env.observation_space) + flatdim(env.action_space)
    problem = "remove NormalizeObservation and NormalizeReward: this script does both already"
    require(not env.has_wrapper_attr("update_running_mean"), problem)
    size = args.num_envs * args.num_steps * (widths + args.width)
    require(size <= 1.5e8, f"a rollout of {size:,} numbers is over 150 million: lower --num-steps")


def check_shapes(advantage: Tensor, weights: Tensor, advantages: Tensor) -> None:
    """Torch would broadcast an advantage of [B, 1] to [B, B], and train on nonsense."""
    if advantage.shape != advantages.shape[:1] or weights.shape != advantages.shape:
        problem = f"Router.forward must return shapes [B] and [B, K] = {list(advantages.shape)}"
        raise TrainingError(f"{problem}, not {list(advantage.shape)} and {list(weights.shape)}")


class Result(typing.NamedTuple):
    folder: Path
    score: float


class Episodes:
    """Adds rewards up into episodes, and those into the score."""

    def __init__(self, num_envs: int, last_step: int) -> None:
        self.step = 0
        self.last_step = last_step
        self.returns = np.zeros(num_envs)  # of the episodes under way
        self.lengths = np.zeros(num_envs)
        self.longest = 0.0  # of those that have ended
        self.recent = deque[float](maxlen=100)
        self.late = np.zeros(2)  # the total return and the count, in the last 10% of steps

    def add(self, rewards: np.ndarray, done: np.ndarray, is_sample: np.ndarray) -> Iterator[dict]:
        """Takes one step of each env, and yields the episodes that it ends."""
        self.step += len(rewards)
        self.returns += rewards
        self.lengths += is_sample
        for i in done.nonzero()[0]:
            total = float(self.returns[i])
            yield {"charts/episodic_return": total, "charts/episodic_length": self.lengths[i]}
            self.recent.append(total)
            self.longest = max(self.longest, self.lengths[i])
            if self.step > 0.9 * self.last_step:
                self.late += total, 1
            self.returns[i] = self.lengths[i] = 0

    def score(self) -> float:
        """The mean return in the last 10% of steps or, if no episode ends there, of the last N."""
        if self.late[1] and self.lengths.sum() <= self.step / 2:
            return float(self.late[0] / self.late[1])
        if self.lengths.max() <= self.longest:
            return float(np.mean(list(self.recent)[-len(self.lengths) :]))
        return np.nan  # the episodes that ended are no fair sample of those that go on

    def report(self) -> str:
        running = f"episodes are still running, after up to {self.lengths.max():.0f} steps"
        if np.isnan(self.score()):
            limit = """--env-kwargs '{"max_episode_steps": 1000}'"""
            return f"no final score: {running}. If they never end, set {limit}"
        caveat = f" (longer {running})" if self.lengths.max() > self.longest else ""
        return f"final score: {self.score():.6g}{caveat}"


def definitions() -> dict[str, Any]:
    """All that this script defines, methods included."""
    found = dict(globals())
    for name, value in globals().items():
        if isinstance(value, type) and value.__module__ == __name__:
            found |= {f"{name}.{key}": member for key, member in vars(value).items()}
    return {key: x for key, x in found.items() if not key.endswith("__doc__")}  # it may be set late


def imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]


def bytecode(part: Any) -> Any:
    if isinstance(part, type):
        return {key: bytecode(x) for key, x in vars(part).items() if callable(x) or key[0] != "_"}
    part = inspect.unwrap(part)
    code = getattr(part, "__code__", None)
    return (code.co_code, code.co_consts, code.co_names, part.__defaults__) if code else part


def own_code(env_id: str, entry: Any) -> dict[str, str]:
    """Digests of the user's code that is not in this file: imported, or typed into a notebook."""
    maker = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
    typed = {key: x for key, x in definitions().items() if AS_WRITTEN.get(key, x) is not x}
    if maker == "__main__" != __name__:
        typed["env"] = entry
    texts = {name: repr(bytecode(part)) for name, part in typed.items()}
    names = [env_id.rpartition(":")[0], maker, *imports(ast.parse(SOURCE), "")]
    for name in names:  # the list grows by what each of the user's modules imports
        package = name.rpartition(".")[0]
        if name in {*texts, __name__, "__main__"} or package not in {"", *sys.modules}:
            continue  # to look inside a package that is not imported would run it
        with suppress(Exception):  # a name may be no module, or one with no source
            spec: Any = importlib.util.find_spec(name)
            installed = re.search("(site|dist)-packages", spec.origin)
            if not installed and name.partition(".")[0] not in sys.stdlib_module_names:
                source = vars(spec).setdefault("source", Path(spec.origin).read_bytes())
                texts[name] = ast.unparse(ast.parse(source))  # as first seen, without comments
                names += [package, *imports(ast.parse(source), spec.parent)]
    return {name: hashlib.sha256(texts[name].encode()).hexdigest()[:12] for name in sorted(texts)}


def plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


class RunFolder(AbstractContextManager):
    """However training ends, the logs and the weights are saved in it."""

    def __init__(self, envs: Envs, agent: Agent, router: Router, log: Diagnostics) -> None:
        args = envs.args
        self.envs = envs
        self.agent = agent
        self.router = router
        self.log = log
        last_step = args.total_timesteps - args.total_timesteps % (args.num_envs * args.num_steps)
        self.episodes = Episodes(args.num_envs, int(last_step))
        self.tape = defaultdict[str, list](list)  # the first env's first steps

        packages = ["torch", "gymnasium", "numpy", *(["envpool"] if args.envpool else [])]
        facts: dict[str, Any] = {"variant": Path(__file__).stem, "format": 3}
        facts["own_code"] = own_code(args.env_id, getattr(envs.spec, "entry_point", None))
        facts |= {"finished": False, "final_score": None, "failure": None}
        facts["reward_threshold"] = getattr(envs.spec, "reward_threshold", None)
        facts["versions"] = {package: version(package) for package in packages}
        options = {key: "inf" if str(x) == "inf" else x for key, x in asdict(args).items()}
        require(not (taken := options.keys() & facts), f"args.json needs {taken}: rename yours")
        self.record = options | facts

        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        name = re.sub(r"[^\w.-]", "-", f"{args.env_id}__{args.exp_name}__{args.seed}__{stamp}")
        self.folder = Path(args.log_dir, name)
        with blame("cannot make a run folder from --log-dir and --exp-name"):
            self.folder.mkdir(parents=True)
        self.write("script.py", SOURCE)
        settings = re.sub("(?m)^", "    ", self.write_record())  # a Markdown code block
        # No background thread, as in SummaryWriter, so a full disk is an ordinary error.
        self.events = RecordWriter((self.folder / f"events.out.tfevents.{stamp}").open("wb"))
        self.write_event(file_version="brain.Event:2")
        self.write_event(summary=text_pb("settings", settings))
        self.start_time = time.perf_counter()
        wait = 0.1 if sys.stderr.isatty() else 5  # seconds, so that a log file stays short
        self.bar = tqdm(total=self.episodes.last_step, delay=wait, mininterval=wait)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.bar.close()
        if not error:
            score = self.episodes.score()
            self.record |= {"finished": True, "final_score": None if np.isnan(score) else score}
        elif not isinstance(error, KeyboardInterrupt | OSError):  # those are no fault of the run's
            self.record["failure"] = str(error).partition("\n")[0] or type(error).__name__
        with closing(self.envs):
            self.events.close()
            self.write_weights()
            self.write_record()
        with suppress(OSError, UnicodeError):  # the terminal may be gone, or narrow
            print(f"run folder: {self.folder}", flush=True)
            if not error:
                print(self.episodes.report(), flush=True)

    def write(self, name: str, data: bytes) -> None:
        """Writes all of a file or none of it, also on a full disk."""
        temporary = self.folder / f"{name}.partial"
        try:
            temporary.write_bytes(data)
            temporary.replace(self.folder / name)
        finally:
            temporary.unlink(missing_ok=True)

    def write_record(self) -> str:
        text = json.dumps(self.record, indent=2, default=plain)
        self.write("args.json", text.encode())
        return text

    @torch.no_grad()
    def write_weights(self) -> None:
        """With the probe and the tape, replay can tell if it has rebuilt the policy and the env."""
        agent = self.agent.cpu()
        obs = torch.tensor(self.tape["obs"][:8] + self.envs.obs[:8].tolist(), dtype=torch.float64)
        obs = obs.nan_to_num(posinf=0, neginf=0)  # such a reading may be what stopped the run
        outputs = agent(obs)
        actions = np.array(agent.policy.to_env(agent.policy.sample(outputs, None)), float)
        saved = {
            "agent": agent.state_dict(),
            "router": self.router.cpu().state_dict(),
            "layers": [type(layer).__name__ for layer in agent.actor],
            "probe": {"obs": obs, "outputs": outputs, "actions": torch.as_tensor(actions)},
            "tape": {"seed": self.envs.seeds[0], **self.tape},
            "reward_scale": self.log.reward_scale,
        }
        data = io.BytesIO()
        torch.save(saved, data)
        self.write("agent.pt", data.getvalue())

    def write_event(self, **content: Any) -> None:
        event = Event(wall_time=time.time(), step=self.episodes.step, **content)
        self.events.write(event.SerializeToString())

    def write_scalars(self, scalars: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self.write_event(summary={"value": values})

    def rollout(
        self, obs: Any, actions: Any, rewards: Any, terminated: Any, done: Any, is_sample: Any
    ) -> None:
        require(np.isfinite(rewards).all(), "the env returned NaN or inf as a reward")
        room = 10_000 // self.envs.obs_dim + 2 - len(self.tape["obs"])
        taped = {"obs": obs[:-1], "actions": actions, "rewards": rewards, "done": done}
        for name, array in taped.items():
            self.tape[name] += array[:room, 0].tolist()
        for t in range(len(rewards)):
            for episode in self.episodes.add(rewards[t], done[t], is_sample[t]):
                self.write_scalars(episode)
        if done.any():
            self.log.scalar("charts/timeout_rate", 1 - terminated[done].mean())

    def end_iteration(self) -> None:
        finite = all(p.isfinite().all() for p in self.agent.parameters())
        require(finite, "the weights became NaN: check the router, or lower --learning-rate")
        step = self.episodes.step
        self.log.scalar("charts/SPS", step / (time.perf_counter() - self.start_time))
        self.write_scalars(self.log.summary())
        self.events.flush()
        if self.episodes.recent:
            self.bar.set_postfix(recent_return=np.mean(self.episodes.recent), refresh=False)
        self.bar.update(step - self.bar.n)
        if STOP_SIGNALS:  # its error was raised in a finalizer, where Python drops errors
            raise KeyboardInterrupt


def interrupt(number: int, frame: object) -> None:
    STOP_SIGNALS.append(number)
    sys.unraisablehook = lambda _: None  # Box2D complains of objects that this leaves half made
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):  # or the run is being saved already
        raise KeyboardInterrupt


def main() -> None:
    sys.path.append(".")  # so that --env-id module:Env-v0 finds a module in the current folder
    warnings.filterwarnings("ignore", ".*is out of date")  # the error names an env's successor
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.freeze()  # or each garbage collection walks all that the imports made
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(getattr(signal, name), interrupt)
    try:
        train(tyro.cli(Args, description=__doc__))
    except (TrainingError, OSError) as problem:
        sys.exit(f"error: {problem}")
    except KeyboardInterrupt:
        print("interrupted: the run is marked unfinished", file=sys.stderr)
        sys.exit(130)


AS_WRITTEN: dict[str, Any] = {}  # made before it is filled, or a reload would see the last one
AS_WRITTEN |= definitions()

if __name__ == "__main__":
    main()
