"""Training on envs with unusual spaces, units and conventions."""

import math

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from conftest import VARIANTS, assert_runs_equal

import ppo_target_decoupled as ppo

TRAINING_OPTIONS = {"num_envs": 16, "num_minibatches": 4, "total_timesteps": 6000}


@pytest.mark.parametrize("module", VARIANTS[1:])
@pytest.mark.parametrize("reward_size", [1e-7, 1e6])
def test_rewards_of_any_size_are_learned(train, capsys, module, reward_size):
    run = train(
        module,
        env_id="toy_envs:Sign-v0",
        env_kwargs={"reward_size": reward_size},
        **TRAINING_OPTIONS,
    )
    assert run.score / reward_size > 3.3
    printed = capsys.readouterr().out.partition("final score: ")[2].split()[0]
    assert float(printed) / run.score == pytest.approx(1, abs=1e-5)


def test_the_size_of_rewards_changes_nothing_but_the_units(train):
    plain, tiny = (
        train(env_id="toy_envs:Sign-v0", env_kwargs={"reward_size": reward_size})
        for reward_size in (1, 2**-40)
    )
    for tag in ("losses/policy_loss", "losses/entropy", "losses/explained_variance"):
        assert tiny.scalars[tag] == pytest.approx(plain.scalars[tag], abs=1e-5)


def test_all_rewards_may_be_zero(train):
    assert train(env_id="toy_envs:Sign-v0", env_kwargs={"reward_size": 0}).score == 0


def test_an_env_that_draws_from_the_global_generators_repeats(train):
    options = {"env_id": "toy_envs:Sign-v0", "env_kwargs": {"fault_mode": "global rng"}}
    assert_runs_equal(train(**options), train(**options))


def test_an_env_that_keeps_its_own_statistics(train):
    assert train(env_id="toy_envs:Statistics-v0").score == 3


def test_continuous_actions_are_learned_in_the_envs_units(train):
    run = train(env_id="toy_envs:Continuous-v0", **TRAINING_OPTIONS | {"total_timesteps": 20_000})
    assert run.scalars["charts/episodic_return"][0] < -50 < -40 < run.score


@pytest.mark.parametrize(
    "space",
    [
        {"shape": [2, 3], "low": 0.1, "high": 0.3},
        {"shape": []},
        {"low": "-inf", "high": "inf"},
        {"low": 100, "high": "inf"},
        {"low": "-inf", "high": -5, "dtype": "float64"},
        {"low": -3e38, "high": 3e38},
        {"low": 7, "high": 7},
        {"low": 0, "high": 255, "dtype": "uint8"},
    ],
    ids=str,
)
def test_every_action_is_inside_the_bounds(train, space):
    run = train(env_id="toy_envs:Continuous-v0", env_kwargs=space)  # the env asserts it
    assert np.all(np.abs(run.scalars["charts/episodic_return"]) < 1000)


def test_an_endless_env_has_no_score_until_it_has_a_time_limit(train, capsys):
    assert math.isnan(train(env_id="toy_envs:Endless-v0").score)
    assert "still running: set max_episode_steps" in capsys.readouterr().out
    run = train(env_id="toy_envs:Endless-v0", env_kwargs='{"max_episode_steps": 100}')
    assert (run.score, run.record["env_kwargs"]) == (100, {"max_episode_steps": 100})


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Pendulum-v1"])
def test_envpool_takes_other_spaces_and_env_kwargs(train, env):
    pytest.importorskip("envpool")
    run = train(env_id=env, envpool=True, env_kwargs={"max_episode_steps": 5})
    assert max(run.scalars["charts/episodic_length"]) == 5


@pytest.mark.parametrize(
    "sensor", [{"unit": 1e-9}, {"offset": 1e10}, {"outlier": "obs"}, {"outlier": "reward"}], ids=str
)
def test_extreme_units_and_one_outlier_do_not_stop_learning(train, sensor):
    options = TRAINING_OPTIONS | {"num_envs": 8, "num_steps": 128, "total_timesteps": 10_000}
    run = train(env_id="toy_envs:Sensor-v0", env_kwargs=sensor, **options)
    assert run.score > 3.3 and run.scalars["charts/reward_scale"][-1] > 0.1


def test_no_action_is_chosen_on_a_nan(train):
    with pytest.raises(ValueError, match="the env returned NaN or inf as an observation$"):
        train(env_id="toy_envs:Sensor-v0", env_kwargs={"outlier": "nan"})


@pytest.mark.parametrize(
    "fault_mode", ["array reward", "numpy action", "integer dict", "ignored seed"]
)
def test_a_harmless_deviation_gives_the_same_run(train, fault_mode):
    run = train(env_id="toy_envs:Sign-v0", env_kwargs={"fault_mode": fault_mode})
    assert_runs_equal(run, train(env_id="toy_envs:Sign-v0"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_largest_float_is_a_usable_observation(train):
    run = train(env_id="toy_envs:Sensor-v0", env_kwargs={"outlier": "sentinel"})
    assert all(np.isfinite(values).all() for values in run.scalars.values())


def test_a_diverged_actor_sends_no_nan_action(train):
    with pytest.raises(ValueError, match="NaN"):  # the env would raise an AssertionError
        train(
            env_id="toy_envs:Continuous-v0", learning_rate=1e30, update_epochs=1, num_minibatches=1
        )


def test_an_observed_time_limit_is_part_of_the_task(train):
    assert (
        train(env_id="toy_envs:Deadline-v0", **TRAINING_OPTIONS | {"total_timesteps": 20_000}).score
        > 2.7
    )


def test_the_envs_own_reward_is_scored_and_the_wrapped_reward_is_learned(train, monkeypatch):
    def make_env(args, real=ppo.make_env):
        env = gym.wrappers.TransformReward(real(args), lambda reward: -1000 * reward)
        return gym.wrappers.TimeLimit(env, 5)

    monkeypatch.setattr(ppo, "make_env", make_env)
    run = train(env_id="toy_envs:Endless-v0")
    assert set(run.scalars["charts/episodic_return"]) == {run.score} == {5}
    assert run.scalars["values/gamma_0.999"][-1] < -100


def test_an_env_that_opens_only_once_is_closed_and_runs_alone(train):
    with pytest.raises(ValueError, match="--num-envs 4: RuntimeError: the simulator is in use"):
        train(env_id="toy_envs:Exclusive-v0")
    assert train(env_id="toy_envs:Exclusive-v0", num_envs=1).score > 0
    assert not toy_envs.ExclusiveEnv.is_open


def test_episodes_that_all_end_before_the_last_tenth_have_a_score(train):
    run = train(env_id="Pendulum-v1", total_timesteps=4 * 480, stagger_starts=False)
    assert max(run.episode_ends) < 0.9 * 4 * 480
    assert run.score == pytest.approx(np.mean(run.scalars["charts/episodic_return"][-4:]))


def test_early_failures_are_no_score_for_an_agent_that_now_survives(train, capsys):
    run = train(env_id="toy_envs:LateSurvival-v0")
    assert math.isnan(run.score) and run.record["final_score"] is None
    assert "still running" in capsys.readouterr().out


@pytest.mark.parametrize(
    "env_kwargs, message",
    [({"max_episode_steps": -1}, "positive, not -1$"), ({"enable_wind": True}, "'enable_wind'$")],
)
def test_envpool_names_what_it_cannot_take(train, env_kwargs, message):
    pytest.importorskip("envpool")
    with pytest.raises(ValueError, match=message):
        train(env_id="LunarLander-v3", envpool=True, env_kwargs=env_kwargs)


def test_envpool_has_gymnasiums_threshold(train):
    pytest.importorskip("envpool")
    assert train(env_id="Hopper-v5", envpool=True).record["reward_threshold"] == 3800
