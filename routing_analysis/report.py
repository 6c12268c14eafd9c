"""Selects the tables and figures that the results have data for, and writes them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from . import figures, score_tables, summaries
from .console import InputError, print_frame, warn
from .csv_files import encode_csv
from .curves import RETURN
from .files import write_files
from .groups import Results
from .identity import hash_text
from .run_frames import EARLIER
from .runs import match_tags
from .style import PRINT_RC_PARAMS, RC_PARAMS, Style, assign_line_styles, render_figure

MAX_LINES = 24  # groups or tags in a figure
MAX_ROUTERS = 8  # groups in a figure that gives each a panel


@dataclass(kw_only=True)
class ReportOptions:
    baseline: str | None = None  # the group to compare all others with
    # For the aggregate over envs: each env, the score that counts as 0, and the one that counts as 1
    reference: dict[str, tuple[float, float]] = field(default_factory=dict)
    tags: tuple[str, ...] = ()  # also draw these scalars; * matches any text
    format: tuple[Literal["png", "pdf", "svg"], ...] = ("png",)  # one or more file types
    figure_width: float | None = None  # in inches, with type sized for print; 3.25 fits one column
    caption: bool = True  # explain the lines and bands below each figure
    curves: bool = False  # also write every plotted curve to curves.csv

    def __post_init__(self) -> None:
        if self.figure_width is not None and not 2 <= self.figure_width <= 20:
            raise InputError(f"--figure-width must be 2 to 20 inches, not {self.figure_width}")


def find_tags(runs: pd.DataFrame, patterns: Sequence[str]) -> list[str]:
    known_tags = sorted(set().union(*runs.curves))
    tags: list[str] = []
    for pattern in patterns:
        if not (matches := match_tags(known_tags, [pattern])):
            raise InputError(f"no run has a scalar {pattern!r}, which --tags names")
        tags += [tag for tag in matches if tag not in tags]
    if len(tags) > MAX_LINES:
        raise InputError(f"--tags matches {len(tags)} tags, over {MAX_LINES}: {', '.join(tags)}")
    return tags


def limit_groups(runs: pd.DataFrame, limit: int, figure_name: str) -> pd.DataFrame:
    groups = runs.group.unique()
    if len(groups) > limit:
        warn(f"{figure_name} shows the first {limit} of {len(groups)} groups; the tables have all")
    return runs[runs.group.isin(groups[:limit])]


def draw_env_figures(
    results: Results, style: Style, tags: list[str]
) -> Iterator[tuple[str, Figure]]:
    runs = results.runs
    curves = results.curves[results.curves.run.isin(runs.index)]

    def has_any_tag(*patterns: str) -> pd.Series:
        matches = match_tags(curves.tag.cat.categories, patterns)
        return runs.label.isin(curves.label[curves.tag.isin(matches)].unique())

    weights = curves[curves.tag.isin(figures.find_head_tags(runs, "weights").values())]
    mixes_heads = runs.label.isin(weights.label[weights.value.between(0, 1, "neither")].unique())
    is_error_router = mixes_heads & (runs.script == "ppo_error_router")
    is_other_router = mixes_heads & ~is_error_router
    has_score = runs.label.isin(runs.label[runs.score.notna() | runs.failed])
    has_grid = (has_score & (runs.grid != "") & ~runs.arm.str.contains(EARLIER, regex=False)).any()
    plans: dict[str, tuple[Callable[..., Figure], pd.Series, int]] = {
        "learning_curves": (figures.draw_learning_curves, has_any_tag(RETURN), MAX_LINES),
        "final_scores": (figures.draw_final_scores, has_score, MAX_LINES),
        "router_diagnostics": (figures.draw_router_diagnostics, is_other_router, MAX_ROUTERS),
        "error_routing": (figures.draw_error_routing, is_error_router, MAX_ROUTERS),
        "advantages": (figures.draw_advantages, has_any_tag("advantage_std/gamma_*"), MAX_LINES),
        "tags": (partial(figures.draw_tags, tags=tags), has_any_tag(*tags), MAX_LINES),
        "grid": (figures.draw_grid, has_score & has_grid, len(runs)),
    }
    for name, (draw_figure, is_shown, limit) in plans.items():
        if is_shown.any():
            shown_runs = limit_groups(runs[is_shown], limit, name)
            yield name, draw_figure(Results(shown_runs, curves), style)


def draw_figures(
    results: Results, aggregate: pd.DataFrame, options: ReportOptions
) -> Iterator[tuple[str, Figure]]:
    style = Style(assign_line_styles(results.runs), options.figure_width, options.caption)
    tags = find_tags(results.runs, options.tags)
    envs = results.runs.groupby("env", sort=False)
    for env, runs in envs:
        suffix = re.sub(r"[^\w-]+", "-", env)[:80]
        if suffix != env:  # the digest keeps the file names of two envs distinct
            suffix = f"{suffix.strip('-')}-{hash_text(env)[:4]}"
        for name, figure in draw_env_figures(Results(runs, results.curves), style, tags):
            yield f"{name}_{suffix}" if len(envs) > 1 else name, figure
    if len(envs) > 1 and not results.curves.empty:
        runs = limit_groups(results.runs, MAX_LINES, "overview")
        yield "overview", figures.draw_overview(Results(runs, results.curves), style)
    if not aggregate.empty:
        yield "aggregate", figures.draw_aggregate(aggregate.head(MAX_LINES), style)


def format_threshold_cell(row: pd.Series) -> str | None:
    if not row.reached > 0:
        return "never" if row.reached == 0 else None
    seeds = f"{row.reached:.0f} of {row.seeds + row.unscored} seeds"
    if np.isnan(row.steps_to_threshold):
        return f"only {seeds}"
    return f"{row.steps_to_threshold:,.0f} ({seeds})"


def print_report(tables: dict[str, pd.DataFrame]) -> None:
    """Omits counts that are 0 in every row, and the columns that repeat another."""
    summary = tables["summary"].copy()
    summary["steps_to_threshold"] = summary.apply(format_threshold_cell, axis="columns")
    for table in (summary, tables["comparisons"], tables["aggregate"]):
        counts = table.filter(["failed", "baseline_failed", "unscored"])
        hidden = ["env", "reached", "welch_p", *counts.columns[~counts.any()]]
        print_frame(table.drop(columns=hidden, errors="ignore"))


def write_report(results: Results, options: ReportOptions, output_directory: Path) -> None:
    """Computes everything before it writes, so an error leaves the directory unchanged."""
    tables = {
        "summary": summaries.summarize_groups(results.runs),
        "comparisons": summaries.compare_groups(results.runs, options.baseline),
        "aggregate": summaries.aggregate_envs(results, options.reference),
    }
    if options.curves:
        tables["curves"] = summaries.summarize_curves(results)
    files = {f"{name}.csv": encode_csv(table) for name, table in tables.items() if not table.empty}
    files.setdefault("comparisons.csv", b"")
    scores = score_tables.tabulate_scores(results.runs)
    files["scores.md"] = score_tables.encode_markdown(scores)
    files["scores.tex"] = score_tables.encode_latex(scores)
    with matplotlib.rc_context(RC_PARAMS | (PRINT_RC_PARAMS if options.figure_width else {})):
        for name, figure in draw_figures(results, tables["aggregate"], options):
            for file_format in options.format:
                files[f"{name}.{file_format}"] = render_figure(figure, file_format)
    write_files({output_directory / name: data for name, data in files.items()})
    print(*(f"wrote {output_directory / name}" for name in files), sep="\n", end="\n\n")
    print_report(tables)
