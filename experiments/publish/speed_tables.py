"""The benchmark's table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from routing_analysis.csv_files import read_csv

from ..benchmark import PEER_MODULES
from .cells import Row, format_number
from .study_arms import DECOUPLED


def format_speedup(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """A peer whose run ends before the goal gives only a lower bound."""
    if (our_time := ours.to_goal_s.median()) == np.inf:
        return "never"
    if (their_time := theirs.to_goal_s.median()) < np.inf:
        return f"{their_time / our_time:.1f}x"
    return f"over {np.minimum(theirs.to_goal_s, theirs.total_s).median() / our_time:.1f}x"


def tabulate_speed(directory: Path) -> Iterator[Row]:
    table = read_csv(directory / "benchmark.csv", ["row"], r"\w+_s|goal")
    runs = dict(list(table.groupby([table["env"], table["row"]], sort=False)))
    for (env, name), ours in runs.items():
        rule = name.partition(", ")[0]
        suffix = name.removeprefix(rule)
        peers = {x: runs[env, x + suffix] for x in PEER_MODULES if (env, x + suffix) in runs}
        if rule != DECOUPLED or not peers:
            continue
        rate = ours.steps_per_s.median()
        peer_rate = max(theirs.steps_per_s.median() for theirs in peers.values())
        row = {"": env + suffix}
        row["Seeds"] = " / ".join(str(len(x)) for x in (ours, *peers.values()))
        row["Steps per second"] = f"{round(rate, -2):,.0f} ({rate / peer_rate:.1f}x)"
        if not suffix and (env, "environment alone") in runs:
            row["Goal"] = format_number(ours.goal.iloc[0])
            row["Seconds to it"] = format_number(ours.to_goal_s.median())
            row |= {f"Sooner than {peer}": format_speedup(ours, x) for peer, x in peers.items()}
            env_rate = runs[env, "environment alone"].steps_per_s.median()
            row["Share of the env's speed"] = f"{rate / env_rate:.0%}"
        yield row
