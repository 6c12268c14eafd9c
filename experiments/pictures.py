"""python -m experiments.pictures --out docs"""

import tyro

from routing_analysis.console import report_errors

from .publish.doc_figures import write_figures

with report_errors():
    tyro.cli(write_figures)
