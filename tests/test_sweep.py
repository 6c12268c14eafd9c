"""Sweeps and studies: what is trained, what is kept, and what is rejected.

Most tests sweep a copy of stub_script.py, in real subprocesses.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import tyro
from conftest import ROOT, SMALL_FLAGS
from filelock import FileLock
from run_fixtures import (
    draw_figures,
    get_legend_labels,
    read_csv,
    read_results,
    read_scores,
    replace_text,
)

import ppo_long_only
from experiments import reproduce
from experiments.studies import AUTHOR, STUDIES
from routing_analysis import report
from routing_analysis.console import InputError
from routing_analysis.summaries import summarize_curves
from routing_tools.sources import import_script
from routing_tools.sweep import sweeping
from routing_tools.sweep.arms import parse_arm, split_command
from routing_tools.sweep.command import Args, run_sweep
from routing_tools.sweep.launch import Command, run_locally, run_on_slurm
from routing_tools.sweep.table import hash_setup

TABLE = Path("results/sweep.csv")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell and signals")


@pytest.fixture(autouse=True)
def stub_scripts(working_directory, monkeypatch):
    for name in ("a.py", "b.py"):
        shutil.copy(ROOT / "tests/stub_script.py", name)
    monkeypatch.setattr(report, "draw_figures", lambda *arguments: [])


def sweep_arms(*arms, shared=(), **options):
    run_sweep(Args(arms=arms, **{"seeds": 2, "jobs": 1} | options), list(shared))


def sweep_env(step_body, **options):
    """Sweeps a.py on an env whose step runs this code."""
    Path("env.py").write_text(f"import os, signal\ndef step(seed):\n    {step_body}\n")
    sweep_arms("a.py --env-id env:Env-v0", **options)


def count_runs():
    return len(list(Path().glob("runs/*/*/args.json")))


def read_column(name, path=TABLE):
    return [row[name] for row in read_csv(path)]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_shipped_script_that_diverges_is_a_result():
    with pytest.raises(InputError, match="1 of 1 runs failed"):
        sweep_arms("ppo_long_only.py --learning-rate 1e30", shared=SMALL_FLAGS, seeds=1)
    (row,) = read_csv(TABLE)
    assert row["status"] == "failed" and "NaN" in row["cause"]
    assert Path("runs/sweep", row["run"]).is_dir()


def test_the_oldest_saved_script_can_be_swept():
    shutil.copy(ROOT / "tests/data/format-2/discrete/script.py", "ppo_old.py")
    sweep_arms("ppo_old.py", shared=[*SMALL_FLAGS, "--total-timesteps", "1280"], seeds=1)
    assert read_column("status") == ["finished"] and read_column("weights/gamma_0.999_late")[0]


def test_only_what_is_missing_or_edited_is_trained_and_no_row_is_lost():
    sweep_arms("a.py", "b.py")
    first_text = TABLE.read_text()
    replace_text("b.py", "BONUS = 0", "BONUS = 0  # a comment")
    sweep_arms("a.py", "b.py", seeds=1)
    assert count_runs() == 4 and TABLE.read_text() == first_text

    replace_text("b.py", "BONUS = 0", "BONUS = 10")
    sweep_arms("a.py", "b.py")
    scores = {name.partition(", ")[0]: x for name, x in read_scores(TABLE).items()}
    assert scores == {"a.py": [1, 2], "b.py (earlier": [1, 2], "b.py": [11, 12]}
    assert read_column("group", "figures/sweep/summary.csv") == ["a.py", "b.py"]
    assert count_runs() == 6

    shutil.rmtree("runs")
    replace_text("b.py", "BONUS = 10", "BONUS = 0")
    sweep_arms("a.py", "b.py", seeds=1)
    assert count_runs() == 0 and len(read_csv(TABLE)) == 6
    assert TABLE.read_text().startswith(first_text)


def test_a_default_that_follows_the_env_does_not_supersede_other_envs_rows():
    def hash_resolved_setup(options, num_steps):
        arm = parse_arm("arm", f"ppo_long_only.py {options}", 1, [])
        arm.record = {"num_steps": num_steps, "width": 64}
        return hash_setup(arm)

    assert hash_resolved_setup("", 128) == hash_resolved_setup("", 64)
    assert len({hash_resolved_setup(f"--num_steps={x}", x) for x in (64, 128)}) == 2


def test_an_edited_env_module_is_trained_again():
    sweep_env("return 1", seeds=1)
    sweep_env("return 22", seeds=1)
    assert ["earlier" in arm for arm in read_column("arm")] == [True, False]


@pytest.mark.parametrize(
    "statement, status, cause",
    [
        ("1 / 0", "failed", "ZeroDivisionError"),
        pytest.param("signal.raise_signal(signal.SIGSEGV)", "failed", "SIGSEGV", marks=posix_only),
        pytest.param("signal.raise_signal(signal.SIGKILL)", "stopped", "-9", marks=posix_only),
        ("raise OSError(28, 'No space left on device')", "stopped", "No space"),
    ],
)
def test_a_run_that_ends_early_gets_a_row_and_is_retried(statement, status, cause):
    body = f"if seed == 2 and not os.path.exists('fixed'): {statement}"
    with pytest.raises(InputError, match="1 of 3 runs failed"):
        sweep_env(body, seeds=3)
    assert read_column("status") == ["finished", status, "finished"]
    assert cause in read_column("cause")[1]
    expected = [1, 1, 3] if status == "failed" else [1, 3]
    assert [*read_scores(TABLE).values()] == [*read_scores("runs").values()] == [expected]

    Path("fixed").touch()
    sweep_env(body, seeds=3)
    assert read_column("final_return") == ["1", "2", "3"] and read_column("cause") == [""] * 3
    assert summarize_curves(read_results(TABLE))["mean"].iloc[-1] == 2


@pytest.mark.parametrize(
    "new_text, cause",
    [("def step(", "SyntaxError"), ("step = None", "TypeError"), ("step = abs", "changed after")],
)
def test_a_run_on_a_module_that_was_edited_during_the_sweep_is_not_counted(new_text, cause):
    body = (
        f"if 'runs' in str(os.sys.argv[-1]) and seed == 1: open(__file__, 'w').write({new_text!r})"
    )
    with pytest.raises(InputError, match="1 of 2 runs failed"):
        sweep_env(body)
    assert read_column("status") == ["finished", "stopped"] and cause in read_column("cause")[1]
    sweep_env(body)
    assert read_column("status") == ["finished", "finished"]


def test_another_sweep_lends_only_the_requested_seeds():
    sweep_arms("a.py", name="first")
    sweep_arms("a.py", seeds=1)
    assert count_runs() == 2 and len(read_csv(TABLE)) == 1
    shutil.rmtree("results")
    sweep_arms("a.py", name="first", seeds=1)  # a sweep's own directory gives every seed
    assert read_column("seed", "results/first.csv") == ["1", "2"]


def test_a_new_attempt_replaces_the_curves_of_a_failed_one():
    sweep_arms("a.py", seeds=1)
    shutil.rmtree("runs")
    replace_text(TABLE, "finished", "failed")
    replace_text("results/sweep.curves.csv", ",1,1,1,1,1", ",7,7,7,7,7")
    sweep_arms("a.py", seeds=1)
    assert set(read_results(TABLE).curves.value) == {1, 2}


def test_notes_in_a_table_are_kept():
    sweep_arms("a.py", seeds=1)
    header, row = TABLE.read_text().splitlines()
    notes = "0048151623,'- odd,unnamed,again,a,b,"
    TABLE.write_text(f"{header},job,note,,note,curves,score,empty\n{row},{notes}\n")
    sweep_arms("a.py", seeds=1, tags=("losses/entropy",))
    sweep_arms("a.py", seeds=1, shared=["--rate", "5"])
    assert f",{notes}," in TABLE.read_text().splitlines()[1]
    assert list(read_scores(TABLE).values()) == [[1], [5]]


def test_a_concurrent_sweep_loses_no_row_and_no_finished_run(monkeypatch):
    def run_after_another_sweep(commands, jobs):
        monkeypatch.setattr(sweeping, "run_locally", run_locally)
        sweep_arms("b.py", "a.py --env-id env:Env-v0", seeds=1, log_dir=Path("elsewhere"))
        Path("broken").touch()
        return run_locally(commands, jobs)

    monkeypatch.setattr(sweeping, "run_locally", run_after_another_sweep)
    with pytest.raises(InputError, match="1 of 1 runs failed"):
        sweep_env("assert not os.path.exists('broken')", seeds=1)
    assert read_column("status") == ["finished", "finished"]


def test_a_sweep_waits_for_the_lock():
    sweep_arms("a.py", seeds=1)
    other = threading.Thread(target=sweep_arms, args=["a.py"])
    with FileLock("results/.sweep.lock"):
        other.start()
        wait_until(lambda: count_runs() == 2)
        other.join(1)
        assert len(read_csv(TABLE)) == 1
    other.join()
    assert len(read_csv(TABLE)) == 2


def test_the_baseline_names_tags_and_best_run_reach_the_output(capsys):
    sweep_arms("a.py", "b.py")
    sweep_arms("a.py", "b.py", baseline="mine", names={"b.py": "mine"}, tags=("losses/*",))
    (row,) = read_csv("figures/sweep/comparisons.csv")
    assert (row["group"], row["baseline"], count_runs()) == ("a.py", "mine", 4)
    assert read_column("losses/entropy_late") == ["1"] * 4
    best_run = Path("runs/sweep", read_column("run")[-1])
    assert f"best run of mine: {best_run}" in capsys.readouterr().out


def test_a_grid_gives_columns_and_a_figure(monkeypatch):
    replace_text("b.py", "    rate: float", "    rate")
    replace_text("b.py", "    gammas: str", "    gammas")
    sweep_arms("a.py", "b.py", grid=[["rate", "10", "2"], ["gammas", "0.9 0.99", "0.5"]])
    cells = [(row["rate"], row["gammas"]) for row in read_csv(TABLE)[:8:2]]
    assert cells == [("10.0", "0.9 0.99"), ("10.0", "0.5"), ("2.0", "0.9 0.99"), ("2.0", "0.5")]

    results = read_results(TABLE.resolve())
    monkeypatch.undo()
    figure = draw_figures(results)["grid"]
    (ax,) = figure.axes
    assert get_legend_labels(figure) == ["a.py, gammas=0.9 0.99", "a.py, gammas=0.5", "b.py"]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2.0", "10.0"]
    for means, _, (intervals,) in ax.containers:
        assert list(means.get_ydata()) == [3, 15]
        lengths = [np.ptp(segment[:, 1]) for segment in intervals.get_segments()]
        assert lengths == pytest.approx([12.7062 * 2, 12.7062 * 10])  # t at 1 degree of freedom
    assert len(ax.containers) == 2 and list(ax.lines[-1].get_ydata()) == [1.5, 1.5]


def test_a_grid_keeps_its_other_values_until_the_script_is_edited():
    for value in ("1", "2"):
        sweep_arms("a.py", grid=[["rate", value]], seeds=1)
    assert read_column("arm") == ["a.py, rate=1", "a.py, rate=2"]
    replace_text("a.py", "BONUS = 0", "BONUS = 10")
    sweep_arms("a.py", grid=[["rate", "3"]], seeds=1)
    assert ["earlier" in arm for arm in read_column("arm")] == [True, True, False]


def test_a_grid_takes_switches_and_reuses_runs():
    sweep_arms("a.py", name="first", seeds=1)
    sweep_arms("a.py", grid=[["anneal", "true", "false"]], seeds=1)
    assert read_column("anneal") == ["True", "False"] and count_runs() == 2


@pytest.mark.parametrize(
    "arm, options, message",
    [
        ("none.py", {}, "no such 'none.py'"),
        ("b.py --nonsense 1", {}, "nonsense"),
        ("b.py --rate 0", {}, "'b.py --rate 0' cannot run:\ncannot use --rate 0"),
        ("b.py --seed 3", {}, "--seeds"),
        ("b.py --env_id=A", {"shared": ["--env-id", "B"]}, "sets --env-id itself"),
        ("a.py --rate 1", {}, "are the same"),
        ("b.py 'open", {}, "quotation"),
        ("stale.diff", {}, "hunk 1 of stale.diff does not apply"),
        ("b.py", {"grid": [["flor", "1"]]}, "'flor'.*no arm"),
        ("b.py", {"grid": [["rate"]]}, "its values"),
        ("b.py", {"grid": [["rate", "8"], ["rate", "9"]]}, "distinct"),
        ("b.py", {"grid": [["seed", "8"]]}, "--seeds"),
        ("b.py", {"env_ids": ("A",), "shared": ["--env-id", "B"]}, "not both"),
        ("b.py", {"reference": {"A": (0, 1)}}, "--reference"),
        ("b.py", {"out": Path("a.py")}, "cannot write to"),
    ],
)
def test_bad_input_is_rejected_before_any_run(arm, options, message):
    Path("stale.diff").write_text("--- a.py\n+++ ppo_x.py\n@@ -1 +1 @@\n-gone\n+new\n")
    with pytest.raises(InputError, match=message):
        sweep_arms("a.py", arm, **options)
    assert not Path("runs").exists()


def test_the_command_line_takes_two_grids_and_negative_values(capsys):
    argv = "ppo_long_only.py --grid log-std -1 -0.5 --grid gammas 0.9,0.99 --seeds 1 --dry-run --width 8"
    run_sweep(*tyro.cli(Args, args=argv.split(), return_unknown_args=True))
    expected = "python ppo_long_only.py --width 8 --log-std {} --gammas 0.9 0.99 --seed 1"
    assert capsys.readouterr().out.splitlines() == [expected.format(x) for x in (-1, -0.5)]


@pytest.mark.parametrize(
    "platform, path", [("win32", r"experiments\x.diff"), ("linux", "experimentsx.diff")]
)
def test_a_backslash_is_a_path_separator_on_windows(monkeypatch, platform, path):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        argv = split_command(r"""experiments\x.diff --env-kwargs '{"a": 1}' #1""")
    assert argv == [path, "--env-kwargs", '{"a": 1}', "#1"]


def test_a_diff_changes_the_script_beside_it():
    Path("ppo_decoy_head.py").write_text("mine\nold\n")
    diff = "--- ppo_decoy_head.py\n+++ ppo_x.py\n@@ -2 +2 @@\n-old\n+new\n"
    Path("decoy_head.diff").write_text(diff)
    assert parse_arm("", "decoy_head.diff", 1, []).source == "mine\nnew\n"


@pytest.mark.parametrize(
    "source, hunks",
    [
        ("a\nb\na\n", "@@ -3 +3 @@\n-a\n+c\n@@ -3,0 +4 @@\n+d\n"),  # diff -U0
        ("a\nb\na\n", "@@ -2,2 +2,3 @@\n b\n-a\n+c\n+d\n-- \n2.39.5\n\n"),  # git format-patch
        ("a\nb\na", "@@ -2,2 +2,3 @@\n b\n-a\n\\ No newline at end of file\n+c\n+d\n"),
        ("a\nb\na\n", "@@ -9,2 +9,3 @@\n b\n-a\n+c\n+d\n"),  # the lines have moved
    ],
)
def test_diffs_as_tools_write_them(source, hunks):
    Path("ppo_x.py").write_text(source)
    header = "Subject: y\n---\n 1 file changed\n\n--- a/ppo_x.py\n+++ b/ppo_x.py\n"
    Path("y.patch").write_text(header + hunks)
    assert parse_arm("", "y.patch", 1, []).source == "a\nb\nc\nd\n"


def test_an_unfinished_run_is_trained_again():
    sweep_arms("a.py")
    shutil.rmtree("results")
    record_path = next(Path().glob("runs/sweep/*/args.json"))
    replace_text(record_path, '"finished": true', '"finished": false')
    sweep_arms("a.py")
    assert count_runs() == 3


def test_a_table_gives_the_results_of_its_run_directories():
    sweep_arms("a.py", env_ids=("X", "Y"), reference={"X": (0, 10), "Y": (0, 5)})
    assert read_column("iqm", "figures/sweep/aggregate.csv") == ["0.2"]
    from_runs, from_table = (summarize_curves(read_results(path)) for path in ("runs", TABLE))
    assert len(from_runs) == 200
    assert from_runs.drop(columns="group").equals(from_table.drop(columns="group"))


def test_a_table_from_before_runs_had_an_identity_is_kept():
    TABLE.parent.mkdir()
    TABLE.write_text("study,arm,seed,command,final_return\nsweep,old,7,python a.py --seed 7,5.5\n")
    sweep_arms("a.py", seeds=1)
    assert read_column("final_return") == ["5.5", "1"]


@pytest.mark.parametrize(
    "study, shared", [("mixtures", ["--gammas", "0.9", "0.99"]), ("controls", ["--norm-adv"])]
)
def test_a_study_cannot_override_an_arms_own_option(study, shared):
    with pytest.raises(InputError, match=f"sets {shared[0]} itself"):
        reproduce.reproduce_study(reproduce.Args(study=study, dry_run=True), shared)


def test_a_study_trains_only_the_named_arms(monkeypatch):
    monkeypatch.setitem(STUDIES, "sweep", [("A", "a.py", 1), ("B", "b.py", 2)])
    reproduce.reproduce_study(reproduce.Args(study="sweep", arms=("B",), jobs=1), [])
    assert read_column("arm") == ["B", "B"]


def test_a_dry_run_prints_quoted_commands_and_writes_nothing(capsys):
    args = reproduce.Args(study="defaults", dry_run=True, seeds=2)
    reproduce.reproduce_study(args, ["--exp-name", "a; b"])
    commands = capsys.readouterr().out.splitlines()
    assert len(set(commands)) == 8 and sorted(os.listdir()) == ["a.py", "b.py"]
    assert shlex.split(commands[-1])[1:] == [
        "ppo_attention_router.py",
        "--exp-name",
        "a; b",
        "--seed",
        "2",
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.diff")), ids=lambda x: x.stem)
def test_every_experiment_trains_and_is_used(path):
    script = import_script(parse_arm("arm", path.name, 1, []).save_script(Path()))
    directory, _ = script.train(tyro.cli(script.Args, args=SMALL_FLAGS))
    assert json.loads((directory / "args.json").read_text())["finished"]
    assert path.name in str(STUDIES) + (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_authors_settings():
    args = asdict(tyro.cli(ppo_long_only.Args, args=AUTHOR.split()))
    expected = {"total_timesteps": 10**6, "num_envs": 8, "num_steps": 256, "update_epochs": 10}
    expected |= {"num_minibatches": 8, "learning_rate": 2.5e-4, "anneal_lr": True}
    expected |= {"max_grad_norm": 0.5, "gae_lambda": 0.95, "clip_coef": 0.2, "ent_coef": 0.01}
    expected |= {"vf_coef": 0.5, "norm_adv": True, "clip_vloss": True, "norm_obs": False}
    expected |= {"reward_scale": 1, "bootstrap_timeouts": False, "activation": "tanh"}
    expected |= {"layer_norm": False, "critic_gain": 1, "width": 64}
    assert None not in args.values()  # so none depends on the action type
    assert {key: args[key] for key in expected} == expected


@posix_only
def test_sigterm_stops_a_sweeps_runs():
    body = "open(f'{seed}.pid', 'w').write(str(os.getpid())); seed > 1 and signal.pause()"
    Path("env.py").write_text(f"import os, signal\ndef step(seed):\n    {body}\n")
    command = [sys.executable, ROOT / "scripts/sweep.py", "a.py --env-id env:E", "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: Path("2.pid").exists() and Path("2.pid").read_text())
        process.terminate()
        assert process.wait(60) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("2.pid").read_text()), 0)
    assert count_runs() == 2


@posix_only
def test_parallel_runs_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    commands = [Command(["sh", "-c", "echo $OMP_NUM_THREADS >&2; exit 3"], {})] * 4
    assert sorted(run_locally(commands, None)) == [(index, 3, "2\n") for index in range(4)]


@pytest.fixture
def read_slurm_argv(tmp_path, monkeypatch):
    """Installs a mock scancel, and a mock sbatch that runs only the first 3 tasks of an array."""
    programs = {
        "sbatch": 'echo "42;far"; for job; do :; done\n'
        'for i in 0 1 2; do SLURM_ARRAY_TASK_ID=$i sh "$job" > "${job%/*}/$i.log" 2>&1; done',
        "scancel": "",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> "$0.args"\n{text}\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda name: (tmp_path / f"{name}.args").read_text().split()


@posix_only
def test_slurm_reports_each_task_with_no_accounting(tmp_path, read_slurm_argv):
    scripts = ["true", 'echo "$0"; exit 1', "kill -SEGV $$", "true"]
    commands = [Command(["sh", "-c", script, "a; $(b)"], {}) for script in scripts]
    exits = sorted(run_on_slurm(commands, 2, tmp_path / "a b", ["--gres=gpu:1", "--quiet"]))
    assert [result.status for result in exits] == [0, 1, -signal.SIGSEGV, None]
    assert exits[1].log == "a; $(b)\n" and "42_3" in exits[3].log
    argv = read_slurm_argv("sbatch")
    assert {"--wait", "--no-requeue", "--array=0-3%2", "--gres=gpu:1"} < set(argv)
    assert "--quiet" not in argv


@posix_only
@pytest.mark.parametrize(
    "option, has_default", [("--mem-bind=local", True), ("--mem-per-cpu=1G", False)]
)
def test_a_sweep_on_slurm_gets_its_device_and_memory(read_slurm_argv, option, has_default):
    sweep_arms("a.py --device cuda", slurm=True, slurm_options=option)
    assert read_column("status") == ["finished"] * 2
    assert ("--mem=2G" in read_slurm_argv("sbatch")) == has_default


@posix_only
def test_slurm_arrays_are_split_and_cancelled_on_their_cluster(tmp_path, read_slurm_argv):
    commands = [Command(["true"], {})] * 1002
    exits = sorted(run_on_slurm(commands, None, tmp_path, []))
    assert [index for index, status, _ in exits if status == 0] == [0, 1, 2, 1000, 1001]
    arrays = [arg for arg in read_slurm_argv("sbatch") if arg.startswith("--array")]
    assert arrays == ["--array=0-999", "--array=0-1"] and len(exits) == 1002
    interrupted = run_on_slurm(commands, None, tmp_path, [])
    next(interrupted)
    interrupted.close()
    assert read_slurm_argv("scancel") == ["--clusters=far", "42"]


@pytest.mark.slurm
def test_a_sweep_runs_as_a_slurm_job_array():
    sweep_arms("ppo_long_only.py", shared=SMALL_FLAGS, slurm=True, slurm_options="--mem=1G")
    assert len(read_csv(TABLE)) == len(list(Path().glob("runs/sweep/slurm/*/*.status"))) == 2
