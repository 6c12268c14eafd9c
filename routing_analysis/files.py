"""Atomic file writes."""

import os
import tempfile
from pathlib import Path

from .console import InputError


def check_writable(directory: Path) -> None:
    """Raises InputError if files cannot be created in `directory`. It creates nothing."""
    directory = directory.absolute()
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None


def write_files(contents: dict[Path, bytes]) -> None:
    """Replaces no file until all are written, so a full disk leaves the old ones unchanged."""
    temporaries = {path: path.with_name(f"{path.name}.{os.getpid()}.partial") for path in contents}
    try:
        for path, temporary in temporaries.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(contents[path])
        for path, temporary in temporaries.items():
            temporary.replace(path)
    finally:
        for temporary in filter(Path.exists, temporaries.values()):
            temporary.unlink()
