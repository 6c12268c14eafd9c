"""Reads run directories and tables, and computes statistics and figures. It never imports torch."""

from .runs import Run, load_runs

__all__ = ["Run", "load_runs"]
