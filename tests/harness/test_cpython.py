"""What is particular to the CPython REPL, under the real bubblewrap."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
import uuid

import psutil
import pytest

from rollproof.harness import bubblewrap
from rollproof.harness.cpython import PROCESSES
from rollproof.paths import SHIPPED
from tests.harness.repls import MISTAKES, REFUSED, outputs, playing, run_each
from tests.scripted import block, play_all, said

pytestmark = pytest.mark.servers
RESTARTED = "The REPL was restarted, and its variables are gone."


@pytest.fixture
def rlm(play):
    return playing(play, "cpython")


@pytest.fixture
def sleeper():
    """Code that leaves a detached process running, and a function that finds it."""
    name = str(uuid.uuid4())
    code = f"import subprocess\nsubprocess.Popen(['{name}', '600'], executable='sleep', start_new_session=True)\n"
    return code, lambda: [one for one in psutil.process_iter(["cmdline"]) if (one.info["cmdline"] or [""])[0] == name]


@pytest.mark.parametrize("codes, failed", [(REFUSED, False), (MISTAKES, True)])
async def test_it_runs_what_monty_refuses_and_raises_on_the_mistakes(codes, failed):
    outcomes = await run_each("cpython", codes)
    assert {code: one.output for code, one in outcomes.items() if (one.failed, one.refused) != (failed, False)} == {}


async def test_threads_processes_and_coroutines_work_and_their_output_comes_back_in_order(rlm):
    cases = {
        "import os, sys\nprint(1); os.system('echo 2 >/dev/stderr; python -c \"print(3)\"'); sys.stderr.write('4 ')": (
            "1\n2\n3\n4 2"
        ),
        "from concurrent.futures import *\nlist(ThreadPoolExecutor(8).map(echo, 'abcdefgh')) == [*'abcdefgh']": "True",
        "import multiprocessing\ndef f(x): return -x\nwith multiprocessing.Pool(2) as p: print(p.map(f, [1]))": "[-1]",
        "import asyncio\nasync def g(x): return await echo(x)\nawait asyncio.gather(g('a'), g('b'))": "['a', 'b']",
        "asyncio.run(g('c'))": "c",
        "open('mine.py', 'w').write('x = 7')\nimport mine\nmine.x": "7",
        "if os.fork(): os.wait(); print('parent')\nelse: print('child')": "child\nparent",
        "os.write(1, b'\\xff')\nraise KeyError('\\ud800 é')": "\ufffdKeyError: '\\ud800 é'",
        "input()": "EOFError: EOF when reading a line",
        "print('bye'); exit()": "bye",
        "mine.x": "7",
    }
    assert await outputs(rlm, *cases, limits={"turns": 20}) == list(cases.values())


async def test_code_sees_none_of_the_users_files_variables_or_sockets(rlm, tmp_path, monkeypatch, toybox_python):
    (secret := tmp_path / "secret").write_text("hunter2")
    monkeypatch.setenv("SECRET", "hunter2")
    paths = [secret, SHIPPED / "pyproject.toml", toybox_python, pytest.__file__, "/etc/passwd"]
    packages = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
    with socket.create_server(("127.0.0.1", 0)) as server:
        files, installed, variables, connected = await outputs(
            rlm,
            f"import os, glob\n[path for path in {list(map(str, paths))} if os.path.lexists(path)]",
            f"glob.glob('{packages}/*')",
            "os.system('env; cat /proc/*/environ')",
            f"import socket\nsocket.create_connection({server.getsockname()})",
        )
    assert (files, installed) == ("[]", "[]")
    assert "HOME=/tmp" in variables and "hunter2" not in variables
    assert connected.startswith("ConnectionRefusedError")


async def test_a_run_folder_among_the_systems_files_is_hidden(tmp_path, monkeypatch):
    for name in ("run", "project", "system"):
        (tmp_path / "lib" / name).mkdir(parents=True)
        (tmp_path / "lib" / name / "file").touch()
    monkeypatch.setattr(bubblewrap, "_SYSTEM", (*bubblewrap._SYSTEM, tmp_path / "lib"))
    monkeypatch.chdir(tmp_path / "lib/project")
    code = f"import glob\nglob.glob('*/file', root_dir='{tmp_path}/lib')"
    assert (await run_each("cpython", [code], run={"dir": "../run"}))[code].output == "['system/file']"


async def test_only_a_small_private_tmp_is_writable(rlm):
    find = "import os\n[f for f in ['/', '/dev', '/dev/shm', '/repl', '/usr/lib', '/tmp'] if os.access(f, os.W_OK)]"
    fill = "with open('big', 'wb') as file:\n  for _ in range(100): file.write(bytes(2**20))"
    writable, full = await outputs(rlm, find, fill)
    assert writable == "['/dev/shm', '/tmp']" and "No space left" in full
    assert await outputs(rlm, "import os\nos.listdir('/tmp')") == ["[]"]


async def test_each_repl_has_its_own_limit_on_processes(toybox, renderer):
    flood = (
        "import subprocess\nstarted = []\ntry:\n  for _ in range(99): started += [subprocess.Popen(['sleep', '600'])]\n"
        "except BlockingIOError:\n  print(len(started))"
    )

    def reply(prompt):
        return "Done." if prompt.count("<|im_start|>user") > 1 else block(flood)

    harness = {"name": "rlm", "repl": "cpython", "code_seconds": 60}
    for episode in await play_all(reply, [{}] * 3, harness=harness, environment=toybox, renderer=renderer):
        assert PROCESSES - 3 <= int(said(episode, "tool")[0]) < PROCESSES


def to_socket(data):
    return f"import os, time\nos.write(4, {data})\ntime.sleep(600)"


@pytest.mark.parametrize(
    "code, error",
    [
        ("import time\ntime.sleep(600)", "TimeoutError"),
        ("while True:\n  try: add(1, 2)\n  except ValueError: pass", "TimeoutError"),
        ("import os\nos.system('yes')", "output limit"),
        ("import os\nos._exit(1)", "process ended"),
        ("import os\nos.closerange(0, 100)", "process ended"),
        (to_socket(r"b'\xff nonsense\n'"), "own connection"),
        (to_socket(r"b'[' * 10**5 + b'\n'"), "own connection"),
        (to_socket(r"""b'{"error": 1}\n'"""), "own connection"),
        (to_socket(r"""b'{"function": "score", "arguments": "[[], {}]"}\n'"""), "own connection"),
        (to_socket("b'a' * 10**7"), "arguments are over"),
    ],
)
async def test_what_breaks_the_repl_costs_only_the_repl(rlm, code, error):
    first, second = await outputs(rlm, code, "add(1)['total']", harness={"code_seconds": 2, "observation_chars": 400})
    assert error in first and first.endswith(RESTARTED) and second == "1"


async def test_the_limit_on_memory_cannot_be_raised_and_holds_for_children(rlm):
    lift = "import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    lifted, child = await outputs(rlm, lift, "import os\nos.system('python -c \"bytearray(2**28)\"')")
    assert lifted.startswith("ValueError") and "MemoryError" in child


async def test_an_episode_leaves_no_process_or_descriptor(rlm, sleeper):
    code, find = sleeper
    await outputs(rlm, "1")
    before, seen = psutil.Process().num_fds(), []

    def reply(prompt):
        seen.append(len(find()))
        return block(code) if len(seen) == 1 else "Done."

    await rlm(reply)
    assert (seen, find()) == ([0, 1], []) and psutil.Process().num_fds() <= before


def test_the_sandbox_dies_with_a_parent_that_is_killed(sleeper):
    code, find = sleeper
    program = (
        "import asyncio, os\nfrom tests.harness.repls import run_each\n"
        "asyncio.run(run_each('cpython', [os.environ['CODE']]))"
    )
    variables = os.environ | {"CODE": f"{code}while True: pass"}
    with subprocess.Popen([sys.executable, "-c", program], cwd=SHIPPED, env=variables) as parent:
        while not find():
            assert parent.poll() is None
            time.sleep(0.05)
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    alive = psutil.wait_procs(family, timeout=10)[1]
    assert len(family) >= 3 and [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []
