"""`engine=api`: a model behind an OpenAI-compatible API. It gives text only, so it can be evaluated but not trained."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollproof.config import Settings
from rollproof.engine.chat_answer import Completion
from rollproof.engine.chat_api import ChatApi, OutageError, RefusedError
from rollproof.engine.interface import PromptTooLongError
from rollproof.errors import ConfigError, RunError

OUTAGES_IN_A_ROW = 50
"""After so many calls have used up their retries, with no success between, the rest are left for a resumed run."""


class ApiEngine:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.native_tools = settings, settings.engine.native_tools
        self._api = ChatApi(settings.engine, settings.model.name, "engine")
        self._outages = 0

    async def greet(self) -> dict[str, Any]:
        """One short request, so that a wrong key, name or field shows before anything else is spent."""
        settings = self._settings
        stop: dict[str, Any] = {"stop": settings.sampling.stop} if settings.sampling.stop else {}
        try:
            reply = await self._api.complete(
                [{"role": "user", "content": "Reply with OK."}],
                max_tokens=settings.sampling.max_tokens,
                temperature=settings.eval_sampling.temperature,
                seed=0,
                **stop,
            )
        except (RefusedError, PromptTooLongError) as error:
            raise ConfigError(f"The API refuses even a short request. {error}") from None
        except OutageError as error:
            raise RunError(f"The API is down: {error}") from None
        return {"served_model": reply.model, "unsupported": sorted(self._api.unsupported)}

    async def complete(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Completion:
        try:
            reply = await self._api.complete(messages, **options)
        except OutageError as error:
            self._outages += 1
            if self._outages >= OUTAGES_IN_A_ROW:
                raise RunError(f"The API is down: {self._outages} calls in a row failed. The last: {error}") from None
            raise
        self._outages = 0
        return reply

    async def close(self) -> None:
        await self._api.close()
