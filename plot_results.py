"""Draw the paper's figures and tables of final scores from TensorBoard logs or sweep tables.

Runs with the same settings and code form a group. The seed is the unit of every interval and test.

    python plot_results.py runs --out figures
"""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from routing_analysis.console import report_errors
from routing_analysis.curves import RETURN
from routing_analysis.files import check_writable
from routing_analysis.groups import group_runs, read_inputs
from routing_analysis.report import ReportOptions, write_report
from routing_analysis.summaries import check_references


@dataclass
class Args(ReportOptions):
    # Directories to search for runs, at any depth, or sweep tables such as results/quick.csv
    dirs: tyro.conf.Positional[tuple[Path, ...]] = (Path("runs"),)
    out: Path = Path("figures")  # the directory for the figures and tables
    names: dict[str, str] = field(default_factory=dict)  # pairs: a group's label, then a new one
    return_tag: str = RETURN  # the scalar that holds the return, for other libraries' logs


def plot_results(args: Args) -> None:
    check_writable(args.out)
    rows = read_inputs(args.dirs, args.tags, args.return_tag)
    check_references(args.reference, rows.env.unique().tolist())
    results = group_runs(rows, args.names)
    write_report(results, args, args.out)


def main() -> None:
    with report_errors():
        plot_results(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
