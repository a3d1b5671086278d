"""Installing a pin with uv, once."""

import hashlib
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import uv
from filelock import FileLock

from rollproof.errors import RunError
from rollproof.paths import SHIPPED, home
from rollproof.pins import commands, content, submodules
from rollproof.pins.pin import Pin
from rollproof.pins.resolver import ensure_package

ENVKIT = SHIPPED / "envs" / "envkit"
RECEIPT = "installed.json"


@dataclass(frozen=True)
class Installation:
    python: Path
    packages: list[str]
    """Everything in the virtual environment, as `name==version`."""


def installed(pin: Pin) -> Installation | None:
    return _finished(_slot(pin))


def install(pin: Pin) -> Installation:
    slot = _slot(pin)
    if installation := _finished(slot):
        return installation
    with FileLock(slot.with_suffix(".lock")):
        return _finished(slot) or _build(pin, slot)


def _slot(pin: Pin) -> Path:
    envkit = content.content_hash(ENVKIT) if pin.with_envkit else ""
    interpreter = [sys.version, sys.base_prefix]
    key = json.dumps([pin.commit, pin.subdirectory, pin.content_hash, pin.requirement, envkit, interpreter])
    return home() / "pins" / f"{pin.kind}-{hashlib.sha256(key.encode()).hexdigest()[:20]}"


def _finished(slot: Path) -> Installation | None:
    for receipt in slot.glob(f"*/{RECEIPT}"):
        if (python := receipt.parent / "bin" / "python").exists():
            return Installation(python, json.loads(receipt.read_text())["packages"])
    return None


def _build(pin: Pin, slot: Path) -> Installation:
    # Each attempt gets a new folder, since the uv of a killed one may still be writing to its own for a moment.
    shutil.rmtree(slot, ignore_errors=True)
    slot.mkdir(parents=True, exist_ok=True)
    venv = Path(tempfile.mkdtemp(prefix="venv-", dir=slot))
    python = venv / "bin" / "python"
    purpose = f"install {pin.requirement or Path(pin.folder or '', pin.subdirectory).name or pin.commit}"
    program = (uv.find_uv_bin(), "--quiet", "--color=never")
    # Builds start from a copy at a new path. They leave nothing in the user's folder, and uv, which caches a build by
    # its path and notices few edits, has nothing stale to serve.
    with tempfile.TemporaryDirectory(prefix="source-", dir=slot) as scratch:
        arguments = [_stage(pin, Path(scratch) / "package")]
        if pin.with_envkit:
            content.copy(ENVKIT, envkit := Path(scratch) / "envkit")
            arguments += [envkit.as_uri(), "--no-sources-package=rollproof-envkit"]
        commands.run(purpose, *program, "venv", "--no-project", "--python", sys.executable, venv)
        commands.run(purpose, *program, "pip", "install", "--python", python, "--no-editable", *arguments)
    packages = commands.run(purpose, *program, "pip", "list", "--python", python, "--format=freeze")
    draft = venv / f"{RECEIPT}.draft"
    draft.write_text(json.dumps({"pin": pin.describe(), "packages": packages}, indent=2))
    draft.replace(venv / RECEIPT)
    return Installation(python, packages)


def _stage(pin: Pin, destination: Path) -> str:
    """Put the pinned files at `destination`, and return what to ask uv for."""
    if pin.kind == "submodule":
        submodules.check_out(pin, destination)
        package = destination / pin.subdirectory
        ensure_package(package, f"env.path ({pin.subdirectory or 'the root'} of its submodule, at {pin.commit[:12]})")
        return package.as_uri()
    if pin.folder is None:
        return pin.requirement
    content.copy(pin.folder, destination)
    if not destination.exists() or content.content_hash(destination) != pin.content_hash:
        raise RunError(f"{pin.folder} changed after this run recorded its hash. Start the run again")
    return destination.as_uri()
