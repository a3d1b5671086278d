"""What an environment's process and its children print, on its way to the log."""

import asyncio
import os
import threading
from pathlib import Path
from typing import BinaryIO

from rollproof.redaction import Redactor

TAIL_BYTES = 2000
DRAIN_SECONDS = 1
"""A child that left the process group, such as a container's monitor, can hold the pipe open for ever."""


class Log:
    def __init__(self, path: Path, redactor: Redactor) -> None:
        self._path, self._copying = path, None
        self.inlet: BinaryIO = path.open("ab", buffering=0)
        """For the process to write to. Close it once the process has it."""
        if redactor:
            reading, writing = os.pipe()
            arguments = (os.fdopen(reading, "rb", buffering=0), self.inlet, redactor)
            self._copying = threading.Thread(target=_copy, args=arguments, daemon=True)
            self._copying.start()
            self.inlet = os.fdopen(writing, "wb")

    async def drain(self) -> None:
        """Once the process has ended."""
        if self._copying:
            await asyncio.to_thread(self._copying.join, DRAIN_SECONDS)

    def tail(self) -> str:
        if not self._path.exists():
            return ""
        with self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read(TAIL_BYTES).decode(errors="replace").rstrip()


def _copy(source: BinaryIO, file: BinaryIO, redactor: Redactor) -> None:
    with source, file:
        for text in redactor.stream(iter(lambda: source.read(2**16), b"")):
            file.write(text.encode())
