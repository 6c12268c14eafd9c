"""An arm of a sweep is a script and its options. A grid expands one arm into many."""

import math
import re
import shlex
import sys
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from routing_analysis.console import InputError
from routing_analysis.files import write_files
from routing_analysis.identity import Record, hash_text

from ..sources import find_file, read_script

ENV_OPTIONS = ("env_id", "env_kwargs", "env_spec")  # an arm keeps its name on every env
MAX_RUNS = 10_000


@dataclass
class Arm:
    name: str
    file_name: str
    source: str  # read once, so that an edit during a sweep does not affect its later runs
    import_directory: Path  # of the user's file, which may import modules beside it
    options: list[str]
    seeds: int
    base_name: str = ""  # in a grid, the name without the grid's options
    grid: tuple[str, ...] = ()  # the names of those options
    record: Record = field(default_factory=dict)  # its runs' args.json, set by probe_arms
    identity: str = ""  # set by probe_arms

    def format_command(self, seed: int) -> str:
        return shlex.join(["python", self.file_name, *self.options, "--seed", str(seed)])

    def save_script(self, directory: Path) -> Path:
        path = directory / hash_text(self.source) / self.file_name
        if not path.exists() or path.read_bytes() != self.source.encode():
            write_files({path: self.source.encode()})
        return path

    def has_option(self, option: str, type_pattern: str = "") -> bool:
        return bool(re.search(rf"^    {re.escape(option)}: *{type_pattern}", self.source, re.M))

    def takes_default_from_env(self, option: str) -> bool:
        is_set = f"--{option.replace('_', '-')}" in get_flags(self.options)
        return not is_set and self.has_option(option, r".*= by_action_type\(")


def get_flags(argv: list[str]) -> set[str]:
    flags = [arg.partition("=")[0].replace("_", "-") for arg in argv if arg.startswith("--")]
    return {re.sub("^--no-", "--", flag) for flag in flags}


def add_options(arm: Arm, options: list[str]) -> Arm:
    if conflicts := get_flags(arm.options) & get_flags(options):
        raise InputError(f"the arm {arm.name!r} sets {min(conflicts)} itself, so the sweep cannot")
    if reserved := get_flags(options) & {"--seed", "--log-dir"}:
        raise InputError(f"no arm can set {min(reserved)}; give the sweep --seeds or --log-dir")
    return replace(arm, options=arm.options + options)


def split_command(command: str) -> list[str]:
    """Splits as a POSIX shell does, except that on Windows a backslash is not an escape."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "" if sys.platform == "win32" else "\\"
    try:
        return list(lexer)
    except ValueError as error:
        raise InputError(f"cannot parse {command!r}: {error}") from None


def parse_arm(name: str, command: str, seeds: int, shared_options: list[str]) -> Arm:
    file, *options = split_command(command) or [""]
    if (path := find_file(file)) is None or path.suffix not in (".py", ".diff", ".patch"):
        raise InputError(f"an arm starts with a .py or .diff file, and there is no such {file!r}")
    arm = Arm(name, *read_script(path), path.parent.resolve(), [], seeds)
    return add_options(add_options(arm, options), shared_options)


def format_option(arm: Arm, option: str, value: str) -> list[str]:
    flag = option.replace("_", "-")
    if value.lower() in ("true", "false"):
        if not arm.has_option(option, "bool *="):  # any other bool option takes a value
            return [f"--{flag}", value.capitalize()]
        return [f"--{flag}" if value.lower() == "true" else f"--no-{flag}"]
    if re.fullmatch(r"[-+.\deE, ]+", value):  # numbers, such as a set of discounts
        return [f"--{flag}", *value.replace(",", " ").split()]
    return [f"--{flag}", value]


def expand_grid(base: Arm, grid: dict[str, list[str]]) -> list[Arm]:
    """Returns an arm for each combination of values of the options that its script has.

    Each value replaces `{option}` in the name, or else is appended to the name.
    """
    grid = {option: values for option, values in grid.items() if base.has_option(option)}
    if math.prod(map(len, grid.values())) > MAX_RUNS:
        raise InputError(f"the grid has over {MAX_RUNS} runs")
    named_options = tuple(option for option in grid if option not in ENV_OPTIONS)
    arms = []
    for values in product(*grid.values()):
        arm = replace(base, base_name=base.name if named_options else "", grid=named_options)
        for option, value in zip(grid, values, strict=True):
            arm = add_options(arm, format_option(arm, option, value))
            if f"{{{option}}}" in arm.name:
                arm.name = arm.name.replace(f"{{{option}}}", value)
            elif option in named_options:
                arm.name += f", {option}={value}"
        arms.append(arm)
    return arms
