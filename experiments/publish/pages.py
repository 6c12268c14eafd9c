"""Compute the docs' tables from the studies' tables of runs, with no training.

python scripts/claims.py            # from docs/results
python scripts/claims.py results    # from those that reproduce.py wrote for you
python scripts/claims.py --write    # put them into the docs
"""

import re
from dataclasses import dataclass
from pathlib import Path

import tyro
from tabulate import tabulate

from routing_analysis.console import InputError, report_errors, warn
from routing_analysis.files import write_files

from . import lander_tables, learner_tables, paper_tables, speed_tables, task_tables

# tabulate_NAME takes the directory of results, and yields the rows of the docs' table NAME.
TABLES = {
    name.removeprefix("tabulate_"): function
    for module in (lander_tables, learner_tables, task_tables, paper_tables, speed_tables)
    for name, function in vars(module).items()
    if name.startswith("tabulate_")
}
ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOT = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)


@dataclass
class Args:
    directory: tyro.conf.Positional[Path] = ROOT / "docs/results"  # holds the studies' tables
    write: bool = False  # replace the tables in README.md and docs/, and print nothing


def compute_tables(directory: Path) -> dict[str, str]:
    """Returns the Markdown of each table that `directory` has the data for."""
    tables = {}
    for name, tabulate_rows in TABLES.items():
        try:
            if rows := list(tabulate_rows(directory)):
                text = tabulate(rows, "keys", "github", disable_numparse=True)
                tables[name] = re.sub(r"-{4,}", "---", re.sub(" +", " ", text))
        except (FileNotFoundError, KeyError) as error:
            warn(f"no table {name}: it needs {getattr(error, 'filename', error)}")
    return tables


def fill_slots(page: str, tables: dict[str, str]) -> str:
    return SLOT.sub(lambda x: f"{x[1]}\n{tables[x[2]]}\n\n{x[3]}" if x[2] in tables else x[0], page)


def main() -> None:
    with report_errors():
        args = tyro.cli(Args, description=__doc__)
        if not (tables := compute_tables(args.directory)):
            raise InputError(f"{args.directory} has no study with two or more seeds in an arm")
        if args.write:
            write_files({x: fill_slots(x.read_text("utf-8"), tables).encode() for x in PAGES})
        else:
            print(*(f"{name}\n{text}" for name, text in tables.items()), sep="\n\n")
