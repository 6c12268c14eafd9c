"""Time our scripts beside four other PPO libraries and the bare env, one core each. Linux only.

pip install ".[benchmark]" && python scripts/benchmark.py
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from queue import Queue
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tyro
from tqdm import tqdm

from routing_analysis.console import InputError, print_frame, report_errors
from routing_analysis.csv_files import encode_csv
from routing_analysis.curves import RETURN
from routing_analysis.events import read_events
from routing_analysis.files import write_files
from routing_analysis.runs import compute_late_mean, find_threshold_time
from routing_tools.sweep.arms import parse_arm

from .studies import AUTHOR, FOUR

FIRST_SEED = 201  # apart from the studies' seeds and from those used in tuning
LANDER = "LunarLander-v3"
# Gymnasium's reward thresholds. PPO rarely reaches Hopper's, so its goal is RL Zoo's PPO score.
GOALS = {"HalfCheetah-v5": 4800, "Hopper-v5": 2410, LANDER: 200, "LunarLanderContinuous-v3": 200}
GOALS["CartPole-v1"] = 475
PEER_MODULES = {"SBX": "sbx", "Stable-Baselines3": "stable_baselines3"}
PEER_MODULES |= {"rl_games": "rl_games", "RLtools": "rltools"}


@dataclass
class Args:
    steps: int = 1_000_000  # per run; the rows that measure speed alone take a part of this
    seeds: int | None = None  # runs per row, in place of each row's own 1 or 3
    timeout: float = 600  # seconds, after which another library's run ends early
    only: tuple[str, ...] = ()  # run just the rows whose env or name contains one of these
    jobs: int = 2  # runs at a time, each pinned to a core of its own
    out: Path = Path("results/benchmark.csv")  # one row per run


class Plan(NamedTuple):
    env: str
    name: str
    command: list[str]
    step_fraction: float  # of --steps
    seeds: int


def build_plans(scratch: Path, timeout: float) -> list[Plan]:
    """The longest runs come first, and each row behind a ratio gets three seeds."""
    arms = [parse_arm(name, file, 1, []) for name, file in FOUR.items()]
    ours = {arm.name: [str(arm.save_script(scratch))] for arm in arms}
    decoupled = ours.pop("target decoupled")
    peer = [str(Path(__file__).with_name("peers.py")), "--timeout", str(timeout)]
    plans = []
    for env in GOALS:
        step_fraction = 0.3 if env == "CartPole-v1" else 1
        for name, module in PEER_MODULES.items():
            if module != "rltools" or env not in (LANDER, "CartPole-v1"):  # continuous actions only
                plans.append(Plan(env, name, [*peer, module], step_fraction, 3))
        plans.append(Plan(env, "target decoupled", decoupled, step_fraction, 3))
        plans.append(Plan(env, "environment alone", [*peer, "env"], 0.05, 3))
    for name, command in {
        "target decoupled": [*decoupled, *AUTHOR.split()],
        "SBX": [*peer, "sbx", "--author"],
        "Stable-Baselines3": [*peer, "stable_baselines3", "--author"],
    }.items():
        plans.append(Plan(LANDER, f"{name}, author's settings", command, 0.2, 3))
    return [
        *plans,
        Plan(LANDER, "target decoupled, short", decoupled, 0.2, 1),
        Plan(LANDER, "target decoupled, ten times as long", decoupled, 2, 1),
        Plan("CartPole-v1", "target decoupled, ten times as long", decoupled, 3, 1),
        Plan(LANDER, "target decoupled, envpool", [*decoupled, "--envpool"], 0.2, 1),
        *(Plan(LANDER, name, script, 0.2, 1) for name, script in ours.items()),
    ]


def measure_run(plan: Plan, steps: int, seed: int, core: int) -> dict[str, Any]:
    """Runs one process. In its row, `times` and `returns` have a value per episode."""
    with tempfile.TemporaryDirectory() as directory:
        options = [
            "--env-id",
            plan.env,
            "--total-timesteps",
            str(round(plan.step_fraction * steps)),
        ]
        options += ["--seed", str(seed), "--log-dir", directory]
        # GNU time reports the child's own peak memory, where os.wait4 would count this process's too.
        pinned = ["taskset", "-c", str(core), "time", "-f", "%M", sys.executable]
        launched = time.time()
        result = subprocess.run([*pinned, *plan.command, *options], capture_output=True, text=True)
        if result.returncode:
            raise InputError(f"{' '.join(plan.command)} failed:\n{result.stderr}")
        events = read_events(next(Path(directory).rglob("events.*")))
    ends, returns, times = events.scalars.get(RETURN, np.empty((0, 3))).T
    end_time = max(points[-1, 2] for points in events.scalars.values())
    return {
        "env": plan.env,
        "row": plan.name,
        "seed": seed,
        "steps": events.last_step,
        "steps_per_s": events.last_step / (end_time - events.start_time),
        "start_up_s": events.start_time - launched,  # the event file opens as training starts
        "total_s": end_time - launched,
        "score": compute_late_mean(ends, returns, events.last_step),
        "peak_mb": int(result.stderr.split()[-1]) / 1024,
        "times": times - launched,
        "returns": returns,
    }


def tabulate_results(results: list[dict[str, Any]]) -> pd.DataFrame:
    """Replaces each run's episodes with its time to the env's goal."""
    table = pd.DataFrame(results).sort_values(["env", "row", "seed"])
    table["goal"] = table.env.map(GOALS)
    table["to_goal_s"] = [
        find_threshold_time(x.times, x.returns, x.goal) for x in table.itertuples()
    ]
    return table.drop(columns=["times", "returns"])


def run_benchmark(args: Args, scratch: Path) -> None:
    plans = build_plans(scratch, args.timeout)
    chosen = [x for x in plans if any(part in x.env + x.name for part in args.only or [""])]
    available = sorted(os.sched_getaffinity(0))
    if not chosen or (args.seeds or 1) < 1 or not 1 <= args.jobs <= len(available):
        problem = "--only must match a row, --seeds be 1 or more"
        raise InputError(f"{problem}, and --jobs 1 to {len(available)}")
    names = {arg.removeprefix("--") for plan in chosen for arg in plan.command}
    for module in names & {*PEER_MODULES.values(), "envpool"}:
        if not importlib.util.find_spec(module):
            raise InputError(f'{module} is missing: pip install ".[benchmark]"')
    cores = Queue[int]()
    for core in available[: args.jobs]:
        cores.put(core)
    results = []

    def run_job(job: tuple[Plan, int]) -> None:
        core = cores.get()
        try:
            results.append(measure_run(job[0], args.steps, job[1], core))
        finally:
            cores.put(core)

    jobs = [(plan, FIRST_SEED + i) for plan in chosen for i in range(args.seeds or plan.seeds)]
    jobs.sort(key=lambda job: job[1])  # interleaved, so that a drift in speed hits all rows alike
    pool = ThreadPoolExecutor(args.jobs)
    try:
        ended = as_completed([pool.submit(run_job, job) for job in jobs])
        for future in tqdm(ended, total=len(jobs), unit="run", disable=None):
            future.result()
            table = tabulate_results(results[:])
            write_files({args.out: encode_csv(table)})
    finally:
        pool.shutdown(cancel_futures=True)
    print_frame(table)
    print(f"wrote {args.out}")


def main() -> None:
    with report_errors(), tempfile.TemporaryDirectory() as directory:
        run_benchmark(tyro.cli(Args, description=__doc__), Path(directory))
