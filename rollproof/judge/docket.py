"""One episode's requests to the judge. Failures are kept here, where the environment's code cannot swallow them."""

import asyncio
from typing import Any

from pydantic import ValidationError

from rollproof.errors import ConfigError, EpisodeError
from rollproof.judge.judge import Judge
from rollproof.judge.verdicts import Request, Verdict, token_counts


class Docket:
    def __init__(self, judge: Judge | None) -> None:
        """None for an environment that declares no judge."""
        self._judge = judge
        self._requests: list[asyncio.Task[dict[str, str]]] = []
        self._verdicts: list[Verdict] = []
        self._failure: Exception | None = None

    def submit(self, **request: Any) -> asyncio.Task[dict[str, str]]:
        """The result is for the environment: a `verdict` or an `error`."""
        self._requests.append(asyncio.create_task(self._answer(request)))
        return self._requests[-1]

    async def settle(self) -> None:
        """Wait for open requests, such as one from a tool whose episode ran out of time. It may yet fail."""
        while open_requests := [request for request in self._requests if not request.done()]:
            await asyncio.wait(open_requests)
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure from None

    def metrics(self) -> dict[str, float]:
        """A verdict counts whether it was paid for now or stored, so a replay has the same metrics."""
        counts = {"calls": float(len(self._verdicts)), **token_counts(self._verdicts)}
        return {f"judge_{name}": count for name, count in counts.items()} if self._judge else {}

    async def _answer(self, request: dict[str, Any]) -> dict[str, str]:
        try:
            self.raise_failure()
            return {"verdict": await self._ask(request)}
        except Exception as error:  # whatever it is, the episode raises it
            self._failure = self._failure or error
            return {"error": "The judge gave no verdict. The episode's error says why."}

    async def _ask(self, request: dict[str, Any]) -> str:
        if self._judge is None:
            raise ConfigError("The environment asked the judge, but its uses_judge() does not return True.")
        try:
            valid = Request.model_validate(request)
        except ValidationError:
            raise EpisodeError("The judge takes a text, or a list of messages whose values are texts.") from None
        verdict = await self._judge.ask(valid)
        self._verdicts.append(verdict)
        if verdict.value is None:
            raise EpisodeError(verdict.error)
        return verdict.value
