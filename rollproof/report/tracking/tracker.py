"""The run's side of tracking: a child process that follows the folder, and that the run never depends on."""

import asyncio
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from rollproof.report.tracking.address import run_page, ui_command
from rollproof.report.tracking.record import Copy, current_copy

_QUIET_SECONDS = 10


class Tracker:
    def __init__(self, folder: Path, process: asyncio.subprocess.Process, say: Callable[[str], None]) -> None:
        self._folder, self._process, self._say = folder, process, say
        self._problem = ""
        self._listening = asyncio.create_task(self._listen())

    @classmethod
    async def start(cls, folder: Path, say: Callable[[str], None]) -> Self:
        with (folder / "logs" / "mlflow.log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "rollproof.report.tracking.upload", folder),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the run, which still needs it afterwards
            )
        return cls(folder, process, say)

    async def finish(self, seconds: float) -> tuple[bool, str]:
        """Wait at most so long for a last pass. Returns whether it was completed, and what to tell the user."""
        assert self._process.stdin
        try:
            self._process.stdin.write(b".")
            if not (await asyncio.wait([self._listening], timeout=_QUIET_SECONDS))[0] and seconds > _QUIET_SECONDS:
                self._say("waiting for MLflow; Ctrl-C leaves the rest to `rollproof upload`")
                await asyncio.wait([self._listening], timeout=seconds - _QUIET_SECONDS)
            problem = self._problem if self._listening.done() else f"it took over {seconds:.0f} s"
        finally:
            if self._process.returncode is None:
                self._process.kill()
            self._process.stdin.close()
        if await self._listening == 0 and (copy := current_copy(self._folder)):
            return True, whereabouts(copy)
        return False, (
            f"MLflow is not up to date: {problem or 'see logs/mlflow.log'}\n"
            f"Nothing is lost. To upload the run: {upload_command(self._folder)}"
        )

    async def _listen(self) -> int:
        assert self._process.stdout
        async for line in self._process.stdout:
            first, self._problem = not self._problem, line.decode(errors="replace").strip()
            if first:
                self._say(f"MLflow is behind, and the run goes on: {self._problem}")
        return await self._process.wait()


def upload_command(folder: Path) -> str:
    return f"rollproof upload {shlex.quote(str(folder))}"


def whereabouts(copy: Copy) -> str:
    page = run_page(copy.experiment_id, copy.run_id)
    return f"MLflow: {page}" if page else f"MLflow run {copy.run_id}: {ui_command()}"
