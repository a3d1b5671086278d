"""One life of an environment's process, and the requests in flight on its pipe."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
from pathlib import Path
from typing import Any, Self

from rollproof.errors import ConfigError, EpisodeError
from rollproof.paths import home

ANSWER_BYTES = 64 * 2**20

# The rest of this process's variables, where its secrets are, stay here.
PASSED_VARIABLES = (
    *("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "XDG_CACHE_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("HF_HOME", "HF_ENDPOINT", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET"),
)


class HostProcess:
    def __init__(self, process: asyncio.subprocess.Process, log: Path) -> None:
        self._process, self._log = process, log
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[tuple[str, Any]]] = {}
        self.ended: str | None = None
        """Why the process is gone."""
        self._reading = asyncio.create_task(self._read())

    @classmethod
    async def spawn(cls, python: Path, log: Path) -> Self:
        variables = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ} | {
            "ROLLPROOF_CACHE": str(home() / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONHASHSEED": "0",  # the order of a set of strings must not change the tasks
        }
        with log.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *(python, "-P", "-u", Path(__file__).with_name("server.py")),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=output,
                env=variables,
                limit=ANSWER_BYTES,
                start_new_session=True,
            )
        return cls(process, log)

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def send(self, method: str, **arguments: Any) -> int:
        """A request whose answer nobody waits for."""
        assert self._process.stdin
        number = next(self._numbers)
        if not self.ended:
            self._process.stdin.write(json.dumps([number, method, arguments]).encode() + b"\n")
        return number

    async def request(self, method: str, seconds: float, **arguments: Any) -> Any:
        if self.ended:
            raise EpisodeError(self.ended)
        number = self.send(method, **arguments)
        answer = self._pending[number] = asyncio.get_running_loop().create_future()
        # The watchdog outlives a cancelled wait: a call that hangs after its episode's time ran out is still a hang.
        hung = f"The environment did not answer {method}() within {seconds:g} s, and was stopped."
        watchdog = asyncio.get_running_loop().call_later(seconds, self._end, hung)
        answer.add_done_callback(lambda _: watchdog.cancel())
        status, value = await asyncio.shield(answer)
        if status == "ok":
            return value
        raise ConfigError(value) if status == "options" else EpisodeError(value)

    async def stop(self) -> None:
        self._end("The environment was stopped.")
        await self._reading
        await self._process.wait()

    async def _read(self) -> None:
        assert self._process.stdout
        try:
            async for line in self._process.stdout:
                number, status, value = json.loads(line)
                if answer := self._pending.pop(number, None):
                    answer.set_result((status, value))
        except ValueError:
            self._end(f"The environment sent a broken answer, or one of over {ANSWER_BYTES >> 20} MiB.")
            await self._process.stdout.read()
        else:
            output = self._log.read_bytes()[-2000:].decode(errors="replace") if self._log.exists() else ""
            self._end(f"The environment's process died. Its last output:\n{output}")

    def _end(self, reason: str) -> None:
        if self.ended:
            return
        self.ended = reason
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        while self._pending:
            self._pending.popitem()[1].set_result(("error", reason))
