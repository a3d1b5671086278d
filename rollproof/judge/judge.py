"""A run's judge: its caps, its usage and its stored verdicts. It outlives every restart of the environment."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rollproof.config import JudgeSettings
from rollproof.engine.interface import PromptTooLongError
from rollproof.errors import ConfigError, EpisodeError
from rollproof.judge.verdicts import Request, Verdict, append_verdict, read_reply, read_verdicts, token_counts

if TYPE_CHECKING:
    from rollproof.engine.chat_api import ChatApi

Report = Callable[[dict[str, float]], None]
"""Takes the usage whenever it changes."""


class JudgeUnavailableError(EpisodeError):
    """An outage, a spent cap or a verdict that a replay lacks. It says nothing about the environment."""


class Judge:
    def __init__(self, settings: JudgeSettings, folder: Path | None = None, report: Report = lambda _: None) -> None:
        """Verdicts are kept in the run's `folder`. Those that this judge left there earlier are used again."""
        self._settings, self._folder, self._report = settings, folder, report
        self._replayed: Path | None = None
        self._answered = list(read_verdicts(folder)) if folder else []
        self._known = {
            each.key: each
            for each in self._answered
            if not each.error and (each.model, each.args) == (settings.model, settings.args)
        }
        self._asking: dict[str, asyncio.Task[Verdict]] = {}
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._api: ChatApi | None = None
        self._failed = 0
        self.reused = 0
        """How many requests needed no call of their own."""
        if self._answered:
            report(self.usage())

    @classmethod
    def stored(cls, folder: Path) -> Self:
        """Answers from the run in `folder` alone. It needs no endpoint, makes no call and writes nothing."""
        judge = cls(JudgeSettings())
        judge._replayed = folder
        judge._known = {each.key: each for each in sorted(read_verdicts(folder), key=lambda each: not each.error)}
        return judge

    def check(self, environment: str) -> None:
        """Raise `ConfigError` unless this judge can be asked. No request is made."""
        if self._replayed:
            return
        if missing := [f"judge.{key}" for key in ("base_url", "model") if not getattr(self._settings, key)]:
            raise ConfigError(
                f"env={environment} uses an LLM judge, and there is no default one. Set {' and '.join(missing)}, as in "
                "judge.base_url=http://127.0.0.1:8000/v1 judge.model=NAME, and judge.api_key_env if it needs a key."
            )
        # Imported here, so that a run without a judge does not wait for the HTTP client.
        from rollproof.engine.chat_api import ChatApi

        self._api = self._api or ChatApi(self._settings, str(self._settings.model), "judge")

    async def ask(self, request: Request) -> Verdict:
        """Identical requests get one answer, also when they are made at the same time."""
        key = request.key
        if key in self._known:
            self.reused += 1
            return self._known[key]
        if self._replayed:
            raise JudgeUnavailableError(f"The judge was never asked this in {self._replayed}, so it has no verdict.")
        if key in self._asking:
            verdict = await asyncio.shield(self._asking[key])
            self.reused += 1
            return verdict
        if len(self._answered) + len(self._asking) >= self._settings.max_calls:
            raise JudgeUnavailableError(f"The judge has made all of judge.max_calls={self._settings.max_calls} calls.")
        self._asking[key] = asyncio.create_task(self._call(request))
        return await asyncio.shield(self._asking[key])

    def usage(self) -> dict[str, float]:
        """`calls` are the requests that were answered. They and their tokens include those before a resume."""
        errors = self._failed + sum(each.error is not None for each in self._answered)
        return {"calls": len(self._answered), "errors": errors, **token_counts(self._answered)}

    async def close(self) -> None:
        for call in (calls := list(self._asking.values())):
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        if self._api:
            await self._api.close()

    async def _call(self, request: Request) -> Verdict:
        settings = self._settings
        assert self._api and settings.model, "check() comes first"
        try:
            async with self._slots:
                answer = await self._api.complete(request.messages, max_tokens=settings.max_tokens, temperature=0)
        except (EpisodeError, PromptTooLongError) as error:
            self._failed += 1
            self._report(self.usage())
            if isinstance(error, PromptTooLongError):
                raise EpisodeError(f"The texts are too long for the judge: {error}") from None
            raise JudgeUnavailableError(f"The judge failed: {error}") from None
        finally:
            del self._asking[request.key]
        value, problem = read_reply(answer.text, answer.finish == "length", request.labels)
        verdict = Verdict(
            key=request.key,
            model=settings.model,
            args=settings.args,
            request=request,
            reply=answer.text,
            value=value,
            error=problem,
            prompt_tokens=answer.prompt_tokens,
            response_tokens=answer.response_tokens,
        )
        self._answered.append(verdict)
        if self._folder:
            append_verdict(self._folder, verdict)
        if not problem:
            self._known[verdict.key] = verdict
        self._report(self.usage())
        return verdict
