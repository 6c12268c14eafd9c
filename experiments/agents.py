"""Copy the median seed of each arm of the `agents` study, and record the README's GIF.

    python -m experiments.agents

It needs that study's table and run directories.
"""

from pathlib import Path

import numpy as np
import torch
import tyro

from experiments.flights import find_runs_by_name, run_flight
from experiments.publish.study_arms import get_median_run, read_arms
from routing_analysis.console import report_errors
from routing_analysis.files import write_files
from routing_tools.replay import video
from routing_tools.replay.episodes import Episode, run_episode
from routing_tools.replay.loading import load_run_policy

FILE_NAMES = ("agent.pt", "args.json")  # all that replay needs


def get_directory_name(arm_name: str) -> str:
    return arm_name.replace(",", "").replace(" ", "_")


def find_typical_terrain(returns: np.ndarray) -> int:
    """[agents, terrains] -> the terrain on which the agents' returns are nearest their means."""
    return int(np.square(returns - returns.mean(1, keepdims=True)).sum(0).argmin())


def format_caption(episode: Episode) -> str:
    text = f"step {episode.length}, return {episode.episode_return:.0f}"
    if episode.outcome == "terminated":  # a crash on the pad looks like a landing
        text += ", landed" if episode.reward > 0 else ", crashed"
    return text


def record_landers(directories: dict[str, Path], path: Path) -> None:
    """Records the agents on the most typical of 51 terrains."""
    policies = [load_run_policy(directory, (), False) for directory in directories.values()]
    video.check_renderable(policies[0])
    returns = [[run_flight(loaded, seed)[0] for seed in range(51)] for loaded in policies]
    terrain = find_typical_terrain(np.array(returns))
    clips = []
    for title, loaded in zip(directories, policies, strict=True):
        steps = run_episode(loaded, terrain, False, video.MAX_STEPS, render_mode="rgb_array")
        clips.append(video.draw_tiles(steps, title, format_caption))
    video.write_gif(path, clips)


def publish_agents(log_dir: Path = Path("runs"), out: Path = Path(".")) -> None:
    """Copy and record each arm's median seed.

    Args:
        log_dir: holds the study's run directories
        out: reads OUT/results/agents.csv, and writes OUT/agents/ and OUT/figures/landers.gif
    """
    torch.set_num_threads(1)
    study = read_arms(out / "results", "agents")
    run_names = [get_median_run(arm).run for arm in study.values()]
    directories = dict(zip(study, find_runs_by_name(run_names, log_dir), strict=True))
    for arm_name, source in directories.items():
        target = out / "agents" / get_directory_name(arm_name)
        write_files({target / name: (source / name).read_bytes() for name in FILE_NAMES})
    record_landers(directories, out / "figures/landers.gif")


if __name__ == "__main__":
    with report_errors():
        tyro.cli(publish_agents)
