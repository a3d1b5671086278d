"""Where rollproof finds what it ships, and where it keeps its state."""

import os
from pathlib import Path

SHIPPED = Path(__file__).resolve().parent.parent
"""The folder that holds the shipped `conf/` and `envs/`."""


def home() -> Path:
    return Path(os.environ.get("ROLLPROOF_HOME") or ".rollproof").expanduser().resolve()
