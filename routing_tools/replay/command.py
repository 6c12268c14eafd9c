"""Evaluate saved agents on the same seeded episodes, or watch or record them side by side.

python scripts/replay.py runs/sweep --csv results/evaluation.csv
"""

import gc
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import pandas as pd
import torch
import tyro
from tqdm import tqdm

from routing_analysis.console import InputError, print_frame, report_errors, warn
from routing_analysis.files import check_writable
from routing_analysis.groups import group_runs, select_runs
from routing_analysis.run_directories import (
    expand_paths,
    find_run_directories,
    read_code_digest,
    read_record,
)
from routing_analysis.run_frames import build_run_frame, read_table, write_score_table
from routing_analysis.runs import Run
from routing_analysis.summaries import summarize_groups

from . import video
from .episodes import Episode, evaluate_policy, run_episode
from .loading import load_run_policy


@dataclass
class Args:
    runs: tyro.conf.Positional[tuple[Path, ...]]  # directories to search for runs, at any depth
    episodes: int = 50  # per run and policy
    policies: tuple[Literal["greedy", "sampled"], ...] = ("greedy", "sampled")  # to evaluate
    seed: int = 0  # episode i is seeded with this + i, for every run
    max_steps: int = 10_000  # cut an episode here, if the env has not ended it
    csv: Path | None = None  # write each run's mean return to this table, for plot_results.py
    gif: Path | None = None  # record each run's first episode in this file
    watch: bool = False  # show the episodes side by side in a window, instead of evaluating
    trust: tuple[str, ...] = ()  # env modules outside the working directory that a run may import
    any_env: bool = False  # replay even if the env has changed since training


def check_args(args: Args) -> None:
    if args.episodes < 1 or args.max_steps < 1 or args.seed < 0:
        raise InputError("--episodes and --max-steps must be at least 1, and --seed at least 0")
    if not 0 < len(args.policies) == len(set(args.policies)):
        raise InputError("--policies must be greedy, sampled or both")
    if args.watch and (args.csv or args.gif):
        raise InputError("--watch cannot be combined with --csv or --gif")
    for path, suffix in ((args.csv, "csv"), (args.gif, "gif")):
        if path and path.suffix.lower() != f".{suffix}":
            raise InputError(f"--{suffix} must end in .{suffix}, not {path}")
        if path:
            check_writable(path.parent)
    if (
        args.csv
        and args.csv.exists()
        and not read_table(args.csv).command.str.match("replay ").all()
    ):
        raise InputError(f"--csv would overwrite {args.csv}, which replay did not write")
    if args.watch:
        video.check_display()


def read_runs(patterns: tuple[Path, ...]) -> pd.DataFrame:
    """Returns a row per run, grouped as in plot_results.py. It reads no event files."""
    directories = find_run_directories(expand_paths(patterns))
    runs = []
    for directory in sorted(directories, key=lambda path: path.name.rpartition("__")[2]):  # by time
        try:
            record = read_record(directory)
            has_script = (directory / "script.py").exists()  # docs/agents omits it
            digest = read_code_digest(directory, record) if has_script else None
            runs.append(Run(directory, record, digest, finished=record["finished"]))
        except KeyError:
            warn(f"skipped {directory}: it has no args.json")
        except (OSError, ValueError, TypeError) as error:
            warn(f"skipped {directory}: {error}")
    if not runs:
        raise InputError(f"no readable runs in {', '.join(map(str, patterns))}")
    return select_runs(build_run_frame(runs))


def load_policies(runs: pd.DataFrame, args: Args) -> pd.DataFrame:
    """Adds `loaded` and `title`. A run that did not finish may lack usable weights."""
    policies = {}
    for run in runs.itertuples():
        try:
            policies[run.Index] = load_run_policy(run.directory, args.trust, args.any_env)
        except InputError as error:
            if run.status == "finished" or len(runs) == 1:
                raise
            warn(str(error))
    if not policies:
        raise InputError("none of the runs has usable weights")
    envs = " on " + runs.env if runs.env.nunique() > 1 else ""
    statuses = (", " + runs.status).where(runs.status != "finished", "")
    titles = runs.arm + envs + ", seed " + runs.seed.astype(str) + statuses
    return runs.assign(loaded=pd.Series(policies), title=titles)


def evaluate_runs(runs: pd.DataFrame, args: Args) -> pd.DataFrame:
    """Returns a row per run and policy, in which `final_return` is the evaluation's mean."""
    seeds = range(args.seed, args.seed + args.episodes)
    options = f"--episodes {args.episodes} --seed {args.seed} --max-steps {args.max_steps}"
    rows = []
    for run, policy in tqdm(
        list(product(runs.to_dict("records"), args.policies)), disable=None, leave=False
    ):
        row = run | {"policy": policy, "arm": f"{run['arm']}, {policy}"}
        row["command"] = f"replay --policies {policy} {options}"
        if pd.notna(run["loaded"]):
            row |= evaluate_policy(run["loaded"], seeds, policy == "greedy", args.max_steps)
            row["final_return"] = row["return"]
        rows.append(row)
    return pd.DataFrame(rows)


def print_evaluation(rows: pd.DataFrame) -> None:
    """Wraps the names, so that both tables fit in 120 columns."""
    names = rows.title.map(lambda title: textwrap.fill(title, 60))
    print_frame(rows.assign(run=names)[["run", "policy", "return", "std", "timeout_share", "cut"]])
    if rows.duplicated(["env", "arm"]).any():
        summary = summarize_groups(group_runs(rows).runs)
        summary["group"] = summary.group.map(lambda label: textwrap.fill(label, 50))
        print_frame(summary[["group", "seeds", "failed", "mean", "ci_low", "ci_high", "worst"]])


def draw_clips(
    runs: pd.DataFrame, args: Args, seed: int, max_steps: int, width: int
) -> list[Iterator[video.Tile]]:
    def format_caption(episode: Episode) -> str:
        return f"{args.policies[0]}, return {episode.episode_return:.4g}  {episode.outcome}"

    greedy = args.policies[0] == "greedy"
    clips = []
    for run in runs.itertuples():
        steps = run_episode(run.loaded, seed, greedy, max_steps, render_mode="rgb_array")
        clips.append(video.draw_tiles(steps, run.title, format_caption, width))
    return clips


def watch_runs(runs: pd.DataFrame, args: Args) -> None:
    """Shows each episode on pages of at most MAX_RUNS runs."""
    width = video.TILE_WIDTH * (2 if len(runs) <= 2 else 1)
    seeds = range(args.seed, args.seed + args.episodes)
    for seed, offset in product(seeds, range(0, len(runs), video.MAX_RUNS)):
        page = runs.iloc[offset : offset + video.MAX_RUNS]
        if not video.show_clips(draw_clips(page, args, seed, args.max_steps, width)):
            return


def replay_runs(args: Args) -> pd.DataFrame | None:
    check_args(args)
    torch.set_num_threads(1)
    runs = read_runs(args.runs)
    if args.gif and len(runs) > video.MAX_RUNS:
        raise InputError(f"--gif takes at most {video.MAX_RUNS} runs, not {len(runs)}")
    runs = load_policies(runs, args)
    loaded_runs = runs.dropna(subset="loaded")
    if args.watch or args.gif:
        for loaded in loaded_runs.loaded:
            video.check_renderable(loaded)
    if args.watch:
        watch_runs(loaded_runs, args)
        return None
    rows = evaluate_runs(runs, args)
    print_evaluation(rows)
    if args.csv:
        write_score_table(args.csv, rows)
        print(f"wrote {args.csv}")
    if args.gif:
        max_steps = min(args.max_steps, video.MAX_STEPS)
        clips = draw_clips(loaded_runs, args, args.seed, max_steps, video.TILE_WIDTH)
        video.write_gif(args.gif, clips)
    return rows


def main() -> None:
    gc.freeze()
    with report_errors():
        replay_runs(tyro.cli(Args, description=__doc__))
