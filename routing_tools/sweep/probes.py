"""Learns each arm's identity: starts its script, and kills it once it has written args.json."""

import argparse
import tempfile
from contextlib import closing
from itertools import compress
from pathlib import Path

from tqdm import tqdm

from routing_analysis.console import InputError
from routing_analysis.identity import Record, compute_identity, hash_code
from routing_analysis.run_directories import read_record

from .arms import Arm
from .launch import Exit, build_command, run_locally


def find_device(arm: Arm) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--device", nargs="?")
    return parser.parse_known_args(arm.options)[0].device


def read_probe_record(arm: Arm, record_paths: list[Path], result: Exit) -> Record:
    if not record_paths:
        cause = result.log.strip().removeprefix("error: ") or f"exit status {result.status}"
        raise InputError(f"the arm {arm.name!r} cannot run:\n{cause}")
    record = read_record(record_paths[0].parent)
    if record.get("format", 1) == 1:
        raise InputError(f"{arm.file_name} is of format 1; paste its block into a current script")
    return record


def probe_arms(arms: list[Arm], jobs: int | None, on_cpu: bool) -> None:
    """Sets each arm's `record` and `identity`. Raises InputError for a bad option or env.

    `on_cpu` is for a cluster's login node, which may lack the --device that the runs will use.
    """
    devices = [find_device(arm) if on_cpu else None for arm in arms]
    with tempfile.TemporaryDirectory() as scratch:

        def find_records(index: int) -> list[Path]:
            return list(Path(scratch, str(index)).glob("*/args.json"))

        commands = [build_command(arm, 1, Path(scratch, str(i))) for i, arm in enumerate(arms)]
        for command in compress(commands, devices):
            command.argv.append("--device=cpu")
        with closing(run_locally(commands, jobs, should_kill=find_records)) as exits:
            for result in tqdm(exits, "checking", total=len(arms), leave=False, disable=None):
                index = result.command_index
                arms[index].record = read_probe_record(arms[index], find_records(index), result)
    seen: dict[str, Arm] = {}
    for arm, device in zip(arms, devices, strict=True):
        if device:
            arm.record["device"] = device
        arm.identity = compute_identity(arm.record, hash_code(arm.source.encode()))
        if (other := seen.setdefault(arm.identity, arm)) is not arm:
            raise InputError(f"the arms {other.name!r} and {arm.name!r} are the same")
