import asyncio
from multiprocessing import resource_tracker

import pytest

from tests.faults.stages import of_home, sit, striking, survivors


@pytest.fixture(scope="session")
def unbroken(prefect_server, tiny_folder, tmp_path_factory):
    """The run that nothing happened to, although its environment prints all the time."""
    with striking([], None):
        return asyncio.run(sit(tiny_folder, tmp_path_factory.mktemp("unbroken")))


@pytest.fixture
def nothing_left(home, prefect_server):
    resource_tracker.ensure_running()  # pytest's own, which the first progress bar would otherwise start in mid-test
    before = set(of_home(home))
    yield
    assert [process.cmdline() for process in survivors(set(of_home(home)) - before)] == []
