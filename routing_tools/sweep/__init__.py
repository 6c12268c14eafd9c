"""Trains the runs that a comparison lacks, and keeps its table and figures."""
