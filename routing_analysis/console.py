"""The terminal output of every command: tables, warnings and one-line errors."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from tabulate import tabulate
from tqdm import tqdm


class InputError(ValueError):
    """An error that the user can correct."""


def warn(message: str) -> None:
    tqdm.write(f"warning: {message}", file=sys.stderr)


@contextmanager
def report_errors() -> Iterator[None]:
    """Prints InputError and OSError as one line, and handles SIGTERM and SIGHUP as Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def format_cell(value: Any) -> str:
    if pd.isna(value):
        return "-"
    if not isinstance(value, float):
        return str(value)
    if abs(value) < 10:
        return f"{value:.3g}"
    return f"{value:,.1f}" if abs(value) < 1e4 else f"{value:,.0f}"


def print_frame(frame: pd.DataFrame) -> None:
    """Prints the columns that have a value."""
    if not frame.empty:
        cells = frame.dropna(axis="columns", how="all").map(format_cell)
        print(tabulate(cells, "keys", "plain", showindex=False, disable_numparse=True), end="\n\n")
