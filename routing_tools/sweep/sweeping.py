"""Trains the runs that a set of arms still lacks, and updates their table and figures."""

import json
import re
import shutil
import signal
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from routing_analysis.console import InputError
from routing_analysis.files import check_writable, write_files
from routing_analysis.groups import group_runs
from routing_analysis.identity import compute_identity
from routing_analysis.report import ReportOptions, write_report
from routing_analysis.run_directories import (
    find_run_directories,
    read_code_digest,
    read_record,
    shorten_path,
)
from routing_analysis.run_frames import (
    STATUS_RANKS,
    build_row,
    read_table_runs,
    summarize_diagnostics,
)
from routing_analysis.runs import DIAGNOSTICS, Run, format_env, load_runs, match_tags
from routing_analysis.summaries import check_references, select_comparable

from .arms import MAX_RUNS, Arm, split_command
from .launch import Exit, build_command, run_locally, run_on_slurm
from .probes import probe_arms
from .table import Key, select_arm_rows, update_table

# The exit statuses of a crash. Any other signal comes from outside the run.
CRASH_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")
CRASHES: dict[int | None, str] = {-x: x.name for x in signal.Signals if x.name in CRASH_SIGNALS}
CRASHES[0xC0000005] = "access violation"  # on Windows


@dataclass
class Options(ReportOptions):
    jobs: int | None = None  # runs at a time; by default, one per core
    log_dir: Path = Path("runs")  # new runs go in LOG_DIR/NAME, and any under LOG_DIR is reused
    out: Path = Path(".")  # writes OUT/results/NAME.csv and OUT/figures/NAME/
    dry_run: bool = False  # print the commands and stop
    slurm: bool = False  # submit the runs as a Slurm job array, and wait for it
    slurm_partition: str | None = None  # by default, the cluster's own default
    slurm_minutes: int = 30  # time limit of each run
    slurm_options: str = ""  # more for sbatch, as in --slurm-options="--mem=8G --gres=gpu:1"


def describe_exit(result: Exit) -> str:
    if result.status in CRASHES:
        return f"crashed with {CRASHES[result.status]}"
    last_line = result.log.strip().rpartition("\n")[2].removeprefix("error: ")
    return last_line if result.status is None else f"exit status {result.status}. {last_line}"


def record_failure(directory: Path, result: Exit) -> None:
    """Writes the `failure` that a crashed run could not write. An OSError is not a failure."""
    record = read_record(directory)
    cause = describe_exit(result)
    has_failed = result.status in CRASHES or (result.status == 1 and "[Errno" not in cause)
    if has_failed and not record["finished"] and not record.get("failure"):
        text = json.dumps(record | {"failure": cause}, indent=2)
        write_files({directory / "args.json": text.encode()})


class Sweep:
    def __init__(self, name: str, arms: list[Arm], options: Options) -> None:
        self.name = name
        self.arms = arms
        self.options = options
        self.table_path = options.out / "results" / f"{name}.csv"
        self.figure_directory = options.out / "figures" / name
        self.log_directory = options.log_dir / name
        self.directories: dict[Path, Key] = {}  # the run directories under --log-dir
        self.complete_rows: set[Key] = set()  # finished, with a curve for each of --tags
        self.finished: set[Key] = set()
        self.new_rows: dict[Key, dict] = {}

    def check_options(self) -> None:
        options = self.options
        if not re.fullmatch(r"\w[\w-]*", self.name):
            raise InputError(f"--name must be letters, digits, - and _, not {self.name!r}")
        seeds = [arm.seeds for arm in self.arms]
        if min(*seeds, options.slurm_minutes, 1 if options.jobs is None else options.jobs) < 1:
            raise InputError("--seeds, --jobs and --slurm-minutes must be 1 or more")
        if sum(seeds) > MAX_RUNS:
            raise InputError(f"the sweep has {sum(seeds)} runs, over {MAX_RUNS}")
        if options.baseline not in (None, *(names := [arm.name for arm in self.arms])):
            raise InputError(f"--baseline must be among {list(dict.fromkeys(names))}")
        if options.slurm and not options.dry_run and not shutil.which("sbatch"):
            raise InputError("--slurm needs Slurm's sbatch")

    def read_table(self) -> None:
        if self.table_path.exists():
            for row in read_table_runs(self.table_path).query("status == 'finished'").itertuples():
                self.finished.add((row.identity, row.seed))
                if row.curves and all(match_tags(row.curves, [tag]) for tag in self.options.tags):
                    self.complete_rows.add((row.identity, row.seed))

    def index_directories(self) -> dict[Path, Key]:
        """Adds the run directories that are new since the last call, and returns them."""
        new = {}
        for directory in find_run_directories(filter(Path.exists, [self.options.log_dir])):
            with suppress(OSError, ValueError, TypeError):  # not a run of ours
                if directory not in self.directories:
                    record = read_record(directory)
                    identity = compute_identity(record, read_code_digest(directory, record))
                    new[directory] = identity, record["seed"]
        self.directories |= new
        return new

    def add_row(self, key: Key, row: dict) -> None:
        if STATUS_RANKS[row["status"]] >= STATUS_RANKS[self.new_rows.get(key, row)["status"]]:
            self.new_rows[key] = row
        if row["status"] == "finished":
            self.finished.add(key)

    def read_runs(self, directories: dict[Path, Key]) -> None:
        """Reads every seed in this sweep's directory, and only the requested seeds elsewhere."""
        seeds = {arm.identity: range(1, arm.seeds + 1) for arm in self.arms}
        own_directory = self.log_directory.resolve()
        unread = [
            directory
            for directory, (identity, seed) in directories.items()
            if identity in seeds and (identity, seed) not in self.complete_rows
            if seed in seeds[identity] or own_directory in directory.parents
            if any(map(read_record(directory).get, ["finished", "failure"]))
        ]
        for run in load_runs(*unread, tags=DIAGNOSTICS + self.options.tags):
            if run.finished or run.failure:
                self.add_row(directories[run.folder], build_row(run) | summarize_diagnostics(run))

    def launch_runs(self, jobs: list[tuple[Arm, int]]) -> Generator[Exit]:
        options = self.options
        commands = [build_command(arm, seed, self.log_directory) for arm, seed in jobs]
        if not options.slurm:
            return run_locally(commands, options.jobs)
        sbatch_options = [f"--job-name={self.name}", f"--time={options.slurm_minutes}"]
        if options.slurm_partition:
            sbatch_options.append(f"--partition={options.slurm_partition}")
        sbatch_options += split_command(options.slurm_options)
        return run_on_slurm(commands, options.jobs, self.log_directory / "slurm", sbatch_options)

    def train_runs(self, jobs: list[tuple[Arm, int]]) -> None:
        """A run counts only if it leaves a directory with its arm's identity."""
        exits = {}
        with closing(self.launch_runs(jobs)) as results:
            for result in tqdm(results, total=len(jobs), unit="run", disable=None):
                arm, seed = jobs[result.command_index]
                exits[arm.identity, seed] = result
                command = arm.format_command(seed)
                failure = f"failed: {command}: {describe_exit(result)}"
                tqdm.write(f"finished: {command}" if result.status == 0 else failure)
        directories = self.index_directories()
        for directory, key in directories.items():
            if key in exits:
                record_failure(directory, exits[key])
        self.read_runs(directories)
        for arm, seed in jobs:
            if (key := (arm.identity, seed)) not in self.new_rows:
                cause = describe_exit(exits[key])
                if exits[key].status == 0:
                    cause = "its code or settings changed after the sweep began, or with the seed"
                print(f"not counted: {arm.format_command(seed)}: {cause}")
                run = Run(Path(), arm.record | {"seed": seed, "failure": None})
                self.add_row(key, build_row(run) | {"identity": arm.identity, "cause": cause})

    def write_figures(self) -> None:
        results = group_runs(select_arm_rows(read_table_runs(self.table_path), self.arms))
        options = self.options
        if options.baseline not in select_comparable(results.runs).group.values:
            options = replace(options, baseline=None)
        write_report(results, options, self.figure_directory)
        directories = {directory.name: directory for directory in self.directories}
        finished = results.runs[~results.runs.failed].dropna(subset="score")
        for run in finished.loc[finished.groupby("label", sort=False).score.idxmax()].itertuples():
            if run.run in directories:
                print(f"best run of {run.label}: {shorten_path(directories[run.run])}")

    def run(self, arm_names: tuple[str, ...] = ()) -> None:
        """Trains only the arms in `arm_names`, if there are any."""
        self.check_options()
        arms = [arm for arm in self.arms if not arm_names or arm.name in arm_names]
        # Ordered by seed, so that every arm starts early and an interrupted sweep is balanced.
        jobs = [(arm, seed) for arm in arms for seed in range(1, arm.seeds + 1)]
        jobs.sort(key=lambda job: job[1])
        if self.options.dry_run:
            print(*(arm.format_command(seed) for arm, seed in jobs), sep="\n")
            return
        check_writable(self.table_path.parent)
        check_writable(self.figure_directory)
        self.read_table()
        probe_arms(self.arms, self.options.jobs, on_cpu=self.options.slurm)
        check_references(self.options.reference, sorted({format_env(x.record) for x in self.arms}))
        self.read_runs(self.index_directories())
        missing = [(arm, seed) for arm, seed in jobs if (arm.identity, seed) not in self.finished]
        print(f"{self.name}: {len(jobs) - len(missing)} of {len(jobs)} runs are already finished")
        if missing:
            self.train_runs(missing)
        self.table_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.table_path.with_name(f".{self.name}.lock")):  # sweeps can run at once
            update_table(self.table_path, self.new_rows, self.name, self.arms)
            print(f"wrote {self.table_path}")
            self.write_figures()
        if count := sum((arm.identity, seed) not in self.finished for arm, seed in missing):
            raise InputError(f"{count} of {len(jobs)} runs failed; the same command retries them")
