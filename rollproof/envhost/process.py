"""One life of an environment's process, and the requests in flight on its pipe. Secrets go no further than this."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from rollproof.envhost.log import Log
from rollproof.envhost.variables import Needs
from rollproof.envhost.watchdog import Watchdog
from rollproof.errors import ConfigError, EpisodeError
from rollproof.redaction import Redactor

ANSWER_BYTES = 64 * 2**20
_DIED = "The environment's process died"

AskJudge = Callable[..., asyncio.Future[dict[str, str]]]
"""Takes a session's request to the judge, by name. The result is its `verdict`, or an `error`."""


class HostProcess:
    def __init__(self, process: asyncio.subprocess.Process, log: Log, redactor: Redactor, ask_judge: AskJudge) -> None:
        self._process, self._log, self.redactor, self._ask_judge = process, log, redactor, ask_judge
        self._numbers, self._watchdog = itertools.count(), Watchdog()
        self._pending: dict[int, asyncio.Future[tuple[str, Any]]] = {}
        self.ended: str | None = None
        """Why the process is gone."""
        self._reading = asyncio.create_task(self._read())

    @classmethod
    async def spawn(cls, python: Path, log_file: Path, needs: Needs, ask_judge: AskJudge) -> Self:
        redactor = needs.redactor()
        log = Log(log_file, redactor)
        with log.inlet:
            process = await asyncio.create_subprocess_exec(
                *(python, "-P", "-u", Path(__file__).with_name("server.py")),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log.inlet,
                env=needs.passed(),
                limit=ANSWER_BYTES,
                start_new_session=True,
            )
        return cls(process, log, redactor, ask_judge)

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def send(self, method: str, **arguments: Any) -> asyncio.Future[Any]:
        """A request that may take any time, and whose answer is not read."""
        number, answer = next(self._numbers), asyncio.get_running_loop().create_future()
        if self.ended:
            answer.set_result(("error", self.ended))
        else:
            self._write(number, method, arguments)
            self._pending[number] = answer
        return answer

    async def request(self, method: str, seconds: float, /, *, redacted: bool = True, **arguments: Any) -> Any:
        """An error is redacted in any case."""
        answer = self.send(method, **arguments)
        hung = f"The environment did not answer {method}() within {seconds:g} s, and was stopped."
        self._watchdog.watch(answer, seconds, lambda: self._end(hung))
        status, value = await asyncio.shield(answer)
        if status == "ok":
            return self.redactor.redact(value) if redacted else value
        raise (ConfigError if status == "options" else EpisodeError)(self.redactor.redact(value))

    async def stop(self) -> None:
        self._end("The environment was stopped.")
        await self._reading
        await self._process.wait()

    def _write(self, number: int, method: str, arguments: dict[str, Any]) -> None:
        assert self._process.stdin
        if not self.ended:
            self._process.stdin.write(json.dumps([number, method, arguments]).encode() + b"\n")

    async def _read(self) -> None:
        assert self._process.stdout
        try:
            async for line in self._process.stdout:
                number, status, value = json.loads(line)
                if status == "judge":
                    self._relay(number, value)
                elif answer := self._pending.pop(number, None):
                    answer.set_result((status, value))
        except ValueError:
            self._end(f"The environment sent a broken answer, or one of over {ANSWER_BYTES >> 20} MiB.")
            await self._process.stdout.read()
        pending = self._kill(_DIED + ".")
        await self._log.drain()
        if pending:  # the cause comes last, as in a traceback, since that is the line that a verdict quotes
            self.ended = f"{_DIED} ({_ending(await self._process.wait())})."
            _fail(pending, f"The environment's last output:\n{self._log.tail()}\n{self.ended}")

    def _relay(self, number: int, request: dict[str, Any]) -> None:
        pause = contextlib.ExitStack()
        pause.enter_context(self._watchdog.paused())

        def answer(verdict: asyncio.Future[dict[str, str]]) -> None:
            pause.close()
            self._write(number, "verdict", {"error": "The run is over."} if verdict.cancelled() else verdict.result())

        self._ask_judge(request.pop("session"), **self.redactor.redact(request)).add_done_callback(answer)

    def _end(self, reason: str) -> None:
        _fail(self._kill(reason), reason)

    def _kill(self, reason: str) -> list[asyncio.Future[tuple[str, Any]]]:
        """Returns the answers that will now never come."""
        if not self.ended:
            self.ended = reason
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        pending, self._pending = self._pending, {}
        return list(pending.values())


def _ending(status: int) -> str:
    return next((number.name for number in signal.Signals if number == -status), f"exit status {status}")


def _fail(answers: list[asyncio.Future[tuple[str, Any]]], reason: str) -> None:
    for answer in answers:
        answer.set_result(("error", reason))
