import pytest

from rollproof.envhost.client import Environment
from tests.scripted import TOYBOX


@pytest.fixture
async def host(toybox_python, tmp_path):
    """Opens a class of `toybox.guarded` in its real process."""
    opened = []

    def host(name, judge=None, call_seconds=120, **args):
        changes = {"entry": f"toybox.guarded:{name}", "args": args, "call_seconds": call_seconds}
        opened.append(Environment(TOYBOX.model_copy(update=changes), toybox_python, tmp_path / "host.log", judge))
        return opened[-1]

    yield host
    for environment in opened:
        await environment.close()
