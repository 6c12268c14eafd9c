"""Loads saved agents, plays them and films them."""
