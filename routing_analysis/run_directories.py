"""Finds run directories, and reads their records."""

import glob
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from .console import InputError, warn
from .identity import Record, hash_code

EVENTS_PREFIX = "events.out.tfevents."
NEWEST_FORMAT = 4
REQUIRED_KEYS = {"env_id": str, "variant": str, "seed": int, "finished": bool}


def expand_paths(patterns: Iterable[str | Path]) -> list[Path]:
    """Expands `*`, which Windows' shells leave to the program."""
    paths = []
    for pattern in map(Path, patterns):
        matches = [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern))))
        if not matches:
            raise InputError(f"no such file or directory: {pattern}")
        paths += matches
    return paths


def shorten_path(path: Path) -> str:
    """Returns a resolved path relative to the working directory, if it is inside it."""
    return str(path).removeprefix(f"{Path.cwd().resolve()}{os.sep}")


def find_run_directories(roots: Iterable[Path]) -> list[Path]:
    """Searches at any depth and through symbolic links. Returns resolved paths, sorted."""
    visited = set()
    found = []
    for root in roots:
        walk = os.walk(root, followlinks=True, onerror=lambda error: warn(f"skipped: {error}"))
        for name, subdirectories, files in walk:
            directory = Path(name).resolve()
            if directory in visited:
                subdirectories.clear()
                continue
            visited.add(directory)
            has_events = any(file.startswith(EVENTS_PREFIX) for file in files)
            if has_events or "agent.pt" in files or {"args.json", "script.py"} <= set(files):
                found.append(directory)
            for file in files:
                if not (directory / file).exists():
                    warn(f"skipped {directory / file}: broken symbolic link")
    return sorted(found)


def infer_record(directory: Path) -> Record:
    """Takes the env, the algorithm and the seed of another library's run from its path."""
    if match := re.fullmatch(r"(.+?)__(.+)__(\d+)__.+", directory.name):  # CleanRL
        return {"env_id": match[1], "variant": match[2], "seed": int(match[3])}
    seed = None
    if re.fullmatch(r"\d+/\d{6}-\d{6}", "/".join(directory.parts[-2:])):  # Tianshou: ppo/SEED/TIME
        seed = int(directory.parent.name)
        directory = directory.parent.parent
    variant = re.sub(r"_\d+$", "", directory.name)  # Stable-Baselines3: PPO_1
    parent = shorten_path(directory.parent)
    if match := re.fullmatch(r"(.*seed[_=-]?)(\d+)(.*)", parent, re.I):  # seed_0/PPO_1
        parent = f"{match[1]}*{match[3]}"
        seed = int(match[2])
    env_ids = ["unknown env", *re.findall(r"[\w-]+-v\d+", parent)]  # RL Zoo: ENV/PPO_1
    parent = parent.replace(env_ids[-1], "*")
    return {"env_id": env_ids[-1], "variant": variant, "seed": seed, "in": parent}


def read_record(directory: Path) -> Record:
    """Returns args.json or, for another library's run, a record with no `finished` key."""
    if not (directory / "args.json").exists():
        return infer_record(directory.resolve())
    record = json.loads((directory / "args.json").read_bytes())
    for key, expected_type in REQUIRED_KEYS.items():
        if not isinstance(record, dict) or not isinstance(record.get(key), expected_type):
            raise InputError(f"args.json has no {key!r} of type {expected_type.__name__}")
    if record.get("format", 1) > NEWEST_FORMAT:
        raise InputError(f"format {record['format']} needs a newer release")
    return record


def read_code_digest(directory: Path, record: Record) -> str | None:
    """Returns the digest of the run's script.py, or None for format 1, which has no such file."""
    if record.get("format", 1) == 1:
        return None
    return hash_code((directory / "script.py").read_bytes())
