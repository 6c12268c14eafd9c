"""Finds a training script, builds one from a diff, and imports one."""

import sys
import types
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path

from routing_analysis.console import InputError

from .diffs import Diff, apply_diff, read_diff

HOME = Path(__file__).resolve().parent.parent  # holds the four scripts, also when installed
SEARCH_PATH = (Path(), HOME, HOME / "experiments")
MAX_DIFF_DEPTH = 20


def find_file(name: str) -> Path | None:
    return next(filter(Path.is_file, (directory / name for directory in SEARCH_PATH)), None)


def find_diff_source(diff: Diff) -> Path:
    """Returns the nearest script of the diff's source name, or else the diff that produces it."""
    names = diff.source_name, diff.source_name.removeprefix("ppo_").removesuffix(".py") + ".diff"
    nearby = [diff.path.with_name(name) for name in names] + [diff.path.parent.parent / names[0]]
    for path in filter(None, [*nearby, *map(find_file, names)]):
        if path.is_file() and not path.samefile(diff.path):
            return path
    raise InputError(f"{diff.path} changes {diff.source_name}, which was not found")


def read_script(path: Path, depth: int = 0) -> tuple[str, str]:
    """Returns the file name and the text of a script, or of the script that a diff produces."""
    if path.suffix == ".py":
        return path.name, path.read_text(encoding="utf-8-sig")
    if depth > MAX_DIFF_DEPTH:
        raise InputError(f"{path} is in a cycle of diffs")
    diff = read_diff(path)
    _, source = read_script(find_diff_source(diff), depth + 1)
    return diff.target_name, apply_diff(diff, source)


def import_script(path: Path) -> types.ModuleType:
    """Executes this file, regardless of cached bytecode and of modules with the same name."""
    name = f"script_at_{abs(hash(path.resolve()))}"
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses and tyro look it up there
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
