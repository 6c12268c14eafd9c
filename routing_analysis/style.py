"""The colours, the layout and the two kinds of plot that all figures share."""

import io
import math
import textwrap
from dataclasses import dataclass
from itertools import count
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import EngFormatter

from .labels import SCRIPT_NAMES, shorten_numbers
from .statistics import estimate_mean

RC_PARAMS: Any = {
    "figure.dpi": 150,
    "text.hinting": "no_hinting",  # faster
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a user's $ stays text
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.columnspacing": 1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
}
PRINT_RC_PARAMS: Any = {"font.size": 7.5, "lines.linewidth": 1, "lines.markersize": 4}
PRINT_RC_PARAMS |= {"legend.fontsize": "small", "axes.titlesize": "small", "figure.dpi": 300}
# Blue, green, orange, pink, red, black, grey and purple. The first four are Okabe and Ito's.
COLORS = ["#0072B2", "#009E73", "#E69F00", "#CC79A7", "#B2182B", "#000000", "#999999", "#7B2FBE"]
SCRIPT_COLORS = dict(zip(SCRIPT_NAMES, COLORS, strict=False))
LINE_STYLES = ("-", "--", ":", "-.")
REFERENCE_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": (0, (6, 4)), "linewidth": 0.8}
CHARACTER_WIDTH = 0.56  # on average, in units of the font size


@dataclass
class Style:
    lines: dict[str, dict[str, Any]]  # group -> colour and line style, the same in every figure
    figure_width: float | None = None  # in inches
    caption: bool = True


def assign_line_styles(runs: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """The first group of each shipped script gets that script's colour."""
    groups = runs.drop_duplicates("group").set_index("group").script
    reserved = groups.drop_duplicates().map(SCRIPT_COLORS).dropna()
    unused_styles = (
        {"color": color, "linestyle": LINE_STYLES[cycle % len(LINE_STYLES)]}
        for cycle in count()
        for color in COLORS
        if cycle > 0 or color not in reserved.values
    )
    styles = {group: {"color": color, "linestyle": "-"} for group, color in reserved.items()}
    return {group: styles.get(group) or next(unused_styles) for group in groups.index}


def get_head_color(index: int, head_count: int) -> Any:
    return matplotlib.colormaps["viridis"](0.85 * (1 - index / max(1, head_count - 1)))


class Canvas:
    """A figure with a legend on top, a grid of panels, and a caption below."""

    def __init__(
        self, style: Style, panel_count: int = 1, max_columns: int = 3, **subplot_options: Any
    ) -> None:
        self.style = style
        self.legend: dict[str, Any] = {}  # label -> artist
        self.line_height = matplotlib.rcParams["font.size"] / 72 * 1.4  # in inches
        columns = 2 if panel_count == 4 else min(panel_count, max_columns)
        width = style.figure_width or max(7.5, 4.2 * columns)
        self.columns = min(columns, int(width / 1.6))
        self.line_length = int(width * 1.4 / self.line_height / CHARACTER_WIDTH)  # in characters
        rows = math.ceil(panel_count / self.columns)
        panel_lines = np.clip(0.7 * width / self.columns / self.line_height, 11, 20)
        self.figure = Figure((width, rows * panel_lines * self.line_height), layout="constrained")
        FigureCanvasAgg(self.figure)  # layout and drawing then share one renderer's caches
        axes = self.figure.subplots(rows, self.columns, squeeze=False, **subplot_options).ravel()
        for ax in axes[panel_count:]:
            ax.remove()
        self.axes = list(axes[:panel_count])

    def wrap_text(self, text: str, width_fraction: float = 0.85) -> str:
        return textwrap.fill(shorten_numbers(text), int(width_fraction * self.line_length))

    def set_title(self, ax: Axes, title: str) -> None:
        ax.set_title(self.wrap_text(title, 0.8 / self.columns), y=1)

    def add_height(self, line_count: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + line_count * self.line_height)

    def finish_figure(self, caption: str) -> Figure:
        """Adds the legend and the caption, and the height that they need."""
        if labels := [self.wrap_text(label, 0.8) for label in self.legend]:
            lines = "\n".join(labels).split("\n")
            font_size = FontProperties(size=matplotlib.rcParams["legend.fontsize"]).get_size()
            column_width = (max(map(len, lines)) + 5) * CHARACTER_WIDTH * font_size / 72
            columns = max(1, int(self.figure.get_figwidth() / column_width))
            artists = self.legend.values()
            self.figure.legend(artists, labels, loc="outside upper center", ncols=columns)
            self.add_height(1.1 * math.ceil(len(lines) / columns))
        if self.style.caption:
            caption = self.wrap_text(caption, 1.1)
            self.figure.supxlabel(caption, fontsize="small", color="0.3")
            self.add_height(caption.count("\n") + 1)
        return self.figure


def render_figure(figure: Figure, file_format: str) -> bytes:
    if layout_engine := figure.get_layout_engine():  # savefig would draw twice to apply it
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format)
    return buffer.getvalue()


def plot_curves(ax: Axes, values: pd.DataFrame, **line_style: Any) -> Any:
    """Draws the median and the interquartile range of [steps, runs]. Returns the median's line."""
    low, median, high = values.T.quantile([0.25, 0.5, 0.75]).to_numpy()
    ax.fill_between(values.index, low, high, color=line_style["color"], alpha=0.2, linewidth=0)
    line_style.setdefault("marker", "o" if len(values) == 1 else "")
    return ax.plot(values.index, median, **line_style)[0]


def format_step_axis(ax: Axes, ylabel: str) -> None:
    ax.set(xlabel="environment steps", ylabel=ylabel)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.locator_params(axis="x", nbins=4)


def plot_scores(
    ax: Axes, runs: pd.DataFrame, positions: Any, horizontal: bool = False, **line_style: Any
) -> Any:
    """Draws each run's score, and the mean and t interval at each position. Returns the means' line.

    `positions` is one number, or a Series with the index of `runs`.
    """
    runs = runs.assign(position=positions).dropna(subset="score")
    scores = runs.groupby("position").score
    mean, low, _ = estimate_mean(scores)
    line_style |= {"marker": "D", "markersize": 4, "elinewidth": 0.8, "capsize": 2}
    if horizontal:
        bars = ax.errorbar(mean, mean.index, xerr=mean - low, **line_style)
        stagger = scores.cumcount() / scores.transform("count")  # keeps equal scores visible
        x, y = runs.score, runs.position - 0.18 - 0.25 * stagger
    else:
        bars = ax.errorbar(mean.index, mean, yerr=mean - low, **line_style)
        x, y = runs.position, runs.score
    ax.plot(x[~runs.failed], y[~runs.failed], ".", color=line_style["color"], alpha=0.6)
    ax.plot(x[runs.failed], y[runs.failed], "x", color=line_style["color"])
    return bars[0]
