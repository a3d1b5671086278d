"""What is particular to the Monty REPL."""

import socket
import sys

import psutil
import pytest

from rollproof.harness.refusals import MONTY_MODULES
from tests.harness.repls import MISTAKES, REFUSED, outputs, playing, run_each
from tests.scripted import block


@pytest.fixture
def rlm(play):
    return playing(play, "monty")


async def test_code_reaches_no_file_process_variable_or_socket(rlm, tmp_path, monkeypatch):
    (secret := tmp_path / "secret").write_text("hunter2")
    monkeypatch.setenv("SECRET", "hunter2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        shown = await outputs(
            rlm,
            f"open('{secret}').read()",
            f"from pathlib import Path\nPath('{tmp_path}/new').write_text('x')",
            "import os\nos.getenv('SECRET')",
            f"import subprocess\nsubprocess.run(['touch', '{tmp_path}/new'])",
            f"import socket\nsocket.create_connection({server.getsockname()})",
        )
    assert all("Error" in text and "hunter2" not in text for text in shown), shown
    assert not (tmp_path / "new").exists()


async def test_a_worker_that_is_killed_is_an_error(rlm, renderer):
    def reply(prompt):
        if "(no output)" in prompt:
            for child in psutil.Process().children(recursive=True):
                if "monty" in child.name():
                    child.kill()
        return block("x = 1")

    episode = await rlm(reply)
    assert episode.reward is None and "sandbox crashed" in episode.error


async def test_sleep_returns_at_once(rlm):
    assert await outputs(rlm, "import time\ntime.sleep(10**6)\n1") == ["1"]


async def test_refusals_are_counted_apart_from_mistakes(rlm):
    episode = await rlm([*map(block, ["import heapq", "1 / 0", "1", "del x"]), "Done."])
    assert (episode.counts["code_errors"], episode.counts["monty_refusals"]) == (3, 2)


@pytest.mark.parametrize("codes, refused", [(REFUSED, True), (MISTAKES, False)])
async def test_what_monty_lacks_is_told_from_what_cpython_would_raise_too(codes, refused):
    outcomes = await run_each("monty", codes)
    assert {code: one.output for code, one in outcomes.items() if (one.failed, one.refused) != (True, refused)} == {}


async def test_an_error_that_names_a_module_does_not_get_it_imported():
    errors = [
        "AttributeError(\"module 'this' has no attribute 's'\")",
        "ImportError(\"cannot import name 's' from 'this'\")",
        "ModuleNotFoundError(\"No module named 'this.s'\")",
    ]
    outcomes = await run_each("monty", [f"raise {error}" for error in errors])
    assert not any(outcome.refused for outcome in outcomes.values()) and "this" not in sys.modules


async def test_the_list_of_montys_modules_is_complete():
    outcomes = await run_each("monty", [f"import {name}" for name in sys.stdlib_module_names])
    assert {code.split()[1] for code, outcome in outcomes.items() if not outcome.failed} == set(MONTY_MODULES)
