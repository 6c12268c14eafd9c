"""Small envs with known returns and values."""

import os
import random
import sys
from collections import namedtuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class CounterEnv(gym.Env):
    """Observes its step count, pays 1 per step, and terminates after `length` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=None):
        self.length = length

    def get_observation(self):
        return np.array([self.step_count], np.float32)

    def get_reward(self, action):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        terminated = self.step_count == self.length
        return self.get_observation(), self.get_reward(action), terminated, False, {}


class StartFlagEnv(CounterEnv):
    """Observes 0 after a reset and 1 afterwards, so it does not count the steps."""

    def get_observation(self):
        return np.array([self.step_count > 0], np.float32)


class DeadlineEnv(CounterEnv):
    """Action 0 pays 0.3, and action 1 pays 2 and terminates. With a limit of 4 steps, the optimal
    return is 2.9, and a policy that ignores the limit earns 1.2."""

    def step(self, action):
        self.step_count += 1
        return self.get_observation(), 2.0 if action else 0.3, bool(action), False, {}


class RisingRewardEnv(CounterEnv):
    """Episodes last `length` steps in the first instance, and one more in each later one.
    An episode's return is its index."""

    instance_count = 0

    def __init__(self, length):
        super().__init__(length + RisingRewardEnv.instance_count)
        RisingRewardEnv.instance_count += 1
        self.episode_index = -1

    def get_reward(self, action):
        return self.episode_index * (self.step_count == self.length)

    def reset(self, *, seed=None, options=None):
        self.episode_index += 1
        return super().reset(seed=seed)


class DelayedRewardEnv(CounterEnv):
    """Action 0 pays 1 and terminates. Action 1, taken four times, pays 3."""

    def step(self, action):
        self.step_count += 1
        reward = 1.0 if action == 0 else 3.0 * (self.step_count == 4)
        terminated = bool(action == 0 or self.step_count == 4)
        return self.get_observation(), reward, terminated, False, {}


class DictObservationEnv(CounterEnv):
    observation_space = spaces.Dict(
        {"count": spaces.Discrete(9), "image": spaces.Box(0, 255, (2, 2), np.uint8)}
    )
    action_space = spaces.Discrete(3, start=-5)

    def get_observation(self):
        return {"count": self.step_count, "image": np.full((2, 2), self.step_count, np.uint8)}


class SequenceObservationEnv(CounterEnv):
    observation_space = spaces.Sequence(spaces.Discrete(2))


class SeedParityEnv(CounterEnv):
    """Episodes last 5 steps on even seeds, and time out at 50 on odd ones."""

    def reset(self, *, seed=None, options=None):
        self.length = None if (seed or 0) % 2 else 5
        return super().reset(seed=seed)


class NanRewardEnv(CounterEnv):
    def get_reward(self, action):
        return np.nan if self.step_count > 40 else 1.0


class LateSurvivalEnv(CounterEnv):
    """Its first three episodes last 5 steps, and the fourth never ends."""

    episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.episode_count += 1
        self.length = 5 if self.episode_count <= 3 else None
        return super().reset(seed=seed)


Transition = namedtuple(
    "Transition", "obs action reward next_obs terminated truncated length episode_return"
)


class RecordingEnv(gym.Env):
    """A random walk. `history` has each transition since the seeded reset, and None for a reset."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(3)
    instances = []

    def __init__(self, continuous=False):
        self.instances.append(self)
        if continuous:
            self.action_space = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.history = [*self.history, None] if seed is None else []
        self.obs = self.np_random.normal(1, 2, 3).astype(np.float32)
        self.step_count = self.episode_return = 0
        return self.obs, {}

    def step(self, action):
        obs = self.obs
        self.obs = obs + self.np_random.normal(size=3).astype(np.float32)
        reward = float(3 * obs[0] * np.sum(action) + self.np_random.normal(2, 4))
        self.step_count += 1
        self.episode_return += reward
        result = reward, self.obs, self.np_random.random() < 0.2, self.step_count == 5
        transition = Transition(
            obs, np.array(action), *result, self.step_count, self.episode_return
        )
        self.history.append(transition)
        return self.obs, reward, transition.terminated, transition.truncated, {}


class SignEnv(gym.Env):
    """Four steps, each paying `reward_size` if the action is the observation's sign.

    `fault_mode` selects one deviation from Gymnasium's conventions.
    """

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, reward_size=1.0, fault_mode=None, render_mode=None):
        self.reward_size = reward_size
        self.fault_mode = fault_mode
        self.render_mode = render_mode
        self.info = {"episode": 7}  # one dict for all steps, with values whose types vary
        if fault_mode == "custom space":
            self.observation_space = spaces.Dict(mission=gym.Space())
        if fault_mode == "short observation":
            self.observation_space = spaces.Box(-1, 1, (2,))
        if fault_mode == "multi-binary actions":
            self.action_space = spaces.MultiBinary(2)
        if fault_mode == "integer dict":
            self.observation_space = spaces.Dict(x=spaces.Box(-1, 1, (1,), np.int64))
        if fault_mode == "negative index":
            self.observation_space = spaces.Discrete(2)
        if fault_mode == "no render modes":
            self.metadata = {}

    def sample_observation(self):
        self.x = self.np_random.uniform(-1, 1)
        if self.fault_mode == "global rng":
            self.x = np.random.uniform(-1, 1) * random.random()
        self.info["notes"] = np.zeros(self.step_count) if self.x > 0 else "negative"
        if self.fault_mode == "integer dict":
            return {"x": np.array([self.x], np.float32)}
        if self.fault_mode == "negative index":
            return -1
        return np.array([self.x], np.float32)

    def get_reward(self, action):
        return self.reward_size * (action == (self.x > 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.fault_mode == "ignored seed" else seed)
        self.step_count = 0
        return self.sample_observation(), self.info

    def step(self, action):
        self.step_count += 1
        reward = self.get_reward(action.item() if self.fault_mode == "numpy action" else action)
        if self.fault_mode == "array reward":
            reward = np.array([reward])
        return self.sample_observation(), reward, self.step_count == 4, False, self.info

    def render(self):
        frame = np.full((20, 30, 3), (250, 100, 0), np.uint8)
        if self.fault_mode == "needs display" and os.environ.get("SDL_VIDEODRIVER") == "dummy":
            return 0 * frame
        return frame / 255 if self.fault_mode == "float frames" else frame


class ContinuousEnv(SignEnv):
    """The best action is 130 + 20 x, and an action outside the bounds raises."""

    def __init__(self, low=100, high=200, shape=(1,), dtype="float32", **options):
        super().__init__(**options)
        self.action_space = spaces.Box(float(low), float(high), tuple(shape), dtype)

    def get_reward(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        return -np.abs(np.asarray(action, float) - 130 - 20 * self.x).mean()


class SensorEnv(SignEnv):
    """Observes offset + unit * x. `outlier` is "obs", "reward" or "nan", which occur once, or
    "sentinel", which is the largest float on a tenth of the steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, unit=1, offset=0, outlier=None, **options):
        super().__init__(**options)
        self.unit = unit
        self.offset = offset
        self.outlier = outlier
        self.obs_count = 0

    def sample_observation(self):
        super().sample_observation()
        self.obs_count += 1
        error = {"obs": 1e9, "nan": np.nan}.get(self.outlier, 0) if self.obs_count == 18 else 0
        if self.outlier == "sentinel" and self.x > 0.8:
            return np.array([sys.float_info.max])
        return np.array([self.offset + self.unit * self.x + error])

    def get_reward(self, action):
        assert self.outlier != "nan" or self.obs_count < 18, "an action was chosen on a NaN"
        if self.outlier == "reward" and self.obs_count == 21:
            return -1e9
        return super().get_reward(action)


class ExclusiveEnv(SignEnv):
    """Only one instance can be open at a time."""

    is_open = False

    def __init__(self):
        super().__init__()
        if ExclusiveEnv.is_open:
            raise RuntimeError("the simulator is in use")
        ExclusiveEnv.is_open = True

    def close(self):
        ExclusiveEnv.is_open = False


singleton = SignEnv()
gym.register("ThreeSteps-v0", CounterEnv, kwargs={"length": 3})
gym.register("Timeout-v0", CounterEnv, max_episode_steps=7)
gym.register("Endless-v0", CounterEnv)
gym.register("StartFlag-v0", StartFlagEnv, max_episode_steps=2)
gym.register("Deadline-v0", DeadlineEnv, max_episode_steps=4)
gym.register("RisingReward-v0", RisingRewardEnv)
gym.register("DelayedReward-v0", DelayedRewardEnv, reward_threshold=2.5)
gym.register("DictObservation-v0", DictObservationEnv, kwargs={"length": 4})
gym.register("SequenceObservation-v0", SequenceObservationEnv)
gym.register("SeedParity-v0", SeedParityEnv, max_episode_steps=50)
gym.register("NanReward-v0", NanRewardEnv)
gym.register("LateSurvival-v0", LateSurvivalEnv)
gym.register("Recording-v0", RecordingEnv)
gym.register("Sign-v0", SignEnv, reward_threshold=np.float32(3.5))
gym.register("Continuous-v0", ContinuousEnv)
gym.register("Sensor-v0", SensorEnv)
gym.register("Exclusive-v0", ExclusiveEnv)
gym.register("Singleton-v0", lambda: singleton)
gym.register("NormalizedReward-v0", lambda: gym.wrappers.NormalizeReward(gym.make("Sign-v0")))
gym.register("NormalizedObs-v0", lambda: gym.wrappers.NormalizeObservation(gym.make("Sign-v0")))
gym.register("Statistics-v0", lambda: gym.wrappers.RecordEpisodeStatistics(CounterEnv(3)))
