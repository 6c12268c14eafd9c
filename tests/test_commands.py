"""The training scripts as users run them: a file alone in a directory, in a new process."""

import shutil
import signal
import subprocess
import sys

import pytest
from conftest import ROOT, SMALL_FLAGS, SavedRun, run_python


def test_a_script_runs_alone_in_an_empty_directory(tmp_path):
    script = shutil.copy(ROOT / "ppo_error_router.py", tmp_path)
    options = ["--seed", 3, "--temperature", "inf", "--log-dir", "δοκιμή", *SMALL_FLAGS]
    result = run_python(script, *options, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    assert result.returncode == 0 and "Warning" not in result.stderr
    (directory,) = tmp_path.glob("δοκιμή/CartPole-v1__ppo_error_router__3__*")
    assert SavedRun(directory).record["finished"]
    assert "Infinity" not in (directory / "args.json").read_text()  # which is not JSON
    assert directory.name in result.stdout and "final score" in result.stdout


def test_bad_input_is_one_line_and_no_directory(tmp_path):
    result = run_python(ROOT / "ppo_long_only.py", "--env-kwargs", "{wind}", cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.startswith("error: --env-kwargs")
    assert len(result.stderr.splitlines()) == 1 and not list(tmp_path.iterdir())


SIGNALLING_ENV = """
import signal
import gymnasium as gym
from toy_envs import SignEnv

class SignallingEnv(SignEnv):
    total_steps = 0

    def step(self, action):
        self.total_steps += 1
        if self.total_steps == {step}:
            signal.raise_signal(signal.{name})
        return super().step(action)

gym.register("Signalling-v0", SignallingEnv)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("name, step, iterations", [("SIGINT", 10, 0), ("SIGKILL", 60, 2)])
def test_a_killed_run_keeps_its_logs_and_its_last_weights(tmp_path, name, step, iterations):
    (tmp_path / "signalling.py").write_text(SIGNALLING_ENV.format(name=name, step=step))
    options = [*SMALL_FLAGS, "--env-id", "signalling:Signalling-v0"]
    result = run_python(ROOT / "ppo_long_only.py", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (-getattr(signal, name), "")
    run = SavedRun(next(tmp_path.glob("runs/*")))
    assert (run.record["finished"], run.record["failure"]) == (False, None)
    assert len(run.scalars["charts/episodic_return"]) == 4 * ((step - 1) // 4)
    assert len(run.scalars.get("losses/entropy", [])) == iterations
    assert run.saved["agent"]["actor.4.bias"].any() == (iterations > 0)


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX limit")
def test_a_full_disk_is_one_line_and_leaves_no_truncated_checkpoint(tmp_path):
    import resource

    def limit_file_size():  # enough for every file but the checkpoint
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))

    command = [
        sys.executable,
        "-B",
        ROOT / "ppo_long_only.py",
        *SMALL_FLAGS,
        "--env-id",
        "FrozenLake8x8-v1",
    ]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
    (run_directory,) = tmp_path.glob("runs/*")
    assert (
        not list(run_directory.glob("agent.pt"))
        and '"finished": false' in (run_directory / "args.json").read_text()
    )
