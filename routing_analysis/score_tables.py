"""The table of groups by envs, as Markdown and as LaTeX."""

import re

import numpy as np
import pandas as pd
from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from .statistics import estimate_mean

CAPTION = "Mean final score over seeds, with its 95% t interval."


def format_scores(runs: pd.DataFrame, decimals: int) -> str:
    mean, low, high = (f"{value:z.{decimals}f}" for value in estimate_mean(runs.score))
    text = mean if runs.score.count() == 1 else f"{mean} [{low}, {high}]"
    text = text.replace("-", "−") if runs.score.count() else "no score"
    return f"{text} ({runs.failed.sum()} failed)" if runs.failed.any() else text


def format_range(counts: pd.Series) -> str:
    return str(counts.min()) if counts.nunique() == 1 else f"{counts.min()}–{counts.max()}"


def tabulate_scores(runs: pd.DataFrame) -> list[list[str]]:
    """Returns the header and a row per group. An env's largest mean has at least 3 digits."""
    groups = runs.group.unique()
    counts = runs.groupby(["group", "env"]).score.count()
    columns = [["Method", *groups], ["Seeds", *(format_range(counts[group]) for group in groups)]]
    for env, env_runs in runs.groupby("env", sort=False):
        largest = env_runs.groupby("group").score.mean().abs().max()
        decimals = max(0, 2 - int(np.floor(np.log10(largest)))) if largest > 0 else 0
        cells = {group: format_scores(rows, decimals) for group, rows in env_runs.groupby("group")}
        columns.append([env, *(cells.get(group, "") for group in groups)])
    return [[" ".join(cell.split()) for cell in row] for row in zip(*columns, strict=True)]


def encode_markdown(table: list[list[str]]) -> bytes:
    def escape_cell(text: str) -> str:
        return re.sub(r"[\\`*_<>|&~$@]|(?<=\])[(\[]|:(?=\S)", r"\\\g<0>", text)

    header, *rows = [[escape_cell(cell) for cell in row] for row in table]
    text = tabulate(rows, header, "github", disable_numparse=True)
    return f"{text}\n\n{CAPTION}\n".encode(errors="backslashreplace")


def encode_latex(table: list[list[str]]) -> bytes:
    def escape_cell(text: str) -> str:
        text = unicode_to_latex(text, unknown_char_warning=False).replace("|", r"\textbar{}")
        return "{" + re.sub("-(?=-)", "-{}", text) + "}"  # no ligature, and no [ or * after \\

    header, *rows = [" & ".join(map(escape_cell, row)) + r" \\" for row in table]
    lines = [f"% {CAPTION} Needs \\usepackage{{booktabs}}."]
    lines.append(r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}")
    lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")
