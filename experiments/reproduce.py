"""Run one of our studies, as sweep.py would. Run it again to resume.

Options that are not listed here go to the training scripts:

    python scripts/reproduce.py quick
    python scripts/reproduce.py defaults --seeds 5 --env-id Acrobot-v1
"""

from dataclasses import dataclass

import tyro

from routing_analysis.console import InputError, report_errors
from routing_tools.sweep.arms import expand_grid, parse_arm
from routing_tools.sweep.sweeping import Options, Sweep

from .studies import STUDIES


@dataclass
class Args(Options):
    study: tyro.conf.Positional[str] = tyro.MISSING  # one of those in experiments/studies.py
    seeds: int | None = None  # run seeds 1 to this in every arm, in place of the study's own size
    arms: tuple[str, ...] = ()  # train only these for now; the table keeps every finished run


def reproduce_study(args: Args, shared_options: list[str]) -> None:
    if args.study not in STUDIES:
        raise InputError(f"the study must be among {list(STUDIES)}")
    arms = []
    for name, command, seeds, *grid in STUDIES[args.study]:
        seeds = seeds if args.seeds is None else args.seeds
        base = parse_arm(name, command, seeds, shared_options)
        arms += expand_grid(base, grid[0] if grid else {})
    if not set(args.arms) <= set(names := dict.fromkeys(arm.name for arm in arms)):
        raise InputError(f"--arms must be among {list(names)}")
    Sweep(args.study, arms, args).run(arm_names=args.arms)


def main() -> None:
    with report_errors():
        reproduce_study(*tyro.cli(Args, description=__doc__, return_unknown_args=True))
