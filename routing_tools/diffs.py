"""Experiments stored as a unified diff against a script, or against the result of another diff."""

from pathlib import Path
from typing import NamedTuple

from unidiff import PatchedFile, PatchSet, UnidiffParseError

from routing_analysis.console import InputError


class Diff(NamedTuple):
    path: Path
    source_name: str
    target_name: str
    hunks: PatchedFile


def read_diff(path: Path) -> Diff:
    try:
        (hunks,) = PatchSet(path.read_text(encoding="utf-8-sig"))
    except (UnidiffParseError, ValueError) as error:
        raise InputError(f"{path} is not a UTF-8 unified diff of one script: {error}") from None
    source_name = Path(hunks.source_file).name
    target_name = Path(hunks.target_file).name
    if target_name == source_name:  # as git writes it
        target_name = f"ppo_{path.stem.removeprefix('ppo_')}.py"
    return Diff(path, source_name, target_name, hunks)


def apply_diff(diff: Diff, source: str) -> str:
    """Acts as `patch` with no fuzz. A hunk that has moved must match at exactly one line."""
    lines = source.removesuffix("\n").split("\n")
    offset = 0
    for number, hunk in enumerate(diff.hunks, 1):
        old = [line.value.removesuffix("\n") for line in hunk.source_lines()]
        new = [line.value.removesuffix("\n") for line in hunk.target_lines()]
        start = hunk.source_start - 1 if old else hunk.source_start
        matches = [i for i in range(len(lines) + 1) if lines[i : i + len(old)] == old]
        if start + offset not in matches and len(matches) != 1:
            raise InputError(f"hunk {number} of {diff.path} does not apply to {diff.source_name}")
        index = start + offset if start + offset in matches else matches[0]
        lines[index : index + len(old)] = new
        offset = index - start + len(new) - len(old)
    return "\n".join(lines) + "\n"
