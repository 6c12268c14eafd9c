"""Watch the attention router pick the predictable head over the useful one, in about 15 seconds.

python -m experiments.toy
"""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import tyro
from matplotlib.figure import Figure

import ppo_attention_router
import ppo_target_decoupled
from routing_analysis import style
from routing_analysis.console import report_errors
from routing_analysis.curves import RETURN
from routing_analysis.figures import get_curves
from routing_analysis.files import write_files
from routing_analysis.groups import Results, group_runs, read_inputs

# Two heads. With no GAE trace, an advantage is one TD error, which can be worked out by hand.
OPTIONS: dict[str, Any] = {
    "env_id": "experiments.snack:Snack-v0",
    "gammas": (0.0, 0.9),
    "gae_lambda": 0,
}
WEIGHT_TAG = "weights/gamma_0.0"


def solve_toy(weight: Any, luck: float) -> tuple[Any, Any, Any]:
    """Returns snack's advantage minus invest's, the noise and the router's objective, at this short-head weight."""
    gap = weight * 1 + (1 - weight) * (1 - 0.9 * 2)
    noise = (1 - weight) * 0.9 * luck
    return gap, noise, np.abs(gap / 2) / np.hypot(gap / 2, noise)


def train_scripts(luck: float, seeds: int, steps: int = 60_000) -> Results:
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
        for script in (ppo_target_decoupled, ppo_attention_router):
            for seed in range(1, seeds + 1):
                options = {"seed": seed, "total_timesteps": steps, "env_kwargs": {"luck": luck}}
                script.train(script.Args(log_dir=directory, **OPTIONS | options))
        return group_runs(read_inputs([directory]))


def draw_toy(results: Results, luck: float) -> Figure:
    figure = Figure((13, 4.2), layout="constrained")
    figure.suptitle("The router picks the predictable head, and not the useful one", weight="bold")
    objective, choice, score = figure.subplots(1, 3)
    pink = style.SCRIPT_COLORS["ppo_attention_router"]
    green = style.SCRIPT_COLORS["ppo_target_decoupled"]

    weights = np.linspace(0, 1, 400)
    gap, _, correlations = solve_toy(weights, luck)
    tie = weights[np.abs(gap).argmin()]
    for start, end, color, text in (
        (0, tie, green, "invest (right)"),
        (tie, 1, pink, "snack (wrong)"),
    ):
        objective.axvspan(start, end, color=color, alpha=0.13, linewidth=0)
        objective.text(start + 0.03, 1.0, f"the mixture says\n{text}", va="top")
    objective.plot(weights, correlations, color="k", linewidth=2)
    start_at = 0.5, solve_toy(0.5, luck)[2]
    objective.annotate(
        "the router starts here", start_at, (0.5, 0.3), ha="center", arrowprops={"arrowstyle": "->"}
    )
    objective.set(xlim=(0, 1), ylim=(0, 1.05), title="By hand: the router's objective")
    objective.set(xlabel="weight on the short head", ylabel="correlation of mixture and action")

    attention = results.runs[results.runs.script == "ppo_attention_router"]
    style.plot_curves(choice, get_curves(results.curves, attention, WEIGHT_TAG), color=pink, lw=2)
    style.format_step_axis(choice, "weight on the short head")
    choice.set(ylim=(0, 1.05), title="Trained: what it picks")
    for (group, script), runs in results.runs.groupby(["group", "script"], sort=False):
        returns = get_curves(results.curves, runs, RETURN)
        style.plot_curves(score, returns, color=style.SCRIPT_COLORS[script], lw=2, label=group)
    style.format_step_axis(score, "return")
    for level, text in ((198, "always invest"), (100, "always snack")):
        score.axhline(level, **style.REFERENCE_STYLE)
        score.text(0.02, level + 2, text, transform=score.get_yaxis_transform())
    score.set(ylim=(80, 215), title="What that costs")
    score.legend(loc="center right", bbox_to_anchor=(1.03, 0.32), handlelength=1)
    return figure


def main(luck: float = 5, seeds: int = 5, out: Path = Path("figures/toy.png")) -> None:
    """Train target decoupled and the attention router on experiments/snack.py, and draw them.

    Args:
        luck: the magnitude of the noise that only the long head sees
        seeds: runs of each script
        out: the figure's path
    """
    results = train_scripts(luck, max(1, seeds))
    attention = results.runs[results.runs.script == "ppo_attention_router"]
    weights = get_curves(results.curves, attention, WEIGHT_TAG).iloc[-1]
    print("the router's last weight on the short head:", *(f"{x:.2f}" for x in weights))
    for group, scores in results.runs.groupby("group", sort=False).score:
        print(f"{group} scores", *(f"{x:.0f}" for x in scores))
    with matplotlib.rc_context(style.RC_PARAMS | {"font.size": 12}):
        write_files({out: style.render_figure(draw_toy(results, luck), out.suffix[1:])})
    print(f"wrote {out}")


if __name__ == "__main__":
    with report_errors():
        tyro.cli(main)
