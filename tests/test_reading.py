"""Finding, reading and grouping runs, on event files from TensorBoard's own writer."""

import os
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from run_fixtures import read_results, read_scores, write_run
from torch.utils.tensorboard import SummaryWriter

from routing_analysis import load_runs
from routing_analysis.curves import RETURN
from routing_analysis.labels import label_runs
from routing_analysis.runs import Run, find_threshold_time
from routing_analysis.summaries import compare_groups


def test_all_points_are_read_even_several_to_a_step(tmp_path):
    (run,) = load_runs(write_run(tmp_path, 1, range(3000)))
    assert run.series[RETURN][:, 1].tolist() == list(range(3000))
    assert run.score == np.mean(range(2702, 3000))  # episode i ends at step (i + 1) // 3


def test_our_reader_agrees_with_tensorboards_and_with_train(train):
    trained = train(total_timesteps=2560, env_kwargs={"max_episode_steps": 20})
    (run,) = load_runs(trained.folder)
    assert {tag: points[:, 1].tolist() for tag, points in run.series.items()} == trained.scalars
    assert run.score == pytest.approx(trained.score)


def test_format_2_opens_whole_and_keeps_its_identity():
    runs = load_runs(ROOT / "tests/data/format-2")
    assert [run.score for run in runs] == pytest.approx([151, -263.9532])
    assert {run.code_digest for run in runs} == {
        "5b7597ee5df7"
    }  # on every Python, or tables go stale


def test_format_3_opens_whole():
    (run,) = load_runs(ROOT / "tests/data/format-3")
    steps, returns = run.series[RETURN].T
    assert run.score == pytest.approx(returns[steps > 0.9 * 8192].mean()) and len(run.series) == 33


def test_format_4_opens_whole():
    (run,) = load_runs(ROOT / "tests/data/format-4")
    assert run.finished and run.score == run.record["final_score"]
    assert {RETURN, "losses/entropy", "weights/gamma_0.999"} < set(run.series)


def test_a_damaged_file_keeps_its_good_part_and_is_never_finished(tmp_path, capsys):
    (path,) = write_run(tmp_path, 1, range(100)).glob("events.*")
    whole, rng = path.read_bytes(), random.Random(0)
    for offset in rng.sample(range(len(whole) // 2, len(whole) - 9), 40):
        flipped = (
            whole[:offset] + bytes(x ^ 1 for x in whole[offset : offset + 5]) + whole[offset + 5 :]
        )
        for damaged in (
            whole[:offset],
            flipped,
            whole[:offset] + bytes(200) + whole[offset + 200 :],
        ):
            path.write_bytes(damaged)
            (run,) = load_runs(path.parent)
            kept = run.series[RETURN][:, 1].tolist()
            assert kept == list(range(len(kept))) and abs(len(kept) - 100 * offset / len(whole)) < 3
            assert not run.finished and np.isnan(run.score)
    assert path.name in capsys.readouterr().err


def test_each_bad_run_is_named_and_stops_no_other(tmp_path, capsys):
    good = write_run(tmp_path, 1, [5, 7]) / "args.json"
    good.write_text(good.read_text(), encoding="utf-8-sig")  # as some Windows editors save it
    bad = [write_run(tmp_path, seed, [1]) for seed in range(2, 7)]
    next(bad[0].glob("events.*")).write_bytes(b"")
    next(bad[1].glob("events.*")).rename(bad[1] / "agent.pt")
    for directory, text in zip(bad[2:], ["{", "[]", '{"seed": 1}'], strict=True):
        (directory / "args.json").write_text(text)
    bad += [write_run(tmp_path, 7, [1], format=99), write_run(tmp_path, 8, [1], format=2)]
    (tmp_path / "notes.txt").write_text("hello")
    assert read_scores(tmp_path) == {"long only": [7]}
    warnings = capsys.readouterr().err
    assert all(f"skipped {directory}" in warnings for directory in bad)


def test_links_are_followed_once_and_loops_end(tmp_path, capsys):
    directory = write_run(tmp_path / "elsewhere", 1, [5])
    (tmp_path / "runs").mkdir()
    for name, target in {
        "a": directory,
        "b": directory,
        "loop": tmp_path / "runs",
        "gone": "nowhere",
    }.items():
        (tmp_path / "runs" / name).symlink_to(target)
    assert [run.score for run in load_runs(tmp_path / "runs")] == [5]
    assert "gone" in capsys.readouterr().err


def test_a_pattern_that_the_shell_left_alone(tmp_path):
    for seed in (1, 2):
        write_run(tmp_path, seed, [seed])
    assert read_scores(tmp_path / "Env*") == {"long only": [1, 2]}


@pytest.mark.parametrize("steps, scores", [([600, 1000], [9]), ([100, 1000], [])])
def test_event_files_join_only_where_they_do_not_overlap(tmp_path, capsys, steps, scores):
    directory = write_run(tmp_path, 1, [1, 2], steps=[100, 500])
    with SummaryWriter(str(directory), filename_suffix=".2") as writer:
        for step in steps:
            writer.add_scalar(RETURN, 9, step)
    assert [run.score for run in load_runs(tmp_path)] == scores
    assert ("cover the same steps" in capsys.readouterr().err) == (not scores)


@pytest.mark.parametrize("suffix", [".0", ".2"])
def test_an_aborted_event_file_beside_a_complete_one_is_skipped(tmp_path, capsys, suffix):
    (path,) = write_run(tmp_path, 1, [1, 2], steps=[100, 1000]).glob("events.*")
    (aborted,) = write_run(tmp_path / "other", 1, [7], steps=[100]).glob("events.*")
    path.rename(path.with_name("events.out.tfevents.1"))
    aborted.rename(path.with_name(f"events.out.tfevents{suffix}"))
    (run,) = load_runs(path.parent)
    assert run.series[RETURN].tolist() == [[100, 1], [1000, 2]] and run.score == 2
    assert f"tfevents{suffix}: a longer event file" in capsys.readouterr().err


def test_scalars_written_as_tensors(tmp_path):
    with SummaryWriter(str(write_run(tmp_path, 1, []))) as writer:
        writer.add_scalar(RETURN, 0.0, 950, new_style=True)
        writer.add_scalar(RETURN, 3.0, 1000, new_style=True, double_precision=True)
        writer.add_histogram("histogram", np.arange(5), 1000)
    assert read_scores(tmp_path) == {"long only": [1.5]}


def test_another_librarys_logs_need_their_return_tag(tmp_path, capsys):
    for parent, n in [("a", 1), ("a", 2), ("b", 1)]:
        write_run(
            tmp_path / parent, n, [0, n], name=f"PPO_{n}", foreign=True, tag="rollout/ep_rew_mean"
        )
    assert load_runs(tmp_path, tags=()) == []
    assert "--return-tag to one of rollout/ep_rew_mean" in capsys.readouterr().err
    assert list(read_scores(tmp_path, return_tag="rollout/ep_rew_mean").values()) == [[1, 2], [1]]


def test_rl_zoo_directories_give_their_env(working_directory):
    for env, number in product(["CartPole-v1", "Acrobot-v1"], [1, 2]):
        write_run(Path("logs", env), 0, [number], name=f"PPO_{number}", foreign=True)
    assert read_scores("logs") == {"PPO on Acrobot-v1": [1, 2], "PPO on CartPole-v1": [1, 2]}


def test_tianshou_directories_give_their_env_and_seed(working_directory):
    for seed in (1, 2):
        root = Path("log/Hopper-v4/ppo", str(seed))
        write_run(root, seed, [seed], name=f"240101-12000{seed}", foreign=True)
    runs = read_results("log").runs[["label", "env", "seed"]]
    assert runs.values.tolist() == [["ppo", "Hopper-v4", 1], ["ppo", "Hopper-v4", 2]]


def test_with_no_late_evaluation_the_score_is_the_last_one(tmp_path):
    write_run(tmp_path, 1, [300, 400], steps=[400, 800], name="PPO_1", foreign=True, tag="eval")
    write_run(tmp_path, 1, [5], name="PPO_1", foreign=True)
    assert read_scores(tmp_path, return_tag="eval") == {"PPO": [400]}


def test_runs_with_no_seed_are_never_paired(tmp_path):
    for name, number in product(["A2C", "PPO"], [1, 2]):
        write_run(tmp_path, 0, [number], name=f"{name}_{number}", foreign=True)
    assert compare_groups(read_results(tmp_path).runs).test.tolist() == ["Welch's t"]


def test_cleanrl_directories(tmp_path):
    write_run(tmp_path, 1, [1, 2], foreign=True, gamma=0.9, track=True, wandb_entity="a")
    write_run(tmp_path, 2, [1, 4], foreign=True, gamma=0.9, capture_video=True, steps=[500, 980])
    write_run(tmp_path, 3, [1, 9], foreign=True, gamma=0.9, steps=[100, 600])
    write_run(tmp_path, 1, [1, 8], foreign=True, gamma=0.5)
    assert read_scores(tmp_path) == {"mine, gamma=0.5": [8], "mine, gamma=0.9": [2, 4]}


def test_a_seed_counts_once_and_settings_are_never_pooled(tmp_path):
    write_run(tmp_path, 1, [1], learning_rate=1, name="z, the oldest")
    write_run(tmp_path, 1, [2], learning_rate=1.0, log_dir="elsewhere", name="a")
    write_run(tmp_path, 1, [3], learning_rate=1, finished=False)
    write_run(tmp_path, 1, [4], learning_rate=2)
    os.utime(next(tmp_path.glob("a/events.*")), (0, 0))
    assert read_scores(tmp_path) == {
        "long only, learning_rate=1": [2],
        "long only, learning_rate=2": [4],
    }


def test_an_edit_of_the_code_splits_a_group_and_one_of_comments_does_not(tmp_path):
    write_run(tmp_path, 1, [1], code="def f(x):\n    return x * 2\n")
    write_run(
        tmp_path,
        2,
        [2],
        code='"""Mine."""\ndef f(\n  x,\n):\n  """Twice."""\n  return (x*2)  # so\n',
    )
    write_run(tmp_path, 3, [3], code="def f(x):\n    return x * 3\n")
    write_run(tmp_path, 4, [4])
    found = {label.split(" (")[0]: scores for label, scores in read_scores(tmp_path).items()}
    expected = {"code version 1": [1, 2], "code version 2": [3], "code not recorded": [4]}
    assert found == {f"long only, {label}": scores for label, scores in expected.items()}


def test_env_kwargs_make_another_task(tmp_path):
    write_run(tmp_path, 1, [1], env_kwargs={})
    write_run(tmp_path, 1, [2], env_kwargs={"wind": True})
    assert read_results(tmp_path).runs.env.tolist() == ["Env-v0", 'Env-v0 {"wind": true}']


@pytest.mark.parametrize(
    "records",
    [
        {"long only": {"variant": "ppo_long_only", "aux_coef": 0.0}, "mine": {}},
        {
            "mine, gammas=[0.5 0.9]": {},
            "other, gammas=[0.9845]": {"variant": "other", "gammas": [0.9844941627507134]},
        },
        {"mine": {}, "other": {"variant": "other", "floor": 0.5, "exp_name": "other"}},
        {"mine, exp_name=try 2": {"exp_name": "try 2"}},
        {"mine": {"width": 8}, "other": {"variant": "other", "env_id": "Y", "width": 9}},
    ],
)
def test_labels_name_the_settings_that_vary_on_an_env(records):
    common = {"variant": "mine", "env_id": "X", "seed": 1, "aux_coef": 1.0, "gammas": [0.5, 0.9]}
    assert label_runs([Run(None, common | record) for record in records.values()]) == list(records)


def test_a_label_means_the_same_on_every_env(tmp_path):
    for env, rate in ["X1", "X2", "Y2"]:
        write_run(tmp_path, 1, [1], env_id=env, variant="a", rate=rate)
    assert list(read_scores(tmp_path)) == ["a, rate=1 on X", "a, rate=2 on X", "a, rate=2 on Y"]


def test_the_largest_seeds_stay_distinct(tmp_path):
    for seed in (2**64 - 2, 2**64 - 1):
        write_run(tmp_path, seed, [seed % 2])
    assert read_scores(tmp_path) == {"long only": [0, 1]}


def test_the_threshold_needs_a_mean_over_100_episodes():
    steps, returns = np.arange(1, 301), np.repeat([0, 400], 150)
    parts = slice(None), slice(199), slice(150, None), slice(250, None)
    assert [find_threshold_time(steps[part], returns[part], 200) for part in parts] == [
        200,
        np.inf,
        250,
        np.inf,
    ]


def test_an_edit_of_the_users_env_splits_a_group_and_says_so(tmp_path):
    for seed, digest in enumerate(["aaaaaa", "aaaaaa", "bbbbbb"]):
        write_run(tmp_path, seed, [seed], own_code={"my_env": digest, "helper": "cccccc"})
    assert read_scores(tmp_path) == {
        "long only, own my_env version 1 (aaaaaa)": [0, 1],
        "long only, own my_env version 2 (bbbbbb)": [2],
    }


def test_a_router_that_was_replaced_is_not_pooled_with_the_shipped_one(tmp_path):
    write_run(tmp_path, 1, [1], own_code={})
    write_run(tmp_path, 2, [2], own_code={"Router": "abcdef"})
    assert read_scores(tmp_path) == {
        "long only": [1],
        "long only, own Router version 1 (abcdef)": [2],
    }


def test_the_default_seed_is_no_part_of_the_code(tmp_path):
    for seed in (1, 7):
        write_run(tmp_path, seed, [seed], code=f"class SharedArgs:\n    seed: int = {seed}\n")
    assert read_scores(tmp_path) == {"long only": [1, 7]}


def test_logs_in_a_directory_for_each_seed_are_pooled(tmp_path):
    for parent, seed in [("a", 0), ("a", 11), ("b", 0)]:
        write_run(tmp_path / parent / f"seed_{seed}", 0, [0, seed], name="PPO_1", foreign=True)
    assert read_results(tmp_path).runs.groupby("label").seed.agg(list).tolist() == [[0, 11], [0]]


def test_an_earlier_envpool_run_gets_gymnasiums_threshold(tmp_path):
    write_run(tmp_path, 1, [4000] * 100, env_id="Hopper-v5", envpool=True, reward_threshold=6000)
    assert load_runs(tmp_path)[0].steps_to_threshold == 1000


def test_a_runs_final_score_is_its_score(train):
    trained = train(env_id="Pendulum-v1", total_timesteps=4 * 480)  # no episode ends late
    assert load_runs(str(trained.folder))[0].score == trained.score < 0
