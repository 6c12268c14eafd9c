"""The whole loop, on environments whose answers are known."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_envs
from conftest import ROOT, SMALL, VARIANTS, SavedRun, assert_runs_equal, record_calls
from torch.testing import assert_close

import ppo_attention_router as attention
import ppo_error_router as error
import ppo_long_only as long_only
import ppo_target_decoupled as ppo
from routing_tools.sources import import_script


@pytest.mark.parametrize("module", VARIANTS)
def test_every_tag_is_logged_and_finite(train, module):
    run = train(module, env_id="LunarLander-v3", total_timesteps=1024)
    groups = {
        "charts": "episodic_return episodic_length timeout_rate SPS learning_rate reward_scale",
        "losses": "policy_loss value_loss entropy old_approx_kl approx_kl clipfrac explained_variance",
        "diagnostics": "hack_rate hack_rate_chance attention_entropy long_advantage_variance",
    }
    heads = "gamma_0.5 gamma_0.9 gamma_0.99 gamma_0.999"
    groups |= dict.fromkeys(["weights", "values", "advantage_std", "explained_variance"], heads)
    assert set(run.scalars) == {
        f"{group}/{name}" for group, names in groups.items() for name in names.split()
    }
    assert all(np.isfinite(values).all() for values in run.scalars.values())
    assert (run.record["variant"], run.record["finished"]) == (module.__name__, True)


def test_a_seed_reproduces_a_run(train):
    assert_runs_equal(train(attention), train(attention))
    assert (
        train(attention, seed=2).scalars["losses/entropy"]
        != train(attention).scalars["losses/entropy"]
    )


def test_neighbouring_seeds_share_no_env_stream(train, monkeypatch):
    calls = record_calls(monkeypatch, ppo.Normalizer, "update")
    for seed in (1, 2):
        train(seed=seed, total_timesteps=128)
    assert len({tuple(row) for _, obs in calls for row in obs[:4]}) == 8


def test_long_only_is_decoupled_at_weight_0(train):
    baseline = train(long_only)
    assert_runs_equal(baseline, train(ppo, aux_coef=0.0))
    assert baseline.scalars["values/gamma_0.999"] != train(ppo).scalars["values/gamma_0.999"]


def test_all_four_agree_with_one_head(train):
    first, *others = (train(module, gammas=(0.99,)) for module in VARIANTS)
    for other in others:
        assert other.scalars["charts/episodic_return"] == first.scalars["charts/episodic_return"]
        assert_close(other.saved["agent"], first.saved["agent"])


@pytest.mark.parametrize(
    "module, gammas, score, short_value",
    [(ppo, (0.5, 0.999), 3, (3 + 1.5 + 0.75 + 0.375) / 4), (long_only, (0.5,), 1, 1)],
)
def test_only_a_long_head_learns_a_delayed_reward(train, module, gammas, score, short_value):
    options = {
        "env_id": "toy_envs:DelayedReward-v0",
        "num_envs": 16,
        "total_timesteps": 15_000,
        "num_minibatches": 4,
    }
    run = train(module, gammas=gammas, **options)
    assert run.score == pytest.approx(score, abs=0.1)
    assert run.scalars["values/gamma_0.5"][-1] == pytest.approx(short_value, abs=0.15)


def test_the_entropy_bonus_keeps_the_policy_random(train):
    options = {"env_id": "toy_envs:DelayedReward-v0", "total_timesteps": 2000, "gammas": (0.5,)}
    assert train(ent_coef=10, **options).scalars["losses/entropy"][-1] > 0.68


def test_actions_are_sampled_from_the_softmax(train, monkeypatch):
    monkeypatch.setattr(
        ppo.Agent,
        "forward",
        lambda self, obs: torch.tensor([0.1, 0.2, 0.7]).log().expand(len(obs), 3),
    )
    calls = record_calls(monkeypatch, toy_envs.CounterEnv, "step")
    train(env_id="toy_envs:DictObservation-v0", num_envs=32, total_timesteps=4096)
    actions, counts = np.unique([actions for _, actions in calls], return_counts=True)
    assert actions.tolist() == [-5, -4, -3]
    assert counts / len(calls) == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


@pytest.mark.parametrize("gradient", [True, False])
def test_only_the_surrogates_gradient_moves_the_router(train, gradient):
    assert (
        train(attention, router_gradient=gradient).saved["router"]["logits.2.bias"].any()
        == gradient
    )


def test_the_policy_loss_does_not_train_the_critic(train):
    assert not train(attention, vf_coef=0).saved["agent"]["critic.6.bias"].any()


def test_each_update_starts_at_ratio_1(train):
    run = train(num_minibatches=1, update_epochs=1, learning_rate=0.004)
    assert run.scalars["losses/old_approx_kl"] == pytest.approx([0] * 4, abs=1e-6)
    assert run.scalars["charts/learning_rate"] == pytest.approx([0.004, 0.003, 0.002, 0.001])


def test_calibration_standardises_each_head_before_routing(train, monkeypatch):
    calls = record_calls(monkeypatch, error.Router, "forward")
    run = train(error, calibrate_heads=True, num_minibatches=1)
    assert_close(torch.std_mean(calls[0][2], 0), (torch.ones(4), torch.zeros(4)))
    assert (
        run.scalars["advantage_std/gamma_0.999"][0]
        > 1.5 * run.scalars["advantage_std/gamma_0.5"][0]
    )


def test_every_timeout_is_logged_exactly(train):
    run = train(env_id="toy_envs:Timeout-v0")
    assert (
        run.scalars["charts/episodic_return"]
        == run.scalars["charts/episodic_length"]
        == [7] * (512 // 8)
    )
    assert run.scalars["charts/timeout_rate"] == [1] * 4


def test_the_score_is_the_mean_over_the_last_tenth_of_steps(train):
    run = train(env_id="toy_envs:Recording-v0", total_timesteps=2560)
    episodes = zip(run.scalars["charts/episodic_return"], run.episode_ends, strict=True)
    late = [episode_return for episode_return, step in episodes if step > 2304]
    assert run.score == pytest.approx(np.mean(late))


def test_reset_steps_are_excluded_from_the_batch(train, monkeypatch):
    normalised, routed = (
        record_calls(monkeypatch, ppo.Normalizer, "update"),
        record_calls(monkeypatch, ppo.Router, "forward"),
    )
    losses = record_calls(monkeypatch, ppo.Diagnostics, "record_batch")
    run = train(
        env_id="toy_envs:ThreeSteps-v0",
        gammas=(0.0,),
        num_steps=7,
        update_epochs=1,
        total_timesteps=112,
    )
    assert {x for _, obs in normalised for x in obs.flat} == {0, 1, 2}  # 3 is the final observation
    assert sum(len(call[1]) for call in routed) == 112 * 3 // 4
    targets = torch.cat([values + advantages for _, values, advantages, _ in losses])
    assert_close(targets, torch.ones(84, 1), atol=1e-4, rtol=0)
    assert run.saved["agent"]["normalize.mean"].item() == pytest.approx(1, abs=1e-3)
    assert set(run.scalars["charts/timeout_rate"]) == {0}


@pytest.mark.parametrize(
    "env_name, length, bootstrap, expected",
    [
        ("StartFlag", None, True, [6, 10, 10.9, 10.99]),
        ("StartFlag", None, False, [1] * 4),
        ("StartFlag", 2, True, [1] * 4),  # terminated and truncated on the same step
        ("Endless", None, True, [1] * 4),  # it observes its step count
    ],
)
def test_a_timeout_bootstraps_from_the_final_observation(
    train, monkeypatch, env_name, length, bootstrap, expected
):
    def init_fixed_critic(self, *arguments, real=ppo.Agent.__init__):
        real(self, *arguments)  # the value is -50 at observation 0, and 10 at observation 1
        self.critic = torch.nn.Sequential(torch.nn.Linear(1, 4))
        self.critic[0].weight.data.fill_(60 * 0.5)
        self.critic[0].bias.data.fill_(-50 * 0.5)

    monkeypatch.setattr(ppo.Agent, "__init__", init_fixed_critic)
    calls = record_calls(monkeypatch, ppo.Diagnostics, "record_batch")
    train(
        env_id=f"toy_envs:{env_name}-v0",
        env_kwargs={"length": length, "max_episode_steps": 2},
        bootstrap_timeouts=bootstrap,
        reward_scale=0.5,
        total_timesteps=128,
    )
    _, values, advantages, _ = calls[0]
    is_last_step = values[:, 0] == 10  # in the env's units
    assert_close((values + advantages)[is_last_step], torch.tensor(expected).float().expand(44, 4))


def test_uneven_batches_are_split_evenly(train, monkeypatch):
    calls = record_calls(monkeypatch, ppo.Router, "forward")
    train(
        env_id="toy_envs:Endless-v0",
        num_envs=3,
        num_steps=11,
        num_minibatches=7,
        total_timesteps=33,
        update_epochs=1,
    )
    assert sorted(len(call[1]) for call in calls) == [4, 4, 5, 5, 5, 5, 5]


def test_a_nan_stops_the_run_and_keeps_the_logs(train, tmp_path):
    with pytest.raises(ValueError, match="NaN or inf as a reward"):
        train(env_id="toy_envs:NanReward-v0")
    run = SavedRun(next(tmp_path.glob("runs/*")))
    assert (len(run.scalars["losses/entropy"]), run.record["finished"]) == (1, False)
    assert run.record["failure"] == "the env returned NaN or inf as a reward"


def test_names_cannot_leave_the_log_directory(train, tmp_path):
    run = train(exp_name="../../a b/c")
    assert (run.folder.parent, run.record["exp_name"]) == (tmp_path / "runs", "../../a b/c")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"total_timesteps": 100}, "--total-timesteps.*batch size.*128"),
        ({"total_timesteps": 500, "num_steps": None}, "--total-timesteps.*batch size.*512"),
        ({"optimizer": "sgd"}, "--optimizer.*soap"),
        ({"ent_duration": 0}, "--ent-duration"),
        ({"weight_decay": -1}, "--weight-decay"),
        ({"clip_coef": None}, "--clip-coef"),
        ({"gammas": ()}, "--gammas"),
        ({"gammas": (math.nan, 0.5)}, "--gammas"),
        ({"gammas": (1.5,)}, "--gammas"),
        ({"gammas": (0.9, 0.9)}, "--gammas"),
        ({"num_minibatches": 128}, "--num-minibatches"),
        ({"num_envs": 10**6}, "--num-envs"),
        ({"num_steps": 10**9, "total_timesteps": 10**10}, "--num-steps must be at most"),
        ({"seed": -1}, "--seed"),
        ({"num_steps": 1}, "--num-steps must be at least 2"),
        ({"update_epochs": 0}, "--update-epochs"),
        ({"learning_rate": math.nan}, "--learning-rate"),
        ({"reward_scale": 0}, "--reward-scale"),
        ({"ent_coef": math.inf}, "--ent-coef"),
        ({"gae_lambda": 2}, "--gae-lambda"),
        ({"temperature": 0}, "--temperature"),
        ({"device": "abacus"}, "--device"),
        ({"device": "cuda:99"}, "--device"),
        ({"env_id": "LunarLander-v2"}, "--env-id.*LunarLander-v3"),
        ({"env_id": "LunarLandr-v3"}, "--env-id.*Did you mean"),
        ({"env_id": "nowhere:Env-v0"}, "--env-id.*nowhere"),
        ({"seed": 1.5}, "--seed.*integer"),
        ({"learning_rate": "fast"}, "--learning-rate"),
        ({"activation": "gelu"}, "--activation.*relu"),
        ({"error_signal": "onestep"}, "--error-signal"),
        ({"env_kwargs": "{wind: 1}"}, "--env-kwargs.*JSON"),
        ({"env_kwargs": "[1]"}, "--env-kwargs.*JSON"),
        ({"env_kwargs": {"wind": 1}}, "--env-id.*wind"),
        *(
            ({"env_id": "toy_envs:Sign-v0", "env_kwargs": {"fault_mode": fault_mode}}, message)
            for fault_mode, message in [
                ("multi-binary actions", "Discrete or Box.*MultiBinary"),
                ("custom space", "cannot flatten.*mission"),
                ("short observation", r"size 1 into shape \(2,\)"),
                ("negative index", r"observation -1 is outside its space, Discrete\(2\)"),
            ]
        ),
        ({"width": 0}, "--width"),
        ({"log_std": math.nan}, "--log-std"),
        ({"env_id": "TheirEnv-v0"}, "doesn't exist"),
        ({"env_id": "toy_envs:Singleton-v0"}, "must create a new env"),
        ({"env_id": "toy_envs:NormalizedReward-v0"}, "remove.*NormalizeReward"),
        ({"env_id": "toy_envs:NormalizedObs-v0"}, "remove NormalizeObservation"),
        ({"env_id": "toy_envs:SequenceObservation-v0"}, "cannot flatten.*Sequence"),
        (
            {"env_id": "toy_envs:ThreeSteps-v0", "envpool": True},
            "--env-id.*(not supported|No module)",
        ),
    ],
)
def test_bad_options_are_refused_in_one_line_before_any_directory_is_made(
    train, tmp_path, options, message
):
    with pytest.raises(ValueError, match=message) as refusal:
        train(error, **options)
    assert "\n" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_envpool_is_seeded_times_out_and_resets_as_gymnasium_does(train, monkeypatch):
    pytest.importorskip("envpool")
    calls = record_calls(monkeypatch, ppo.RewardScaler, "update")
    options = {
        "envpool": True,
        "env_id": "MountainCar-v0",
        "num_steps": 402,
        "total_timesteps": 402 * SMALL["num_envs"],
    }
    run = train(**options)
    _, rewards, done = calls[0]
    assert run.scalars["charts/episodic_return"] == [-200] * 8
    assert done[:, 0].nonzero()[0].tolist() == [199, 400]
    assert run.scalars["charts/timeout_rate"] == [1]
    assert (rewards[:, 0] == 0).nonzero()[0].tolist() == [200, 401]
    for threads in (1, 3):
        monkeypatch.setattr(ppo, "ENVPOOL_THREADS", threads)
        assert_runs_equal(run, train(**options))
    assert train(seed=2, **options).scalars["losses/value_loss"] != run.scalars["losses/value_loss"]


@pytest.mark.parametrize("shapes", [((-1, 1), (-1, 4)), ((-1,), (4, -1))])
def test_a_router_that_returns_another_shape_is_an_error(train, monkeypatch, shapes):
    def forward(self, obs, advantages, td_errors):
        return advantages[:, -1].reshape(shapes[0]), advantages.softmax(1).reshape(shapes[1])

    monkeypatch.setattr(ppo.Router, "forward", forward)
    with pytest.raises(ValueError, match="Router.forward must return shapes"):
        train()


def test_the_limit_on_a_rollout_counts_the_observation_size(train):
    with pytest.raises(ValueError, match="--num-steps must be at most 65789 "):
        train(env_id="Taxi-v4", num_steps=10**5, total_timesteps=10**6)  # 500 + 6 + 64 per step


def test_the_networks_follow_their_options(train):
    options = {"width": 7, "log_std": -3, "critic_gain": 2, "learning_rate": 1e-9}
    options["reward_scale"] = 1  # a measured scale would rescale the critic
    weights = train(env_id="Pendulum-v1", layer_norm=False, **options).saved["agent"]
    assert weights["actor.3.weight"].shape == weights["critic.2.weight"].shape == (7, 7)
    assert weights["policy.log_std"].item() == pytest.approx(-3)
    assert weights["critic.4.weight"].norm(dim=1).tolist() == pytest.approx([2] * 4)


def test_defaults_follow_the_action_type_of_each_run(tmp_path, monkeypatch):
    optimizers = []
    make_optimizer = ppo.make_optimizer
    monkeypatch.setattr(
        ppo, "make_optimizer", lambda *xs: optimizers.append(make_optimizer(*xs)) or optimizers[-1]
    )
    args = ppo.Args(num_envs=2, total_timesteps=256, update_epochs=1, log_dir=str(tmp_path))
    runs = []
    for args.env_id in ("Pendulum-v1", "CartPole-v1"):
        runs.append(SavedRun(*ppo.train(args)))
    assert [type(x).__name__ for x in optimizers] == ["SOAP", "AdamW"]
    assert [(x.record["num_steps"], x.record["update_epochs"]) for x in runs] == [(64, 1), (128, 1)]
    assert [len(x.scalars["charts/SPS"]) for x in runs] == [2, 1]
    assert ["LayerNorm" in x.saved["layers"] for x in runs] == [True, False]
    assert all("critic.1.weight" in x.saved["agent"] for x in runs)  # a LayerNorm's


def test_a_nan_advantage_is_named_with_either_optimizer(train, monkeypatch):
    monkeypatch.setattr(ppo.Router, "forward", lambda self, obs, a, _: (a[:, 0] * math.nan, a))
    for optimizer in ("adam", "soap"):
        with pytest.raises(ValueError, match="NaN: check the router"):
            train(optimizer=optimizer)


def test_every_episode_has_its_own_event_step(train):
    steps = train(env_id="toy_envs:ThreeSteps-v0").episode_ends
    assert steps == [16 * k + 9 + i for k in range(32) for i in range(4)]


@pytest.mark.parametrize("num_envs, length", [(4, 60), (200, 20)])
def test_the_score_includes_each_envs_last_episode(train, monkeypatch, num_envs, length):
    monkeypatch.setattr(toy_envs.RisingRewardEnv, "instance_count", 0)
    options = {"env_id": "toy_envs:RisingReward-v0", "env_kwargs": {"length": length}}
    options |= {"num_envs": num_envs, "num_steps": 250, "total_timesteps": 250 * num_envs}
    expected = []
    for period in range(length + 1, length + 1 + num_envs):  # an episode and its reset step
        ends = range(period - 1, 251, period)
        expected += [i for i, end in enumerate(ends) if end > 225] or [len(ends) - 1]
    assert train(**options, update_epochs=1).score == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("stagger", [True, False])
def test_long_episodes_in_lockstep_are_staggered_and_scored_whole(train, monkeypatch, stagger):
    calls = record_calls(monkeypatch, ppo.Normalizer, "update")
    options = {"env_id": "toy_envs:Endless-v0", "env_kwargs": {"length": 200}, "num_envs": 16}
    run = train(**options, num_steps=8, total_timesteps=16 * 400, stagger_starts=stagger)
    step_counts = calls[16][1][:16, 0]  # of each env, at the start of iteration 16
    assert step_counts.tolist() == [128 - 8 * i * stagger for i in range(16)]
    assert set(run.scalars["charts/episodic_return"]) == {200}
    assert set(run.scalars["charts/episodic_length"]) == {200}


def test_envpool_is_staggered_too(train, monkeypatch):
    pytest.importorskip("envpool")
    calls = record_calls(monkeypatch, ppo.Normalizer, "update")
    options = {"env_id": "MountainCar-v0", "envpool": True, "num_envs": 32, "num_steps": 8}
    run = train(**options, total_timesteps=32 * 240, update_epochs=1)
    velocities = calls[3][1][:32, 1]  # 0 after a reset
    assert (velocities == 0).nonzero()[0].tolist() == [6, 7]
    assert run.scalars["charts/episodic_return"] == [-200] * 12


def test_a_rule_can_read_the_progress_and_the_recent_return(train, working_directory):
    source = (ROOT / "ppo_long_only.py").read_text()
    line = "log.minibatch(ratio, weights, mb_advantages)"
    edit = '; log.scalar("progress", progress); log.scalar("recent", run.episodes.recent_return)'
    Path("ppo_mine.py").write_text(source.replace(line, line + edit))
    script = import_script(Path("ppo_mine.py"))
    run = train(
        script,
        env_id="toy_envs:Endless-v0",
        env_kwargs={"length": 70},
        num_envs=1,
        total_timesteps=128,
    )
    assert run.scalars["progress"] == [0, 0.25, 0.5, 0.75]
    assert run.scalars["recent"] == [32, 64, 70, 70]
