"""Synthetic run directories and tables for the tests of the tools."""

import csv
import json
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from routing_analysis import report
from routing_analysis.curves import RETURN
from routing_analysis.groups import group_runs, read_inputs
from routing_analysis.summaries import aggregate_envs


def write_run(
    root, seed, returns, *, steps=None, name=None, code=None, foreign=False, tag=RETURN, **settings
):
    """Writes a run of 1,000 steps with evenly spaced episodes. A `foreign` run has no args.json."""
    directory = root / (name or f"Env-v0__mine__{seed}__{len(list(root.glob('*')))}")
    steps = np.linspace(0, 1000, len(returns) + 1)[1:] if steps is None else steps
    with SummaryWriter(str(directory), max_queue=1000) as writer:
        for step, value in zip(steps, returns, strict=True):
            writer.add_scalar(tag, value, int(step))
        if foreign and settings:
            rows = "\n".join(f"|{key}|{value}|" for key, value in settings.items())
            writer.add_text("hyperparameters", "|param|value|\n|-|-|\n" + rows)
    if not foreign:
        record = {"env_id": "Env-v0", "variant": "ppo_long_only", "seed": seed}
        record |= {"total_timesteps": 1000, "finished": True, "format": 2 if code else 1}
        (directory / "args.json").write_text(json.dumps(record | settings))
    if code:
        (directory / "script.py").write_text(code)
    return directory


def make_rows(arm, scores, command="python ppo_long_only.py", **cells):
    """Returns table rows for seeds 1 to n. A score that is text is the run's status."""
    rows = []
    for seed, score in enumerate(scores, 1):
        row = {"arm": arm, "seed": seed, "command": f"{command} --seed {seed}"}
        row |= {"status": score} if isinstance(score, str) else {"final_return": score}
        rows.append(row | cells)
    return rows


def write_table(path, rows):
    columns = dict.fromkeys(key for row in rows for key in row)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_results(*paths, **options):
    return group_runs(read_inputs(paths, **options))


def read_scores(*paths, **options):
    runs = read_results(*paths, **options).runs
    return {label: x.dropna().tolist() for label, x in runs.groupby("label", sort=False).score}


def draw_figures(results, **options):
    aggregate = aggregate_envs(results, options.get("reference", {}))
    return dict(report.draw_figures(results, aggregate, report.ReportOptions(**options)))


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def replace_text(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")
