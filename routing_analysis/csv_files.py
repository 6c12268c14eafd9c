"""DataFrames to and from CSV, including the dialects that spreadsheets save."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from .console import InputError

# Text that a spreadsheet would evaluate is escaped with a leading '. Negative numbers are not.
FORMULA = r"(?!-[\d.]+(?:e-\d+)?\Z)'*[=+\-@\t\r]"
# Reads every line as a row of text. Only the missing cells of a short line are NaN.
RAW_CELLS = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False}
RAW_CELLS["skipinitialspace"] = True
SWAP_SEPARATORS = str.maketrans(",.", ".,")


def encode_csv(frame: pd.DataFrame, digits: int = 7) -> bytes:
    def encode_cell(value: Any) -> str:
        if isinstance(value, str):
            return "'" + value if re.match(FORMULA, value) else value
        if pd.isna(value):
            return ""
        if isinstance(value, float):
            return str(int(value)) if value.is_integer() else f"{value:.{digits}g}"
        return str(value)

    cells = frame.map(encode_cell).rename(columns=encode_cell)
    return cells.to_csv(index=False, lineterminator="\n").encode(errors="backslashreplace")


def normalize_header(header: list[str], known_pattern: str) -> list[str]:
    """Restores the spelling of known columns, and makes every name unique."""
    names: list[str] = []
    for number, name in enumerate(map(str.strip, header), 1):
        normalized = re.sub(r"[ -]", "_", name.lower())
        is_known = re.fullmatch(known_pattern, name) or normalized in header
        if not is_known and re.fullmatch(known_pattern, normalized):
            name = normalized
        if not name or name in names:
            name = f"{name} (column {number})".strip()
        names.append(name)
    return names


def parse_numbers(cells: pd.DataFrame, path: Path, decimal_comma: bool) -> pd.DataFrame:
    """With decimal commas, a point is ambiguous, and is rejected."""
    texts = pd.Series(cells.to_numpy().ravel(), dtype=str).str.strip()  # one pass for all columns
    if decimal_comma:
        texts = texts.str.translate(SWAP_SEPARATORS)
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    invalid = ~texts[numbers.isna()].str.lower().isin(["", "nan"])
    if invalid.any():
        row, column = divmod(invalid.idxmax(), cells.shape[1])
        problem = f"{cells.columns[column]} is {cells.iat[row, column]!r}, not a plain number"
        raise InputError(f"{path}, line {cells.index[row]}: {problem}")
    return pd.DataFrame(numbers.to_numpy().reshape(cells.shape), cells.index, cells.columns)


def read_csv(path: Path, required: Sequence[str], numeric: str, textual: str = "") -> pd.DataFrame:
    """Indexed by line number. Columns that match the regex `numeric` are floats, and others text.

    Those columns, the `required` ones and those that match `textual` are found in any letter case.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        cells = pd.read_csv(io.StringIO(text), sep=delimiter, engine="python", **RAW_CELLS)
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 CSV with its header on line 1: {error}") from None
    # One block of objects: pandas runs each operation on a frame of str once per column.
    cells = pd.DataFrame(cells.to_numpy(), cells.index + 1, dtype=object)
    cells = cells.replace(f"^'(?={FORMULA})", "", regex=True)
    known_pattern = "|".join([numeric, textual, *required])
    cells.columns = normalize_header(cells.loc[1].fillna("").tolist(), known_pattern)
    if missing := [name for name in required if name not in cells]:
        raise InputError(f"{path} has no column {missing[0]!r} on line 1")
    frame = cells.loc[2:]
    frame = frame[frame.fillna("").ne("").any(axis="columns")]
    if (is_short := frame.isna().any(axis="columns")).any():
        raise InputError(f"{path}, line {is_short.idxmax()} has fewer cells than line 1")
    decimal_comma = delimiter == ";" and bool(re.search(r";-?\d+,\d+[;\n]", text))
    is_numeric = frame.columns.str.fullmatch(numeric)
    numbers = parse_numbers(frame.loc[:, is_numeric], path, decimal_comma)
    return frame.loc[:, ~is_numeric].astype(str).join(numbers)[frame.columns]
