"""A session is closed however its episode ends, and an environment sets its own limits."""

import asyncio

import pytest

from rollproof.envhost import client
from rollproof.envhost.client import Task
from rollproof.errors import EpisodeError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "events"


def task(file, **data):
    return Task("held", {"file": str(file), **data})


async def test_a_session_is_closed_once_and_an_error_there_is_only_logged(host, file, tmp_path):
    environment = host("Holding")
    for closing in ("fine", "raise"):
        async with environment.session(task(file, closing=closing)) as session:
            assert await session.score() == (1, {})
        assert file.read_text() == "started\nclosed\n"
    assert "it would not close" in (tmp_path / "host.log").read_text()
    with pytest.raises(EpisodeError, match="seconds must be a positive number"):
        async with environment.session(task(file, seconds=-1)):
            pass
    assert file.read_text() == "started\nclosed\n"


@pytest.mark.parametrize(("starting", "cancels"), [(0, 1), (0.5, 1), (0.5, 2)])
async def test_a_cancelled_episode_is_closed_before_the_host_stops(host, file, starting, cancels):
    environment = host("Holding")

    async def play():
        async with environment.session(task(file, starting=starting)) as session:
            await session.use("wait", {"seconds": 600})

    playing = asyncio.create_task(play())
    while not file.exists():
        await asyncio.sleep(0.01)
    for _ in range(cancels):
        await asyncio.sleep(0.05)
        playing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await playing
    await environment.close()
    assert file.read_text() == "started\nclosed\n"


async def test_a_close_that_hangs_costs_no_episode(host, file, monkeypatch):
    monkeypatch.setattr(client, "CLOSE_SECONDS", 0.1)
    environment = host("Holding")
    async with environment.session(task(file, closing="hang")) as other:
        async with environment.session(task(file, closing="hang")):
            pass
        assert await other.score() == (1, {})


async def test_what_an_environment_declares_reaches_the_client(host, file):
    environment = host("Holding", call_seconds=0.05)
    async with environment.session(task(file, seconds=7)) as session:
        assert (await session.use("wait", {"seconds": 0.3})).value == "Waited."
    assert session.seconds == 7
    assert environment.skipped == {"big": "needs a GPU"}
