"""Whole updates against the plain reference: every weight, and every logged number."""

from types import SimpleNamespace

import pytest
import torch
from conftest import VARIANTS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reference import Reference
from toy_envs import RecordingEnv

import ppo_attention_router as attention
import ppo_error_router as error
import ppo_target_decoupled as decoupled

SHAPE = {
    "num_envs": 3,
    "num_steps": 9,
    "total_timesteps": 54,
    "num_minibatches": 2,
    "update_epochs": 2,
}
COMMON = {"env_id": "toy_envs:Recording-v0", "learning_rate": 0.01, "reward_scale": 0.05}
CONTINUOUS = {"env_kwargs": {"continuous": True}, "optimizer": "adam"}  # the reference has no SOAP
AUTHOR = {
    "clip_vloss": True,
    "norm_obs": False,
    "reward_scale": 1,
    "bootstrap_timeouts": False,
    "activation": "tanh",
    "layer_norm": False,
    "critic_gain": 1,
    "joint_grad_clip": True,
    "stagger_starts": False,
}
CASES = [
    *((module, {}) for module in VARIANTS),
    (decoupled, {"reward_scale": None, "clip_vloss": True}),
    (attention, CONTINUOUS | {"reward_scale": None, "ent_duration": 0.25}),
    (decoupled, CONTINUOUS | {"ent_coef": 0.5, "ent_duration": 0.6, "log_std": 0.3, "width": 5}),
    (attention, AUTHOR | {"vf_coef": 0.125}),
    (attention, {"norm_adv": False, "anneal_lr": False, "max_grad_norm": 1e9}),
    (attention, {"router_gradient": False, "calibrate_heads": True}),
    (error, {"error_signal": "one-step", "temperature": 3}),
    (
        decoupled,
        {
            "gammas": (1.0, 0.0, 0.7),
            "gae_lambda": 0.6,
            "aux_coef": 0.3,
            "clip_vloss": True,
            "clip_coef": 0.05,
        },
    ),
]


def copy_weights(agent, router):
    return {
        key: value.clone()
        for key, value in (agent | router).items()
        if not key.startswith("normalize.")
    }


def check_two_updates(train, monkeypatch, module, options):
    first, inputs = {}, []

    def record_initial_weights(self, *arguments):
        real_init[type(self)](self, *arguments)
        first[type(self)] = copy_weights(self.state_dict(), {})

    real_init, forward = (
        {owner: owner.__init__ for owner in (module.Agent, module.Router)},
        module.Router.forward,
    )
    for owner in real_init:
        monkeypatch.setattr(owner, "__init__", record_initial_weights)
    monkeypatch.setattr(
        module.Router, "forward", lambda self, *xs: inputs.append(xs[0]) or forward(self, *xs)
    )
    monkeypatch.setattr(RecordingEnv, "instances", [])
    options = SHAPE | COMMON | options
    run = train(module, **options)

    args = SimpleNamespace(**run.record | options)
    args.gammas = sorted(args.gammas)
    args.ent_duration = float(args.ent_duration)
    reference = Reference(module.__name__, args, first[module.Agent] | first[module.Router])
    inputs = iter(inputs)
    for i in range(2):
        reference.update(
            [env.history[9 * i : 9 * i + 9] for env in RecordingEnv.instances[-3:]],
            inputs,
            progress=i / 2,
        )

    assert next(inputs, None) is None
    assert set(run.scalars) == {"charts/SPS", *reference.logged}
    for tag, expected in reference.logged.items():
        assert run.scalars[tag] == pytest.approx(expected, rel=2e-3, abs=2e-5), tag
    trained = copy_weights(run.saved["agent"], run.saved["router"])
    torch.testing.assert_close(trained, reference.weights, rtol=0, atol=1e-4, check_dtype=False)
    return run


@pytest.mark.parametrize(
    "module, options", CASES, ids=lambda x: getattr(x, "__name__", None) or ",".join(x)
)
def test_two_updates_match_the_reference(train, monkeypatch, module, options):
    run = check_two_updates(train, monkeypatch, module, options)
    assert max(run.scalars["losses/clipfrac"]) > 0  # or this case would not test the clip


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    gammas=st.lists(st.floats(0, 1), min_size=1, max_size=4, unique=True),
    gae_lambda=st.floats(0, 1),
    bootstrap_timeouts=st.booleans(),
)
def test_gae_equals_the_sum_of_eq_11(train, seed, gammas, gae_lambda, bootstrap_timeouts):
    options = {
        "seed": seed,
        "gammas": gammas,
        "gae_lambda": gae_lambda,
        "bootstrap_timeouts": bootstrap_timeouts,
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        check_two_updates(train, monkeypatch, decoupled, options | {"update_epochs": 1})
