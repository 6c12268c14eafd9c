"""Decides which code replay may import. Run directories are shared, so none of theirs is."""

import importlib.util
from collections.abc import Collection
from pathlib import Path

from routing_analysis.console import InputError
from routing_tools.sources import HOME

SHIPPED_SCRIPT = HOME / "ppo_target_decoupled.py"


def is_user_file(path: Path) -> bool:
    """Whether it is a file under the working directory, and outside every run directory."""
    path = path.resolve()
    is_in_run = any(
        (parent / "agent.pt").exists() and (parent / "args.json").exists()
        for parent in path.parents
    )
    return path.is_file() and Path.cwd().resolve() in path.parents and not is_in_run


def list_candidate_scripts(variant: str) -> list[Path]:
    """Returns the user's script of that name, then ours, then the default script."""
    name = f"{variant}.py"
    local = Path(name)
    paths = [path for path in HOME.glob("ppo_*.py") if path.name == name]
    if local.name == name and is_user_file(local) and b"class Agent" in local.read_bytes():
        paths.insert(0, local)
    return [*paths, SHIPPED_SCRIPT]


def check_env_module(env_id: str, trusted: Collection[str]) -> None:
    """Gymnasium imports the module in an id of the form module:Env-v0."""
    module, colon, _ = env_id.rpartition(":")
    if not colon or module in trusted:
        return
    parts = module.split(".")
    spec = importlib.util.find_spec(parts[0]) if all(map(str.isidentifier, parts)) else None
    top_level_files = [Path(f"{parts[0]}.py").resolve(), Path(parts[0], "__init__.py").resolve()]
    is_local = spec and spec.origin and Path(spec.origin).resolve() in top_level_files
    if not is_local or not any(
        map(is_user_file, [Path(*parts).with_suffix(".py"), Path(*parts, "__init__.py")])
    ):
        raise InputError(
            f"its env needs the module {module!r}, which is not in the working directory; "
            f"run this beside it or, to import it from elsewhere, add --trust {module}"
        )
