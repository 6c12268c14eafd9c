"""Reads a run directory into a Run, and defines `finished` and the run's measures."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tqdm import tqdm

from .console import InputError, warn
from .curves import RETURN, bin_points
from .events import EventFile, read_events
from .identity import Record, compute_identity
from .run_directories import (
    EVENTS_PREFIX,
    expand_paths,
    find_run_directories,
    read_code_digest,
    read_record,
)

DIAGNOSTICS = ("diagnostics/*", "weights/*", "advantage_std/*")
CLEANRL_TRACKING = r"track|capture_video|save_model|upload_model|hf_entity|wandb_.*"


@dataclass
class Run:
    folder: Path
    record: Record  # args.json, or its equivalent for another library's run
    code_digest: str | None = None
    series: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # tag -> [points, 2]
    last_step: int = 0
    start_time: float = 0.0
    finished: bool = False
    score: float = np.nan  # mean return of the episodes that end in the last 10% of steps
    mean_return: float = np.nan  # mean height of the learning curve
    steps_to_threshold: float = np.nan  # inf if it is never reached; NaN if the env has none

    def __post_init__(self) -> None:
        self.seed: int | None = self.record["seed"]
        self.env = format_env(self.record)
        self.identity = compute_identity(self.record, self.code_digest)
        self.failure = str(self.record.get("failure") or "")  # empty for an interrupted run
        self.threshold = get_threshold(self.record)


def format_env(record: Record) -> str:
    """Includes env_kwargs, because scores under different options are not comparable."""
    options = record.get("env_kwargs")
    return record["env_id"] + (f" {json.dumps(options, sort_keys=True)}" if options else "")


def get_threshold(record: Record) -> float:
    threshold = record.get("reward_threshold")
    if "reward_threshold" not in record or (record.get("envpool") and "own_code" not in record):
        import gymnasium  # slow, and needed only if the record lacks Gymnasium's threshold

        env_id = record["env_id"].replace("LunarLander-v2", "LunarLander-v3")  # the same rewards
        threshold = getattr(gymnasium.registry.get(env_id), "reward_threshold", threshold)
    return np.nan if threshold is None else float(threshold)


def compute_late_mean(steps: np.ndarray, returns: np.ndarray, last_step: int) -> float:
    late_returns = returns[steps > 0.9 * last_step]
    return float(late_returns.mean()) if len(late_returns) else np.nan


def find_threshold_time(times: np.ndarray, returns: np.ndarray, threshold: float) -> float:
    """Returns the first time at which the mean of 100 consecutive returns is >= threshold, or inf."""
    sums = np.concatenate([[0], np.cumsum(returns - threshold)])
    return float(np.where(sums[100:] >= sums[:-100], times[99:], np.inf).min(initial=np.inf))


def match_tags(tags: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [tag for tag in tags if tag in patterns or any(fnmatchcase(tag, x) for x in patterns)]


def read_event_files(directory: Path, return_tag: str) -> list[EventFile]:
    """Skips an aborted attempt: a file that overlaps one of more than twice its length."""
    files = {path: read_events(path) for path in sorted(directory.glob(EVENTS_PREFIX + "*"))}
    longest = max(files.values(), key=lambda file: file.last_step, default=None)
    for path, file in list(files.items()):
        if longest and return_tag in longest.scalars:
            first_step = longest.scalars[return_tag][0, 0]
            if first_step <= file.last_step < longest.last_step / 2:
                warn(f"skipped {path}: a longer event file covers the same steps")
                del files[path]
        if path in files and not file.intact:
            warn(f"{path} is empty, truncated or damaged, so its run is not finished")
    return list(files.values())


def join_series(files: list[EventFile], tags: list[str]) -> dict[str, np.ndarray]:
    """Returns each tag's finite points. A run may continue in a new file, but not repeat steps."""
    series = {}
    for tag in tags:
        parts = [file.scalars[tag][:, :2] for file in files if tag in file.scalars]
        parts.sort(key=lambda part: part[0, 0])
        if any(b[0, 0] < a[-1, 0] or b[0, 0] == a[0, 0] for a, b in pairwise(parts)):
            raise InputError("two event files cover the same steps; put each in its own directory")
        points = np.concatenate(parts)
        series[tag] = points[np.isfinite(points[:, 1])]
    return {tag: points for tag, points in series.items() if len(points)}


def parse_cleanrl_settings(files: list[EventFile]) -> Record:
    """CleanRL logs its settings as a Markdown table."""
    table = "\n".join(file.texts.get("hyperparameters/text_summary", "") for file in files)
    rows = re.findall(r"^\|(?!param\|)(\w+)\|(.*)\|$", table, re.M)
    return {key: value for key, value in rows if not re.fullmatch(CLEANRL_TRACKING, key)}


def is_finished(record: Record, last_step: int) -> bool:
    planned_steps = int(float(record.get("total_timesteps", 0)))
    if "finished" not in record:  # other libraries may log only when an episode ends
        return last_step >= 0.9 * planned_steps
    rollout_size = record.get("num_envs", 1) * record.get("num_steps", 1)
    return record["finished"] and last_step > planned_steps - rollout_size


def measure_run(run: Run, return_tag: str) -> None:
    steps, returns = run.series[RETURN].T
    run.score = compute_late_mean(steps, returns, run.last_step)
    if return_tag == RETURN and "final_score" in run.record:  # the script saw unended episodes too
        final_score = run.record["final_score"]
        run.score = np.nan if final_score is None else float(final_score)
    elif return_tag != RETURN and np.isnan(run.score):  # evaluations can be infrequent
        run.score = float(returns[-1])
    run.mean_return = float(np.nanmean(bin_points(run.series[RETURN], run.last_step)))
    if not np.isnan(run.threshold):
        run.steps_to_threshold = find_threshold_time(steps, returns, run.threshold)


def read_run(directory: Path, tag_patterns: Sequence[str], return_tag: str) -> Run:
    record = read_record(directory)
    files = read_event_files(directory, return_tag)
    if "finished" not in record:
        record = parse_cleanrl_settings(files) | record
    run = Run(directory, record, read_code_digest(directory, record))
    logged_tags = sorted({tag for file in files for tag in file.scalars})
    run.series = join_series(files, match_tags(logged_tags, [return_tag, *tag_patterns]))
    returns = run.series.pop(return_tag, None)
    run.series.pop(RETURN, None)
    if returns is not None:
        run.series[RETURN] = returns
    elif not run.failure:  # a failure is a result, even with nothing logged
        hint = f"no {return_tag}; set --return-tag to one of {', '.join(logged_tags)}"
        if not run.series:
            raise InputError(f"it has {hint}" if logged_tags else "it has logged no scalars")
        warn(f"{directory} has {hint}")
    run.last_step = max((file.last_step for file in files), default=0)
    run.start_time = min((file.start_time for file in files), default=0.0)
    run.finished = is_finished(record, run.last_step) and all(file.intact for file in files)
    if run.finished and returns is not None:
        measure_run(run, return_tag)
    return run


def load_runs(
    *folders: str | Path, tags: Sequence[str] = ("*",), return_tag: str = RETURN
) -> list[Run]:
    """Returns every run under `folders`, oldest first, and warns of any that it cannot read.

    `run.series[tag]` is an array of [points, 2]: step, value. `tags` may hold patterns with `*`.
    """
    runs = []
    directories = find_run_directories(expand_paths(folders))
    for directory in tqdm(directories, "reading", disable=None, leave=False):
        try:
            runs.append(read_run(directory, tags, return_tag))
        except (OSError, ValueError, TypeError, DecodeError) as error:
            warn(f"skipped {directory}: {error}")
    max_steps = defaultdict[str, int](int)
    for run in runs:
        max_steps[run.identity] = max(max_steps[run.identity], run.last_step)
    for run in runs:  # another library's run may not record its planned length
        if run.last_step < 0.9 * max_steps[run.identity]:
            run.finished = False
            run.score = run.mean_return = run.steps_to_threshold = np.nan
    return sorted(runs, key=lambda run: run.start_time)
