"""The figures. Each takes Results and a Style, and all but the last two are of one env."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from .curves import RETURN
from .groups import Results
from .run_frames import EARLIER, get_option_column
from .statistics import estimate_mean
from .style import (
    LINE_STYLES,
    REFERENCE_STYLE,
    Canvas,
    Style,
    assign_line_styles,
    format_step_axis,
    get_head_color,
    plot_curves,
    plot_scores,
)

BAND_CAPTION = "Lines: median over seeds. Bands: 25th to 75th percentile."
RETURN_CAPTION = f"{BAND_CAPTION} Thin lines: outlying seeds."
SCORE_CAPTION = "Dots: seeds. Diamonds: means, with 95% t intervals."


def format_caption(runs: pd.DataFrame, text: str) -> str:
    if runs.failed.any() and text in (RETURN_CAPTION, SCORE_CAPTION):
        text += " ×: a failed run, scored as the lowest return on its env."
    return f"{runs.env.iloc[0]}. {text}" if runs.env.nunique() == 1 else text


def iterate_groups(runs: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yields each group's name, its name with counts for a legend, and its runs."""
    for group, rows in runs.groupby("group", sort=False):
        counts = {"failed": rows.failed.sum(), "unscored": (rows.score.isna() & ~rows.failed).sum()}
        notes = "".join(f", {count} {kind}" for kind, count in counts.items() if count)
        yield group, f"{group} (n={len(rows)}{notes})", rows


def get_curves(curves: pd.DataFrame, group_runs: pd.DataFrame, tag: str) -> pd.DataFrame:
    """Returns one group's values as [steps, runs]."""
    points = curves[(curves.label == group_runs.label.iloc[0]) & (curves.tag == tag)]
    return points.pivot(index="step", columns="run", values="value")


def find_head_tags(runs: pd.DataFrame, prefix: str) -> dict[float, str]:
    """Returns discount -> tag, in increasing order."""
    tags = set().union(*runs.curves)
    matches = [re.fullmatch(rf"{prefix}/gamma_(\d+(\.\d+)?(e-\d+)?)", tag) for tag in tags]
    return dict(sorted((float(match[1]), match[0]) for match in matches if match))


def plot_threshold(canvas: Canvas, ax: Axes, runs: pd.DataFrame, horizontal: bool = False) -> None:
    for threshold in runs.threshold.dropna().head(1):
        draw_line = ax.axvline if horizontal else ax.axhline
        canvas.legend[f"solved ({threshold:g})"] = draw_line(threshold, **REFERENCE_STYLE)


def plot_tag(canvas: Canvas, ax: Axes, results: Results, tag: str, ylabel: str) -> None:
    """Draws each group's curve. For the return, it adds the runs that the median would hide."""
    for group, legend_label, runs in iterate_groups(results.runs):
        values = get_curves(results.curves, runs, tag)
        line_style = canvas.style.lines[group]
        canvas.legend[legend_label] = plot_curves(ax, values, **line_style)
        if tag == RETURN and not values.empty:
            deviations = (values.iloc[-1] - values.iloc[-1].median()).abs()
            is_outlier = deviations > (np.nanmax(values) - np.nanmin(values)) / 4
            outliers = values.loc[:, is_outlier | runs.failed.loc[values.columns]]
            ax.plot(outliers.index, outliers.values, color=line_style["color"], lw=0.5, alpha=0.7)
            if runs.failed.any():
                failures = runs[runs.failed]
                ax.plot(failures.steps, failures.score, "x", color=line_style["color"])
    format_step_axis(ax, canvas.wrap_text(ylabel, 0.7 / canvas.columns))


def draw_learning_curves(results: Results, style: Style) -> Figure:
    canvas = Canvas(style)
    plot_tag(canvas, canvas.axes[0], results, RETURN, "episodic return")
    plot_threshold(canvas, canvas.axes[0], results.runs)
    return canvas.finish_figure(format_caption(results.runs, RETURN_CAPTION))


def draw_tags(results: Results, style: Style, tags: Sequence[str]) -> Figure:
    canvas = Canvas(style, len(tags))
    for ax, tag in zip(canvas.axes, tags, strict=True):
        plot_tag(canvas, ax, results, tag, tag)
    return canvas.finish_figure(format_caption(results.runs, BAND_CAPTION))


def plot_weights(canvas: Canvas, axes: list[Axes], results: Results) -> None:
    """Draws a panel per group, with a curve per head."""
    heads = find_head_tags(results.runs, "weights")
    for ax, (group, _, runs) in zip(axes, iterate_groups(results.runs), strict=True):
        for gamma, tag in find_head_tags(runs, "weights").items():
            index = list(heads).index(gamma)
            line_style = {"color": get_head_color(index, len(heads))}
            line_style["linestyle"] = LINE_STYLES[index % len(LINE_STYLES)]
            values = get_curves(results.curves, runs, tag)
            canvas.legend[f"γ = {gamma}"] = plot_curves(ax, values, **line_style)
        format_step_axis(ax, "routing weight")
        ax.set_ylim(bottom=-0.02)
        if len(axes) > 1:
            canvas.set_title(ax, group)


def draw_error_routing(results: Results, style: Style) -> Figure:
    """The paper's Fig. 2."""
    canvas = Canvas(style, 1 + results.runs.group.nunique())
    plot_tag(canvas, canvas.axes[0], results, RETURN, "episodic return")
    plot_threshold(canvas, canvas.axes[0], results.runs)
    plot_weights(canvas, canvas.axes[1:], results)
    return canvas.finish_figure(format_caption(results.runs, RETURN_CAPTION))


def draw_router_diagnostics(results: Results, style: Style) -> Figure:
    """The paper's Fig. 1, and each head's weight."""
    canvas = Canvas(style, 3 + results.runs.group.nunique())
    return_ax, hack_rate_ax, entropy_ax, *weight_axes = canvas.axes
    plot_tag(canvas, return_ax, results, RETURN, "episodic return")
    plot_threshold(canvas, return_ax, results.runs)
    plot_tag(canvas, hack_rate_ax, results, "diagnostics/hack_rate", "HackRate")
    plot_tag(canvas, entropy_ax, results, "diagnostics/attention_entropy", "entropy (nats)")
    for _, _, runs in iterate_groups(results.runs):
        chance = get_curves(results.curves, runs, "diagnostics/hack_rate_chance").T.median()
        canvas.legend["HackRate by chance"] = hack_rate_ax.plot(chance, ":", color="0.2")[0]
        head_count = len(find_head_tags(runs, "weights"))
        line_style = REFERENCE_STYLE | {"linestyle": "-."}
        canvas.legend["1/K and log K"] = hack_rate_ax.axhline(1 / head_count, **line_style)
        entropy_ax.axhline(np.log(head_count), **line_style)
    hack_rate_ax.set_ylim(0, 1.03)
    plot_weights(canvas, weight_axes, results)
    return canvas.finish_figure(format_caption(results.runs, RETURN_CAPTION))


def draw_advantages(results: Results, style: Style) -> Figure:
    """The paper's section 4.3 on the left, and its section 3.3 on the right."""
    canvas = Canvas(style, 2)
    variance_ax, scale_ax = canvas.axes
    variance_tag = "diagnostics/long_advantage_variance"
    plot_tag(canvas, variance_ax, results, variance_tag, "long advantage variance")
    if variance_ax.dataLim.y1 > 0:
        variance_ax.set_yscale("log")
        variance_ax.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    heads = find_head_tags(results.runs, "advantage_std")
    positions = {tag: index for index, tag in enumerate(heads.values())}
    points = results.curves[results.curves.tag.isin(positions)]
    means = points.groupby(["tag", "run"]).value.mean().unstack().rename(positions)  # [heads, runs]
    for group, _, runs in iterate_groups(results.runs):
        values = means.reindex(range(len(heads)), columns=runs.index).dropna(how="all")
        plot_curves(scale_ax, values, marker=".", **style.lines[group])
    tick_labels = [canvas.wrap_text(str(gamma)) for gamma in heads]
    scale_ax.set_xticks(range(len(heads)), tick_labels, rotation=90 if len(heads) > 4 else 0)
    scale_ax.set(xlabel="discount γ", ylabel="advantage std", ylim=(0, None))
    caption = BAND_CAPTION
    if "ppo_long_only" in results.runs.script.values and len(heads) > 1:
        caption += " Long only does not train its short heads."
    return canvas.finish_figure(format_caption(results.runs, caption))


def label_rows(canvas: Canvas, labels: list[str]) -> None:
    """Gives a figure of one panel a row per label, from the top."""
    labels = [canvas.wrap_text(label, 0.42) for label in labels]
    canvas.axes[0].set_yticks(range(len(labels)), labels)
    canvas.axes[0].set_ylim(len(labels) - 0.5, -0.7)
    row_lines = 2 + max(0, max(label.count("\n") for label in labels) - 1)
    canvas.figure.set_figheight((4 + row_lines * len(labels)) * canvas.line_height)


def draw_final_scores(results: Results, style: Style) -> Figure:
    """The paper's Fig. 3."""
    canvas = Canvas(style)
    (ax,) = canvas.axes
    labels = []
    for position, (group, label, runs) in enumerate(iterate_groups(results.runs)):
        plot_scores(ax, runs, position, horizontal=True, color=style.lines[group]["color"])
        labels.append(label)
    label_rows(canvas, labels)
    plot_threshold(canvas, ax, results.runs, horizontal=True)
    ax.set_xlabel("final score")
    return canvas.finish_figure(format_caption(results.runs, SCORE_CAPTION))


def get_grid_point(run: pd.Series) -> dict[str, str]:
    """Returns the run's value of each option in its grid."""
    cells = run.rename(str.lower)  # a spreadsheet user may have changed the header's case
    options = [] if EARLIER in run.arm else run.grid.split()
    return {option: str(cells.get(get_option_column(option).lower(), "")) for option in options}


def plot_score_lines(canvas: Canvas, runs: pd.DataFrame, values: Sequence[Any]) -> None:
    """Draws each group's scores against the column `value`, with `values` evenly spaced.

    A group with no `value` is drawn as a horizontal band.
    """
    (ax,) = canvas.axes
    positions = runs.value.map({value: index for index, value in enumerate(values)})
    line_count = runs.group.nunique()
    for index, (group, rows) in enumerate(runs.groupby("group", sort=False)):
        line_style = canvas.style.lines[group]
        if rows.value.isna().all():
            mean, low, high = estimate_mean(rows.score)
            ax.axhspan(low, high, color=line_style["color"], alpha=0.12, linewidth=0)
            line = ax.axhline(mean, color=line_style["color"], linestyle="--")
        else:
            offset = 0.3 * (index - (line_count - 1) / 2) / line_count  # separates the intervals
            line = plot_scores(ax, rows, positions + offset, **line_style)
        failure_note = f" ({rows.failed.sum()} failed)" if rows.failed.any() else ""
        canvas.legend[group + failure_note] = line
    tick_labels = [canvas.wrap_text(str(value), max(0.1, 0.7 / len(values))) for value in values]
    ax.set_xticks(range(len(values)), tick_labels, rotation=90 if len(values) > 7 else 0)
    ax.set_ylabel("final score")
    plot_threshold(canvas, ax, runs)


def draw_grid(results: Results, style: Style) -> Figure:
    """The score against a grid's first option, with a line per arm and value of its second."""
    points = [get_grid_point(run) for _, run in results.runs.iterrows()]
    option, *_ = max(points, key=len)
    line_names = []
    for run, point in zip(results.runs.itertuples(), points, strict=True):
        others = [f"{name}={value}" for name, value in point.items() if name != option]
        line_names.append(", ".join([run.base_arm if point else run.group, *others]))
    runs = results.runs.assign(group=line_names, value=[point.get(option) for point in points])
    values = runs.value.dropna().unique().tolist()
    if pd.to_numeric(pd.Series(values), errors="coerce").notna().all():
        values.sort(key=float)
    canvas = Canvas(Style(assign_line_styles(runs), style.figure_width, style.caption))
    plot_score_lines(canvas, runs, values)
    canvas.axes[0].set_xlabel(option)
    return canvas.finish_figure(format_caption(runs, SCORE_CAPTION))


def draw_overview(results: Results, style: Style) -> Figure:
    canvas = Canvas(style, results.runs.env.nunique())
    for ax, (env, runs) in zip(canvas.axes, results.runs.groupby("env", sort=False), strict=True):
        plot_tag(canvas, ax, Results(runs, results.curves), RETURN, "episodic return")
        canvas.set_title(ax, env)
    groups = results.runs.group.unique()  # without counts, which differ between envs
    canvas.legend = {group: Line2D([], [], **style.lines[group]) for group in groups}
    return canvas.finish_figure(format_caption(results.runs, RETURN_CAPTION))


def plot_aggregate(ax: Axes, aggregate: pd.DataFrame, style: Style) -> None:
    for position, row in enumerate(aggregate.itertuples()):
        color = style.lines[row.group]["color"]
        ax.hlines(position, row.ci_low, row.ci_high, color=color, linewidth=6, alpha=0.4)
        ax.plot(row.iqm, position, "|", color=color, markersize=9, markeredgewidth=2)


def draw_aggregate(aggregate: pd.DataFrame, style: Style) -> Figure:
    canvas = Canvas(style)
    plot_aggregate(canvas.axes[0], aggregate, style)
    label_rows(canvas, aggregate.group.tolist())
    canvas.axes[0].set_xlabel("scaled final score")
    caption = f"Interquartile mean over {aggregate.envs[0]} envs, with its 95% stratified "
    caption += f"bootstrap interval. On each env, 1 is {aggregate.one_is[0]}."
    return canvas.finish_figure(caption)
