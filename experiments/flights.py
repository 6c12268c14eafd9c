"""Replay the agents of the `mixtures` study, and count how their flights end.

    python -m experiments.flights

It needs that study's table and run directories.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro

from experiments.publish.study_arms import read_arms
from routing_analysis.console import InputError, report_errors
from routing_analysis.csv_files import encode_csv
from routing_analysis.files import write_files
from routing_analysis.run_directories import find_run_directories
from routing_tools.replay import video
from routing_tools.replay.episodes import run_episode
from routing_tools.replay.loading import load_run_policy
from routing_tools.replay.policies import LoadedPolicy

# Indices in an observation
X = 0
VERTICAL_SPEED = 3
LEG_CONTACTS = slice(6, 8)


def run_flight(loaded: LoadedPolicy, seed: int) -> tuple[float, str]:
    """Returns the return and the outcome. It samples actions, as training does for the score."""
    observations = []
    for episode in run_episode(loaded, seed, False, video.MAX_STEPS):
        observations.append(episode.obs)
    if episode.outcome == "timeout":
        # A leg's contact flag can stay off after it slides, so the vertical speed counts too.
        recent = np.array(observations[-50:])
        is_still = np.abs(recent[:, VERTICAL_SPEED]).mean() < 0.002
        outcome = "fidgets on the ground" if recent[:, LEG_CONTACTS].any() or is_still else "hovers"
    elif episode.reward > 0:
        outcome = "lands"
    else:
        outcome = "flies off" if abs(episode.obs[X]) >= 1 else "crashes"
    return episode.episode_return, outcome


def find_runs_by_name(run_names: list[str], log_dir: Path) -> list[Path]:
    directories = {directory.name: directory for directory in find_run_directories([log_dir])}
    if missing := set(run_names) - set(directories):
        raise InputError(f"{log_dir} lacks the run directory {min(missing)}")
    return [directories[name] for name in run_names]


def write_outcomes(log_dir: Path = Path("runs"), out: Path = Path(".")) -> None:
    """Count how 20 episodes of each agent end.

    Args:
        log_dir: holds the study's run directories
        out: reads OUT/results/mixtures.csv, and writes OUT/results/flights.csv
    """
    torch.set_num_threads(1)
    runs = pd.concat(read_arms(out / "results", "mixtures").values())
    directories = find_runs_by_name(list(runs.run), log_dir)
    rows = []
    for run, directory in zip(runs.itertuples(), directories, strict=True):
        loaded = load_run_policy(directory, (), False)
        for seed in range(20):
            rows.append({"arm": run.arm, "seed": run.Index, "outcome": run_flight(loaded, seed)[1]})
    counts = pd.DataFrame(rows).value_counts(sort=False).reset_index(name="episodes")
    write_files({out / "results/flights.csv": encode_csv(counts)})


if __name__ == "__main__":
    with report_errors():
        tyro.cli(write_outcomes)
