"""Run directories and sweep tables, as frames with a row per run and the same columns."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from .console import InputError, warn
from .csv_files import encode_csv, read_csv
from .curves import BIN_COUNT, RETURN, bin_points
from .files import write_files
from .identity import hash_identity
from .labels import SCRIPT_NAMES, label_runs
from .runs import Run, get_threshold

STATUS_RANKS = {"stopped": 0, "failed": 1, "finished": 2}  # of two attempts, the higher one counts
REQUIRED_COLUMNS = ("arm", "seed", "command", "final_return")
NUMERIC_COLUMNS = r"\S+_(early|late|peak)|(final|mean)_return|steps_to_threshold|threshold|steps"
TEXT_COLUMNS = "study|grid|base_arm|setup|status|cause|env|script|identity|versions|run"
MEMORY_COLUMNS = ["curves", "directory", "start_time"]  # never written to a table
BIN_COLUMNS = [str(index) for index in range(BIN_COUNT)]
EARLIER = " (earlier, "  # in the name of an arm whose settings or code have since changed


def get_option_column(option: str) -> str:
    pattern = "|".join([NUMERIC_COLUMNS, TEXT_COLUMNS, *REQUIRED_COLUMNS, *MEMORY_COLUMNS])
    return f"{option} (option)" if re.fullmatch(pattern, option) else option


def summarize_diagnostics(run: Run) -> dict[str, float]:
    """Returns each tag's mean over the first and the last tenth of its points.

    A mean hides a brief peak, so HackRate and its chance level are also sampled at the early
    iteration where HackRate is highest.
    """
    series = {tag.removeprefix("diagnostics/"): points[:, 1] for tag, points in run.series.items()}
    series.pop(RETURN, None)
    cells = {}
    for name, values in series.items():
        tenth = max(1, len(values) // 10)
        cells[f"{name}_early"] = values[:tenth].mean()
        cells[f"{name}_late"] = values[-tenth:].mean()
        if name == "hack_rate" and "hack_rate_chance" in series:
            peak_index = values[:tenth].argmax()
            cells["hack_rate_peak"] = values[peak_index]
            cells["hack_rate_chance_peak"] = series["hack_rate_chance"][peak_index]
    return cells


def build_row(run: Run) -> dict[str, Any]:
    versions = run.record.get("versions") or {}
    return {
        "seed": run.seed,
        "status": "finished" if run.finished else "failed" if run.failure else "stopped",
        "cause": run.failure,
        "final_return": run.score,
        "mean_return": run.mean_return,
        "steps_to_threshold": run.steps_to_threshold,
        "steps": run.last_step,
        "threshold": run.threshold,
        "env": run.env,
        "script": run.record["variant"],
        "identity": run.identity,
        "versions": " ".join(f"{package}={version}" for package, version in versions.items()),
        "run": run.folder.name,
        "directory": run.folder,
        "start_time": run.start_time,
        "curves": {tag: bin_points(points, run.last_step) for tag, points in run.series.items()},
    }


def build_run_frame(runs: list[Run]) -> pd.DataFrame:
    """Returns a labelled row per run, ordered by env, script and label."""
    if not runs:
        return pd.DataFrame()
    rows = pd.DataFrame(map(build_row, runs))
    rows["seed"] = pd.Series([run.seed for run in runs], dtype=object)  # None, or up to 2^64 - 1
    rows["arm"] = label_runs(runs)
    rows["arm"] = rows.groupby("identity").arm.transform("first")  # a setting of 1 equals 1.0
    script_ranks = {script: rank for rank, script in enumerate(SCRIPT_NAMES)}
    rows["script_rank"] = rows.script.map(script_ranks)
    return rows.sort_values(["env", "script_rank", "arm"]).drop(columns="script_rank")


def check_cells(path: Path, cells: pd.Series, pattern: str, rule: str) -> None:
    if (invalid := ~cells.str.fullmatch(pattern)).any():
        line = invalid.idxmax()
        raise InputError(f"{path}, line {line}: {cells.name} is {cells[line]!r}; {rule}")


def read_keyed_csv(path: Path, required: tuple[str, ...], numeric: str) -> pd.DataFrame:
    """Reads a table or its curves. The two files join on identity and seed."""
    rows = read_csv(path, required, numeric, TEXT_COLUMNS)
    for name in rows.filter(regex=f"^(arm|seed|command|tag|{TEXT_COLUMNS})$"):
        rows[name] = rows[name].str.strip()
    check_cells(path, rows.seed, r"\d+(?:[.,]0*)?", "it must be an integer")
    rows["seed"] = pd.Series([int(re.split("[.,]", x)[0]) for x in rows.seed], rows.index, object)
    if "identity" in rows:
        rule = "if a spreadsheet rounded it, restore it and import the column as text"
        check_cells(path, rows.identity, "[0-9a-fA-F]*", rule)
        padded = rows.identity.str.lower().str.zfill(12)  # a spreadsheet drops leading zeros
        rows["identity"] = padded.where(rows.identity != "", "")
    return rows


def read_curve_rows(table_path: Path) -> pd.DataFrame:
    path = table_path.with_suffix(".curves.csv")
    columns = ("identity", "seed", "tag", *BIN_COLUMNS)
    return read_keyed_csv(path, columns, r"\d+") if path.exists() else pd.DataFrame(columns=columns)


def read_table(path: Path) -> pd.DataFrame:
    """Returns every row and column. Cells that older tables lack are derived from the command."""
    rows = read_keyed_csv(path, REQUIRED_COLUMNS, NUMERIC_COLUMNS)
    for name in ("arm", "command"):
        check_cells(
            path, rows[name], r"(?s).+", "every row must be a run, with an arm and a command"
        )
    commands = rows.command.str.replace(r" --seed \d+", "", regex=True)
    defaults = {
        "status": "finished",
        "env": commands.str.extract(r".*--env[-_]id[ =](\S+)")[0].fillna("LunarLander-v3"),
        "script": commands.str.replace(r"^python |\.py.*", "", regex=True),
        "identity": commands.map(hash_identity),
    }
    for name, default in defaults.items():
        rows[name] = rows[name].mask(rows[name] == "", default) if name in rows else default
    rows["status"] = rows.status.str.lower()
    check_cells(path, rows.status, "|".join(STATUS_RANKS), f"it must be in {list(STATUS_RANKS)}")
    return rows


def read_table_runs(path: Path) -> pd.DataFrame:
    """Returns a table's rows with their curves."""
    rows = read_table(path).drop(columns=MEMORY_COLUMNS, errors="ignore")
    curve_rows = read_curve_rows(path)
    curves = defaultdict[tuple, dict](dict)
    matrix = curve_rows[BIN_COLUMNS].to_numpy(float)
    for index, (identity, seed, tag) in enumerate(curve_rows[["identity", "seed", "tag"]].values):
        curves[identity, seed][tag] = matrix[index]
    rows["curves"] = [curves[key] for key in zip(rows.identity, rows.seed, strict=True)]
    if "threshold" not in rows:
        rows["threshold"] = [get_threshold({"env_id": env}) for env in rows.env]
    lacks_curves = (rows.status == "finished") & (rows.curves.map(len) == 0)
    if "steps" in rows and lacks_curves.any():
        warn(f"{lacks_curves.sum()} rows of {path} have no curves in {path.stem}.curves.csv")
    return rows


def write_score_table(path: Path, runs: pd.DataFrame) -> None:
    """Writes the `final_return` of each run as a table that plot_results.py reads.

    `command` says how a score was measured. It becomes part of the identity, so that the score is
    never pooled with a training score, or with one from another command.
    """
    table = runs[[*REQUIRED_COLUMNS, "status", "cause", "threshold", "env", "script", "run"]]
    identities = (runs.identity + runs.command).map(hash_identity)
    write_files({path: encode_csv(table.assign(identity=identities))})
