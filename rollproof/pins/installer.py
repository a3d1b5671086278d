"""Installing a pin, once."""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from rollproof.paths import SHIPPED
from rollproof.pins import content, slots
from rollproof.pins.build import Build
from rollproof.pins.pin import Pin

ENVKIT = SHIPPED / "envs" / "envkit"


@dataclass(frozen=True)
class Installation:
    python: Path
    packages: list[str]
    """Everything in the virtual environment, as `name==version`."""


def installed(pin: Pin) -> Installation | None:
    return _finished(_slot(pin))


def install(pin: Pin) -> Installation:
    """From then on, and until this process ends, the installation cannot be pruned."""
    slots.hold(slot := _slot(pin))
    if installation := _finished(slot):
        return installation
    with FileLock(slot.with_suffix(".lock")):
        return _finished(slot) or _build(pin, slot)


def _slot(pin: Pin) -> Path:
    envkit = content.content_hash(ENVKIT) if pin.with_envkit else ""
    interpreter = [sys.version, sys.base_prefix]
    return slots.slot(pin.kind, [*pin.identity(), envkit, interpreter, *(each.identity() for each in pin.dependencies)])


def _finished(slot: Path) -> Installation | None:
    for receipt in slot.glob(f"*/{slots.RECEIPT}"):
        if (python := receipt.parent / "bin" / "python").exists():
            return Installation(python, json.loads(receipt.read_text())["packages"])
    return None


def _build(pin: Pin, slot: Path) -> Installation:
    # Each attempt gets a new folder, since the uv of a killed one may still be writing to its own for a moment.
    shutil.rmtree(slot, ignore_errors=True)
    slot.mkdir(parents=True, exist_ok=True)
    venv = Path(tempfile.mkdtemp(prefix="venv-", dir=slot))
    with tempfile.TemporaryDirectory(prefix="source-", dir=slot) as scratch:
        # The home may be in the user's repository, and hatchling leaves out what the nearest .gitignore names.
        Path(scratch, ".gitignore").touch()
        packages = Build(pin, ENVKIT if pin.with_envkit else None, venv, Path(scratch)).run()
    draft = venv / f"{slots.RECEIPT}.draft"
    draft.write_text(json.dumps({"name": pin.name, "pin": pin.describe(), "packages": packages}, indent=2))
    draft.replace(venv / slots.RECEIPT)
    return Installation(venv / "bin" / "python", packages)
