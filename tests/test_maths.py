"""The routers and diagnostics, against answers worked out another way. The loop is in test_update.py."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ppo_attention_router as attention
import ppo_error_router as error
import ppo_target_decoupled as ppo


def make_attention_case(**options):
    torch.manual_seed(0)
    router = attention.Router(attention.Args(**options), 5).double()
    router.logits[-1].weight.data.normal_()
    return (
        router,
        torch.randn(16, 5).double(),
        torch.randn(16, 4).double() * torch.tensor([1, 2, 5, 9]),
    )


def test_eq_6_is_the_gradient_at_the_routers_logits():
    router, obs, advantages = make_attention_case()
    logits = []
    router.logits.register_forward_hook(lambda module, inputs, output: logits.append(output))
    routed, weights = router(obs, advantages, None)
    assert_close(weights, logits[0].exp() / logits[0].exp().sum(1, keepdim=True))
    assert_close(routed, torch.einsum("bk,bk->b", weights, advantages))
    assert_close(
        torch.autograd.grad(routed.sum(), logits)[0], weights * (advantages - routed[:, None])
    )


def test_eq_8_holds_without_normalisation():
    router, obs, advantages = make_attention_case()
    ratio, bias = torch.linspace(0.9, 1.1, 16).double(), router.logits[-1].bias
    routed, weights = router(obs, advantages, None)
    (gradient,) = torch.autograd.grad((ratio * routed).mean(), bias)
    weight_gradients = torch.diag_embed(weights) - weights[:, :, None] * weights[:, None, :]
    assert_close(gradient, torch.einsum("b,bi,bij->j", ratio, advantages, weight_gradients) / 16)


@pytest.mark.parametrize("norm_adv", [False, True])
def test_with_normalisation_the_router_has_no_gradient_until_the_policy_moves(train, norm_adv):
    run = train(
        attention, norm_adv=norm_adv, update_epochs=1, num_minibatches=1, total_timesteps=128
    )
    assert (run.saved["router"]["logits.2.bias"].abs().max() < 1e-4) == norm_adv


def test_eq_14_takes_the_longest_head_in_whatever_order_the_discounts_are_given(train):
    run = train(gammas=(0.999, 0.5))
    assert run.record["gammas"] == [0.5, 0.999] and set(run.scalars["weights/gamma_0.999"]) == {1}


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, [0.75, 0.25]),
        ({"error_signal": "one-step"}, [0.1, 0.9]),
        ({"temperature": math.inf}, [0.5, 0.5]),
    ],
)
def test_eq_19(options, expected):
    advantages, td_errors = (
        torch.tensor([[0, -10 * math.log(3)]]),
        torch.tensor([[10 * math.log(9), 0]]),
    )
    routed, weights = error.Router(error.Args(**options), 1)(None, advantages, td_errors)
    assert weights[0].tolist() == pytest.approx(expected)
    assert routed.item() == pytest.approx(-10 * math.log(3) * expected[1])


@pytest.mark.parametrize(
    "selected, best, rate, chance",
    [
        (
            [0, 0, 0, 0, 0],
            [0, 0, 0, 0, 3],
            0.8,
            0.8,
        ),  # a constant router scores far above 1/K, by chance alone
        ([0, 1, 2, 3], [0, 1, 2, 3], 1, 0.25),
        ([0, 0, 0, 1], [1, 1, 0, 0], 0.25, 0.5),
    ],
)
def test_hack_rate_and_its_chance_level(selected, best, rate, chance):
    assert ppo.compute_hack_rate(torch.eye(4)[selected], torch.eye(4)[best] - 5) == pytest.approx(
        (rate, chance)
    )


@pytest.mark.parametrize(
    "weights, bits",
    [([[0.25] * 4], 2), ([[0.5, 0.25, 0.25]], 1.5), ([[0.5, 0.5], [1, 1e-30]], 0.5)],
)
def test_entropy(weights, bits):
    assert ppo.compute_entropy(torch.tensor(weights).log()) == pytest.approx(bits * math.log(2))


@given(seed=st.integers(0, 2**32), power=st.integers(-15, 15), offset=st.sampled_from([0, 1e8]))
def test_normalised_observations_do_not_depend_on_their_units(seed, power, offset):
    obs = np.random.default_rng(seed).normal(size=(200, 2))
    obs[:, 1] = np.arange(200) % 100 == 0  # a rare flag
    raw = 10.0**power * (obs + offset)
    normalize = ppo.Normalizer(2)
    for rollout in np.split(raw, 2):
        normalize.update(rollout)
    expected = (obs - obs.mean(0)) / obs.std(0)
    assert normalize(torch.as_tensor(raw)).numpy() == pytest.approx(expected, rel=2e-3, abs=1e-5)


@pytest.mark.parametrize("value", [0, 0.1, 1e9 / 3])
def test_a_constant_observation_becomes_zero(value):
    normalize = ppo.Normalizer(2)
    for rows in (1001, 777):
        normalize.update(np.full((rows, 2), value))
    assert normalize(torch.full((1, 2), value, dtype=torch.float64)).abs().max() < 0.1


def update_normalizer(rollouts):
    normalize = ppo.Normalizer(1)
    for rollout in rollouts:
        normalize.update(rollout[:, None])
    return normalize.std.item()


@given(seed=st.integers(0, 2**32), index=st.integers(0, 4), outlier=st.floats(-1e300, 1e300))
def test_one_outlier_barely_changes_the_observation_std(seed, index, outlier):
    rollouts = np.random.default_rng(seed).normal(size=(5, 4096))
    rollouts[index, 0] = outlier
    assert update_normalizer(rollouts) == pytest.approx(1, abs=0.15)


def test_a_rare_signal_that_recurs_sets_the_observation_std():
    rollouts = np.random.default_rng(0).normal(0, 0.01, (30, 4000))
    rollouts[:, ::200] += 3
    assert update_normalizer(rollouts) == pytest.approx(rollouts.std(), rel=0.05)


def measure_rms(rollout_rewards, critic_output):
    """The RMS after each rollout of one-step episodes."""
    scaler = ppo.RewardScaler(1, 0.9, critic_output)
    for rewards in rollout_rewards:
        rewards = np.array(rewards, float)[:, None]
        yield 3 / scaler.update(rewards, np.ones_like(rewards, bool))


@pytest.mark.parametrize(
    "rollout_rewards, mean_squares",
    [
        ([[0], [2], [0], [4]], [1, 4, 4, 10]),  # a rollout without rewards is skipped
        ([[2], [1e9]], [4, (4 + 400) / 2]),
        ([[0, 0, 0, 0, 2, 2, 1e9]], [400]),  # the first is limited by its median non-zero magnitude
    ],
)
def test_a_rollout_counts_as_at_most_ten_times_the_rms(rollout_rewards, mean_squares):
    rms_values = list(measure_rms(rollout_rewards, torch.nn.Linear(1, 1)))
    assert np.square(rms_values) == pytest.approx(mean_squares)


def test_a_new_reward_scale_preserves_the_critics_predictions():
    layer = torch.nn.Linear(1, 1)
    initial_output = layer(torch.ones(1)).item()
    rms_values = measure_rms([[0], [1e-7], [1e-3], [1e-3]], layer)
    values = [layer(torch.ones(1)).item() * rms for rms in rms_values]
    assert values[1:] == pytest.approx([initial_output * 1e-7] * 3, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "feature, expected",
    [
        (np.arange(1001, dtype=np.float32) / 1000, True),
        (-5 * np.arange(1001), True),
        (np.ones(1001), False),
        (np.arange(1001) ** 2, False),
        (np.arange(1001) % 100, False),
    ],
)
def test_a_step_counter_is_a_linear_feature(feature, expected):
    raw_obs = np.stack([np.sin(np.arange(1001)), feature], 1)[:, None]
    assert ppo.has_step_counter(raw_obs, np.ones((1000, 1), bool)) == expected
