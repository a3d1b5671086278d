"""What the doctor found of one part of the machine, and how it runs a program to find out."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rollproof.redaction import without_credentials


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "missing"]
    """A `warning` stops no feature."""
    detail: str
    advice: str = ""


class UnusableError(Exception):
    """Why a part is missing, and then any advice that fits better than the part's usual."""


async def output_of(*command: str, variables: Mapping[str, str] = {}, expect: int = 0) -> str:
    """Its standard output. Files take it, not pipes, which a daemon that the program starts would hold open."""
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        except FileNotFoundError:
            raise UnusableError(f"{command[0]} is not on PATH") from None
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await asyncio.wait([asyncio.create_task(process.wait())], timeout=1)  # one stuck in a driver never ends
            raise
        out.seek(0)
        err.seek(0)
        if status != expect:
            last = [f"exit status {status}", *err.read().strip().splitlines()][-1]
            raise UnusableError(without_credentials(last)[:300])
        return out.read().strip()


async def python_says(code: str, variables: Mapping[str, str] = {}) -> str:
    """In a process of its own, since a heavy library is slow to import and can crash or hang."""
    return await output_of(sys.executable, "-P", "-c", code, variables=variables)
