"""Copy one training script's shared code to the other three, and refresh the experiments' diffs.

python scripts/sync_variants.py ppo_target_decoupled.py
"""

import difflib
import re
from pathlib import Path

import tyro

from routing_analysis.console import InputError, report_errors
from routing_analysis.files import write_files
from routing_tools.diffs import apply_diff, read_diff
from routing_tools.sources import find_diff_source, read_script

SCRIPTS = (
    "ppo_long_only.py",
    "ppo_target_decoupled.py",
    "ppo_error_router.py",
    "ppo_attention_router.py",
)
LAYOUT = re.compile(
    r'(.*?)(""".*?""")(.*?^# ---- Variant block[^\n]*\n)(.*?)(^# ---- End of the variant.*)',
    re.S | re.M,
)


def split_script(path: Path) -> tuple[str, ...]:
    """Returns five parts: shared, the docstring, shared, the variant block, shared."""
    if not (match := LAYOUT.fullmatch(path.read_text(encoding="utf-8"))):
        raise InputError(f"{path} lacks its docstring or a fence of its variant block")
    return match.groups()


def merge_scripts(source: Path, target: Path) -> str:
    """Returns the source's shared code with the target's docstring and variant block."""
    shared = split_script(source)
    own = split_script(target)
    return shared[0] + own[1] + shared[2] + own[3] + shared[4]


def regenerate_diff(path: Path) -> str:
    """Returns the diff with current line numbers and context, below its description."""
    diff = read_diff(path)
    _, source = read_script(find_diff_source(diff))
    lines = source.splitlines(keepends=True), apply_diff(diff, source).splitlines(keepends=True)
    hunks = difflib.unified_diff(*lines, diff.source_name, diff.target_name)
    return str(diff.hunks.patch_info or "") + "".join(hunks)


def update_file(path: Path, text: str) -> None:
    if text != path.read_text(encoding="utf-8"):
        write_files({path: text.encode()})
        print(f"updated {path}")


def sync_variants(file: Path, /) -> None:
    """Copy FILE's shared code to the shipped scripts beside it, and refresh experiments/*.diff.

    Args:
        file: the script that you edited
    """
    paths = [file.with_name(name) for name in SCRIPTS]
    outdated = [path for path in paths if split_script(path)[::2] != split_script(file)[::2]]
    if len(outdated) == 1 or len({split_script(path)[::2] for path in outdated}) > 1:
        names = ", ".join(path.name for path in outdated)
        problem = f"the other scripts differ, so one of {names} may have edits of its own"
        raise InputError(f"{problem}; move all edits into {file.name}, and restore the others")
    for path in outdated:
        update_file(path, merge_scripts(file, path))
    for path in sorted(file.parent.glob("experiments/*.diff")):
        update_file(path, regenerate_diff(path))


def main() -> None:
    with report_errors():
        tyro.cli(sync_variants)
