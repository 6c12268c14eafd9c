"""The docs' figures, drawn from the studies' tables with no training."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from routing_analysis import figures
from routing_analysis.console import warn
from routing_analysis.files import write_files
from routing_analysis.groups import Results
from routing_analysis.style import (
    RC_PARAMS,
    SCRIPT_COLORS,
    Canvas,
    Style,
    assign_line_styles,
    get_head_color,
    plot_scores,
    render_figure,
)
from routing_analysis.summaries import aggregate_envs

from ..studies import INTERVENTIONS, OFFERS, RULES
from .study_arms import ATTENTION, DECOUPLED, ERROR, GAMMAS, LONG, read_arms, read_study
from .task_tables import get_task_name

FIXED_WEIGHTS_COLOR = "#56B4E9"
DECOY_COLOR = "#C0392B"


def select_groups(directory: Path, study: str, *groups: str) -> tuple[Results, Style]:
    runs, curves = read_study(directory, study)
    runs = runs.loc[np.concatenate([runs.groupby("group").groups[group] for group in groups])]
    return Results(runs, curves), Style(assign_line_styles(runs))


def draw_authors_settings(directory: Path) -> Figure:
    figure = figures.draw_router_diagnostics(*select_groups(directory, "paper_curves", ATTENTION))
    figure.legends[0].set_title("At the author's settings")
    return figure


def draw_mechanism(directory: Path) -> Figure:
    study = read_arms(directory, "mechanism")
    names = list(INTERVENTIONS)
    decoy_index = names.index("decoy")
    canvas = Canvas(Style({}, figure_width=11), 2, sharey=True)
    suffixes = {
        "Standardised, as in the code": "",
        "Not standardised, as in Eq. 8": ", not standardised",
    }
    for ax, (title, suffix) in zip(canvas.axes, suffixes.items(), strict=True):
        left = np.zeros(len(names))
        for index, gamma in enumerate(GAMMAS):
            widths = [study[name + suffix][f"weights/gamma_{gamma}_late"].mean() for name in names]
            bars = ax.barh(names, widths, left=left, color=get_head_color(index, len(GAMMAS)))
            canvas.legend[f"γ = {gamma}"] = bars[0]
            if gamma == 0.9:
                bars[decoy_index].set_color(DECOY_COLOR)
                canvas.legend["the decoy, which replaces γ = 0.9"] = bars[decoy_index]
            labels = [f"{width:.2f}" if width > 0.1 else "" for width in widths]
            ax.bar_label(bars, labels, label_type="center", color="w" if index else "k")
            left += widths
        ax.set(title=title, xlim=(0, 1), xlabel="the attention router's late weight")
        ax.grid(False)
    canvas.axes[0].invert_yaxis()
    return canvas.finish_figure(f"LunarLander-v3. Means over {len(study[names[0]])} seeds.")


def draw_score_lines(lines: dict[str, tuple[str, list]], values: list[str], xlabel: str) -> Figure:
    """`lines` maps a label to its colour and to an arm for each of `values`."""
    runs = pd.concat(
        arm.reset_index().assign(group=label, value=value)
        for label, (_, arms) in lines.items()
        for value, arm in zip(values, arms, strict=True)
    ).reset_index(drop=True)
    canvas = Canvas(Style({label: {"color": color} for label, (color, _) in lines.items()}))
    figures.plot_score_lines(canvas, runs, values)
    canvas.axes[0].set_xlabel(xlabel)
    return canvas.finish_figure(figures.format_caption(runs, figures.SCORE_CAPTION))


def draw_mixtures(directory: Path) -> Figure:
    study = read_arms(directory, "mixtures")
    arms = {name.split()[-1]: arm for name, arm in study.items() if "long weight" in name}
    lines = {"fixed weights": (FIXED_WEIGHTS_COLOR, list(arms.values()))}
    xlabel = "weight on the 0.999 head; the others share the rest evenly"
    return draw_score_lines(lines, list(arms), xlabel)


def draw_heads(directory: Path) -> Figure:
    study = read_arms(directory, "heads")
    shortest = [gammas.split()[0] for gammas in OFFERS]
    lines = {"the shortest head alone": ("k", [study[f"{x} head alone"] for x in shortest])}
    colors = (
        SCRIPT_COLORS["ppo_attention_router"],
        SCRIPT_COLORS["ppo_error_router"],
        FIXED_WEIGHTS_COLOR,
    )
    for rule, color in zip(RULES, colors, strict=True):
        lines[rule] = color, [study[f"{rule}, from {gamma}"] for gamma in shortest]
    return draw_score_lines(lines, [x.replace(" ", ", ") for x in OFFERS], "the heads' discounts")


def draw_tasks(directory: Path) -> Figure:
    """A panel for each task and one for the aggregate, with a row for each arm."""
    results = read_study(directory, "tasks")
    style = Style(assign_line_styles(results.runs), figure_width=12)
    groups = list(style.lines)
    envs = results.runs.groupby("env", sort=False)
    canvas = Canvas(style, len(envs) + 1, max_columns=5, sharey=True)
    canvas.add_height(14)
    for ax, (env, env_runs) in zip(canvas.axes, envs, strict=False):
        for group, runs in env_runs.groupby("group"):
            plot_scores(ax, runs, groups.index(group), horizontal=True, **style.lines[group])
        ax.set_title(get_task_name(env))
        ax.locator_params("x", nbins=3)
    aggregate = aggregate_envs(results, {}).set_index("group").reindex(groups)
    figures.plot_aggregate(canvas.axes[-1], aggregate.reset_index(), style)
    canvas.axes[-1].set_title("All tasks", fontweight="bold")
    canvas.axes[0].set_yticks(range(len(groups)), groups)
    canvas.axes[0].invert_yaxis()
    caption = "All tasks: the interquartile mean, where 1 is each task's best run."
    return canvas.finish_figure(f"Final scores. {figures.SCORE_CAPTION} {caption}")


def draw_figures(directory: Path) -> Iterator[tuple[str, Figure]]:
    def select_defaults(*groups: str) -> tuple[Results, Style]:
        return select_groups(directory, "defaults", *groups)

    for name, draw_figure in {
        "baselines": lambda _: figures.draw_learning_curves(*select_defaults(LONG, DECOUPLED)),
        "error_router": lambda _: figures.draw_error_routing(*select_defaults(ERROR)),
        "attention_router": lambda _: figures.draw_router_diagnostics(*select_defaults(ATTENTION)),
        "mechanism": draw_mechanism,
        "mixtures": draw_mixtures,
        "heads": draw_heads,
        "authors_settings": draw_authors_settings,
        "tasks": draw_tasks,
    }.items():
        try:
            yield name, draw_figure(directory)
        except (FileNotFoundError, KeyError) as error:
            warn(f"no figure {name}: it needs {getattr(error, 'filename', error)}")


def write_figures(out: Path = Path(".")) -> None:
    """Draw the docs' figures.

    Args:
        out: reads OUT/results/ and writes OUT/figures/
    """
    with matplotlib.rc_context(RC_PARAMS):
        for name, figure in draw_figures(out / "results"):
            path = out / "figures" / f"{name}.png"
            write_files({path: render_figure(figure, "png")})
            print(f"wrote {path}")
