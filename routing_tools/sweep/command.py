"""Train scripts on several seeds, on all cores, and compare them.

Run it again, and it trains only what is missing. Options that are not listed here go to every arm:

    python scripts/sweep.py ppo_target_decoupled.py "ppo_mine.py --floor 0.8" --seeds 10 --env-id Acrobot-v1
    python scripts/sweep.py ppo_mine.py --grid floor 0.2 0.5 0.8
"""

from dataclasses import dataclass, field

import tyro

from routing_analysis.console import InputError, report_errors

from .arms import expand_grid, get_flags, parse_arm
from .sweeping import Options, Sweep


@dataclass
class Args(Options):
    # Each is a script or a diff of one, and its options, in one pair of quotes. They come first.
    arms: tyro.conf.Positional[tuple[str, ...]] = ()
    seeds: int = 5  # run seeds 1 to this in every arm
    # An option, then the values to try; quote a value of several numbers. Give it once or twice.
    grid: tyro.conf.UseAppendAction[list[list[str]]] = field(default_factory=list)
    env_ids: tuple[str, ...] = ()  # run every arm on each of these envs
    names: dict[str, str] = field(default_factory=dict)  # pairs: an arm, then what to call it
    name: str = "sweep"  # of the table, and of the directories of runs and figures


def run_sweep(args: Args, shared_options: list[str]) -> None:
    names = [args.names.get(command, command) for command in args.arms]
    if not names or len(set(names)) < len(names) or set(args.names) - set(args.arms):
        raise InputError("give distinct arms first; --names must map arms to distinct names")
    grid = {argv[0].replace("-", "_"): argv[1:] for argv in args.grid if argv}
    if len(grid) != len(args.grid) or len(grid) > 2 or not all(grid.values()):
        raise InputError("--grid takes an option and its values, for at most two distinct options")
    if args.env_ids:
        if "env_id" in grid or "--env-id" in get_flags(shared_options):
            raise InputError("give --env-id or --env-ids, and not both")
        grid["env_id"] = list(args.env_ids)
    bases = [
        parse_arm(name, command, args.seeds, shared_options)
        for name, command in zip(names, args.arms, strict=True)
    ]
    if unknown := [option for option in grid if not any(arm.has_option(option) for arm in bases)]:
        raise InputError(f"--grid names {unknown[0]!r}, which is an option of no arm")
    arms = [arm for base in bases for arm in expand_grid(base, grid)]
    Sweep(args.name, arms, args).run()


def main() -> None:
    with report_errors():
        run_sweep(*tyro.cli(Args, description=__doc__, return_unknown_args=True))
