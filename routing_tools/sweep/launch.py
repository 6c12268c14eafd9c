"""Runs commands on this machine's cores or through Slurm, and yields an Exit as each one ends."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import NamedTuple

from routing_analysis.console import InputError

from .arms import Arm

MAX_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize allows no more


class Command(NamedTuple):
    argv: list[str]
    variables: dict[str, str]


class Exit(NamedTuple):
    command_index: int
    status: int | None  # negative for a signal; None if Slurm ended the job
    log: str  # stderr


def build_command(arm: Arm, seed: int, log_directory: Path) -> Command:
    script = arm.save_script(log_directory / "scripts")
    argv = [sys.executable, str(script), *arm.options]
    argv += [f"--seed={seed}", f"--log-dir={log_directory}"]
    import_path = filter(None, [os.getenv("PYTHONPATH"), str(arm.import_directory)])
    return Command(argv, {"PYTHONPATH": os.pathsep.join(import_path)})


def run_locally(
    commands: list[Command], jobs: int | None, should_kill: Callable[[int], object] | None = None
) -> Generator[Exit]:
    """`should_kill` is polled with the index of each running command."""
    core_count = os.process_cpu_count() or 1
    jobs = min(jobs or core_count, len(commands))
    threads = {"OMP_NUM_THREADS": str(max(1, core_count // jobs))}
    pending = list(enumerate(commands))
    running: dict[int, subprocess.Popen] = {}
    with tempfile.TemporaryDirectory() as log_directory:
        try:
            while pending or running:
                while pending and len(running) < jobs:
                    index, (argv, variables) = pending.pop(0)
                    env = threads | os.environ | variables
                    with Path(log_directory, str(index)).open("wb") as log:
                        process = subprocess.Popen(
                            argv, stdout=subprocess.DEVNULL, stderr=log, env=env
                        )
                    running[index] = process
                time.sleep(0.02)
                for index, process in list(running.items()):
                    if should_kill and should_kill(index):
                        process.kill()
                    if process.poll() is not None:
                        text = Path(log_directory, str(index)).read_text("utf-8", "replace")
                        yield Exit(index, running.pop(index).returncode, text)
        finally:
            for process in running.values():
                process.terminate()
            for process in running.values():
                process.wait()


def write_job_script(commands: dict[int, Command], directory: Path) -> Path:
    """Task i runs the i-th command, and writes its exit status to i.status."""
    lines = ["#!/bin/sh", 'export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"']
    lines.append('case "$SLURM_ARRAY_TASK_ID" in')
    for task, (argv, variables) in enumerate(commands.values()):
        assignments = [f"{name}={value}" for name, value in variables.items()]
        lines.append(f"{task}) {shlex.join(['env', *assignments, *argv])} ;;")
    lines += ["esac", f'echo $? > {shlex.quote(str(directory))}/"$SLURM_ARRAY_TASK_ID".status', ""]
    (directory / "job.sh").write_text("\n".join(lines), encoding="utf-8")
    return directory / "job.sh"


def run_job_array(
    commands: dict[int, Command], jobs: int | None, directory: Path, options: list[str]
) -> Generator[Exit]:
    """`sbatch --wait` returns when the whole array has ended, with or without accounting."""
    array = f"--array=0-{len(commands) - 1}" + (f"%{jobs}" if jobs else "")
    output = f"--output={str(directory).replace('%', '%%')}/%a.log"
    argv = ["sbatch", "--wait", "--parsable", "--no-requeue", array, output, *options]
    argv.append(str(write_job_script(commands, directory)))
    sbatch = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert sbatch.stdout
    job, _, cluster = sbatch.stdout.readline().strip().partition(";")
    if not job.isdecimal():
        sbatch.terminate()
        raise InputError(f"sbatch rejected the runs: {' '.join(sbatch.communicate()[1].split())}")
    pending = dict(enumerate(commands))  # task -> command index
    try:
        while pending:
            time.sleep(0.5)
            has_ended = sbatch.poll() is not None
            for path in directory.glob("*.status"):
                if int(path.stem) in pending and (text := path.read_text()):
                    status = 128 - int(text) if 128 < int(text) < 160 else int(text)  # a signal
                    log = path.with_suffix(".log").read_text("utf-8", "replace")
                    yield Exit(pending.pop(int(path.stem)), status, log)
            while has_ended and pending:
                task, index = pending.popitem()
                yield Exit(index, None, f"Slurm ended job {job}_{task}; see {directory}/{task}.log")
    finally:
        if pending:
            subprocess.run(["scancel", *([f"--clusters={cluster}"] if cluster else []), job])
        sbatch.terminate()
        sbatch.communicate()


def run_on_slurm(
    commands: list[Command], jobs: int | None, directory: Path, options: list[str]
) -> Generator[Exit]:
    options = [option for option in options if option not in ("--quiet", "-Q")]  # hides the job id
    if not any(re.match(r"--mem(-per-[cg]pu)?(=|$)", option) for option in options):
        options.insert(0, "--mem=2G")
    directory.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(commands), MAX_ARRAY_SIZE):
        batch = dict(enumerate(commands[start : start + MAX_ARRAY_SIZE], start))
        array_directory = Path(tempfile.mkdtemp(dir=directory)).resolve()
        yield from run_job_array(batch, jobs, array_directory, options)
