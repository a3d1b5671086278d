import contextlib
import subprocess

import pytest
from filelock import FileLock

from rollproof.paths import SHIPPED
from terminal_bench import TerminalBench, TerminalBenchOptions
from tests.terminal_bench.containers import ARGS, BASE, left, podman


@pytest.fixture(scope="session")
def base_image(home):
    """Made from Debian's packages, since no test may reach an image registry."""
    (folder := SHIPPED / ".rollproof" / "base-image").mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROLLPROOF_CACHE", str(home / "cache"))
        with FileLock(folder / "lock"):
            if not podman("images", "--quiet", BASE):
                root = folder / "root.tar"
                subprocess.run(["mmdebstrap", "--quiet", "--variant=essential", "bookworm", root], check=True)
                podman("import", root, BASE)
                root.unlink()
        yield BASE


@pytest.fixture
def start(base_image, tmp_path):
    """Opens a session, in this process, on the one task in `tmp_path`. Afterwards no container may be left."""

    @contextlib.asynccontextmanager
    async def opened(**args):
        environment = TerminalBench(TerminalBenchOptions(**ARGS | {"tasks_dir": tmp_path, "eval_share": 1} | args))
        (task,) = environment.tasks("eval", 2, 0)
        session = await environment.start(task)
        try:
            yield session
        finally:
            await session.close()

    yield opened
    assert left() == []
