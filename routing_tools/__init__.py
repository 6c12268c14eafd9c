"""Tools that start runs or load networks."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Imports load_policy on first use, so that a sweep does not wait for torch to load."""
    if name != "load_policy":
        raise AttributeError(name)
    from .replay.loading import load_policy

    return load_policy
