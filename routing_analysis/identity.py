"""A run's identity: a digest of its settings and code, which all seeds of an experiment share."""

import ast
import hashlib
import json
from functools import lru_cache
from typing import Any

Record = dict[str, Any]  # the contents of args.json

# Metadata, and options that cannot change what a run learns.
NOT_SETTINGS = {"seed", "log_dir", "finished", "format", "versions", "reward_threshold"}
NOT_SETTINGS |= {"own_code", "final_score", "failure"}
IGNORED_DEFAULTS: dict[Any, Any] = {"seed": 1, "log_dir": "runs"}
MODULE_PREFIX = "code of "


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def hash_identity(text: str) -> str:
    """The leading letter keeps a spreadsheet from reading the digest as a number."""
    return "f" + hash_text(text)[1:]


def get_settings(record: Record) -> Record:
    """Returns the options, and the digest of each user module under MODULE_PREFIX + its name."""
    options = {key: value for key, value in record.items() if key not in NOT_SETTINGS}
    modules = dict(record.get("own_code", {}))
    return options | {MODULE_PREFIX + name: digest for name, digest in modules.items()}


def normalize_ast(node: Any) -> Any:
    """Drops docstrings, and the empty fields that vary with the Python version.

    Stored identities depend on this output, so it must not change.
    """
    if isinstance(node, list):
        return [
            normalize_ast(item)
            for item in node
            if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    if isinstance(node, ast.ClassDef) and node.name.endswith("Args"):
        for line in node.body:
            name = getattr(getattr(line, "target", None), "id", None)
            if isinstance(line, ast.AnnAssign) and name in IGNORED_DEFAULTS:
                line.value = ast.Constant(IGNORED_DEFAULTS[name])
    if isinstance(node, ast.AST):
        fields = [x for x in ast.iter_fields(node) if x[1] is not None and x != ("is_lazy", 0)]
        children = {name: normalize_ast(child) for name, child in fields}
        return type(node).__name__, {name: child for name, child in children.items() if child != []}
    return repr(node)


@lru_cache(256)
def hash_code(source: bytes) -> str:
    """Parses the code, and never runs it."""
    try:
        return hash_text(repr(normalize_ast(ast.parse(source).body)))
    except SyntaxError, ValueError, RecursionError:
        return hash_text(repr(source))


def compute_identity(record: Record, code_digest: str | None) -> str:
    def parse_float(text: str) -> float | int:  # so that 1.0 and 1 are the same setting
        return int(float(text)) if float(text).is_integer() else float(text)

    settings = json.loads(json.dumps(get_settings(record)), parse_float=parse_float)
    text = json.dumps([settings, code_digest], sort_keys=True)
    return hash_identity(text) if "own_code" in record else hash_text(text)  # before format 3
