"""The test packages, really installed with the releases of verifiers that they resolve to."""

import contextlib
import re
from pathlib import Path

import pytest

from rollproof import pins
from rollproof.config import EnvSettings
from rollproof.config.taskset import BRIDGE_ENTRY
from rollproof.envhost.client import Environment
from tests.scripted import call

PACKAGES = Path(__file__).with_name("packages")
OLDER = "0.4.0"


def on_older(*values, release=OLDER):
    """A case whose last parameter is an older release of verifiers, which CI has no time to install."""
    return pytest.param(*values, release, marks=pytest.mark.acceptance)


def env_of(taskset, release=None, **args):
    path = PACKAGES / ("ledger" if taskset == "ledger" else "shelf")
    pinned, args = [f"verifiers=={release}"] if release else [], {"taskset": taskset, **args}
    return EnvSettings(name="verifiers", entry=BRIDGE_ENTRY, path=str(path), also_install=pinned, args=args)


def python_of(taskset, release=None):
    return pins.install(pins.resolve(env_of(taskset, release))).python


@contextlib.asynccontextmanager
async def hosted(folder, taskset, release=None, **args):
    environment = Environment(env_of(taskset, release, **args), python_of(taskset, release), folder / "environment.log")
    try:
        yield environment
    finally:
        await environment.close()


async def all_tasks(environment):
    return [task for split in ("train", "eval") for task in await environment.tasks(split, 10**4, 0)]


def player(text):
    """A model, as a function of the conversation so far. It is right on every other task."""
    if word := re.search(r"capitals: (\w+)", text):
        return word[1].upper() if word[1].endswith("a") else f"{word[1]}?"
    if numbers := [int(number) for number in re.findall(r"Add (\d+)", text)]:
        return str(sum(numbers) if numbers[0] % 2 else numbers[-1])
    place, number = re.search(r"What is in (\w+) (\d+)", text).groups()
    if found := re.search(r"\d+ coins", text):
        return found[0] if int(number) % 2 else "Nothing."
    return call("locker_open", number=int(number)) if place == "locker" else call("balance", account=int(number))
