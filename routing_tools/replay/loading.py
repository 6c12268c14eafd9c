"""Rebuilds a run's policy and env with a script that passes the checks."""

import ast
import sys
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from routing_analysis.console import InputError, warn
from routing_analysis.identity import Record, hash_text, normalize_ast
from routing_analysis.run_directories import read_record

from ..sources import import_script
from .checks import EnvMismatchError, check_probe, verify_env
from .policies import LoadedPolicy
from .trust import SHIPPED_SCRIPT, check_env_module, list_candidate_scripts

UNEDITED_MAKE_ENV = {"37065af0f247", "52bc0e3caf19", "09d16fb0a65b"}  # formats 2, 3 and 4


@cache
def import_version(path: Path, source: bytes) -> Any:
    return import_script(path)


def get_script(path: Path) -> Any:
    """Imports each version of the file once."""
    return import_version(path.resolve(), path.read_bytes())


def format_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def hash_make_env(path: Path) -> str | None:
    """Returns None if make_env is unedited, or if there is no script, as in format 1."""
    body = ast.parse(path.read_bytes()).body if path.exists() else []
    functions = [node for node in body if getattr(node, "name", "") == "make_env"]
    digest = hash_text(repr(normalize_ast(functions)))
    return digest if functions and digest not in UNEDITED_MAKE_ENV else None


def build_policy(script: Any, record: Record, checkpoint: dict[str, Any]) -> LoadedPolicy:
    """Loads every weight but the critic's, which does not affect actions."""
    weights = {key: x for key, x in checkpoint["agent"].items() if not key.startswith("critic")}
    options = vars(script.Args()) | {"env_kwargs": {}}
    if "actor.0.weight" in weights:  # formats 1 and 2 have no option for it
        options["width"] = len(weights["actor.0.weight"])
    args = SimpleNamespace(**options | record)
    shipped = get_script(SHIPPED_SCRIPT)
    adapter = getattr(script, "VectorAdapter", shipped.VectorAdapter)
    env_script = shipped if record.get("envpool") else script  # envpool takes no wrappers

    def make_env(**env_options: Any) -> gym.Env:
        return adapter(env_script.make_env(args, **env_options))

    env: Any = make_env()
    env.close()
    (obs_size,) = env.observation_space.shape
    inputs = checkpoint["probe"]["obs"] if "probe" in checkpoint else weights["actor.0.weight"]
    if inputs.shape[1] != obs_size:
        simulator = "envpool's env" if record.get("envpool") else "the env"
        raise InputError(f"{simulator} observed {inputs.shape[1]} values, and now {obs_size}")
    agent = script.Agent(args, obs_size, env.action_space)
    shapes = {key: x.shape for key, x in agent.state_dict().items() if not key.startswith("critic")}
    layers = [type(layer).__name__ for layer in agent.actor]
    if shapes != {key: x.shape for key, x in weights.items()} or layers != checkpoint["layers"]:
        raise InputError("the network's layers differ from those in the checkpoint")
    agent.load_state_dict(weights, strict=False, assign=True)
    dtype = torch.float64 if "tape" in checkpoint else torch.float32
    loaded = LoadedPolicy(record, agent.eval(), make_env, env.flatten, dtype)
    if "probe" in checkpoint:
        check_probe(loaded, checkpoint["probe"])
    return loaded


def list_changed_modules(script: Any, loaded: LoadedPolicy) -> list[str]:
    with loaded.make_env() as env:
        entry_point = getattr(env.unwrapped.spec, "entry_point", None)
    hash_user_code = getattr(script, "hash_user_code", get_script(SHIPPED_SCRIPT).hash_user_code)
    digests = hash_user_code(loaded.record["env_id"], entry_point)
    digests.pop("__main__", None)  # a random token
    recorded = loaded.record.get("own_code", {})
    return [name for name, digest in digests.items() if recorded.get(name, digest) != digest]


def check_env(path: Path, directory: Path, loaded: LoadedPolicy, trajectory: dict) -> None:
    """Raises EnvMismatchError if the env has changed, and warns if that cannot be determined."""
    if loaded.record.get("envpool"):
        warn(f"{directory} was trained on envpool's env, and is replayed on Gymnasium's")
        return
    changed = list_changed_modules(get_script(path), loaded)
    trained_make_env = hash_make_env(directory / "script.py")
    if hash_make_env(path) != trained_make_env:
        changed.append("make_env")
    has_trajectory = len(trajectory.get("actions", ())) > 0
    if not (has_trajectory and verify_env(loaded, trajectory)):
        if "make_env" in changed:
            raise EnvMismatchError("make_env has changed since training")
        if has_trajectory or trained_make_env or ":" in loaded.record["env_id"]:
            reason = "is not exactly repeatable" if has_trajectory else "was not recorded"
            warn(f"{directory}: its env {reason}, so it could not be verified")
    if changed:
        warn(f"{directory}: {' and '.join(changed)} changed since training")


def load_run_policy(directory: Path, trust: Collection[str], any_env: bool) -> LoadedPolicy:
    """Tries each script that may have trained the run. `trust` names env modules to import."""
    if not Path("agent.pt").exists() and "." not in sys.path:  # never import from a run directory
        sys.path.append(".")
    try:
        record = read_record(directory)
        checkpoint = torch.load(directory / "agent.pt", weights_only=True)
        if not all(weight.isfinite().all() for weight in checkpoint["agent"].values()):
            raise InputError("its weights are NaN")
        check_env_module(record["env_id"], trust)
        if record.get("envpool") and record["env_id"] not in gym.registry:
            raise InputError(f"only envpool has {record['env_id']}, and replay uses Gymnasium")
    except Exception as error:  # a damaged file may raise anything
        raise InputError(f"cannot load {directory}: {format_error(error)}") from error

    load_errors = []
    for path in list_candidate_scripts(record["variant"]):
        try:
            loaded = build_policy(get_script(path), record, checkpoint)
            if not any_env:
                check_env(path, directory, loaded, checkpoint.get("tape", {}))
            return loaded
        except Exception as error:  # and so may the user's script or env
            hint = f"run this beside the {record['variant']}.py and the modules that trained it"
            if isinstance(error, EnvMismatchError):
                hint += ", or add --any-env"
            load_errors.append(
                f"cannot load {directory} with {path}: {format_error(error)}; {hint}"
            )
    raise InputError(load_errors[0])


def load_policy(
    folder: str | Path,
    greedy: bool = True,
    seed: int | None = None,
    trust: Collection[str] = (),
    any_env: bool = False,
) -> Callable[[Any], Any]:
    """Returns a run's policy, as a function from an observation of its env to an action.

    With `greedy=False` it samples, from a generator seeded with `seed`. It raises ValueError if
    one of replay's checks fails. `trust` and `any_env` are replay's options.
    """
    loaded = load_run_policy(Path(folder), [trust] if isinstance(trust, str) else trust, any_env)
    rng = None if greedy else np.random.default_rng(seed)
    return lambda obs: loaded.select_action(loaded.flatten(obs), rng)
