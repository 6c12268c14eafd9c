"""Imported first by each command here, so that it works in a clone with nothing installed."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
