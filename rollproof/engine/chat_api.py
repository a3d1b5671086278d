"""Chat completions from any OpenAI-compatible server, as text. The API engine and the judge both use this."""

import asyncio
import contextlib
import os
import re
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import tenacity

from rollproof.config import EngineSettings, JudgeSettings
from rollproof.engine.chat_answer import CUT_BEFORE_TEXT, Completion, read_completion
from rollproof.engine.interface import PromptTooLongError
from rollproof.errors import ConfigError, EpisodeError, RunError

Endpoint = EngineSettings | JudgeSettings
Waiting = Callable[[], contextlib.AbstractContextManager[Any]]

_BACKOFF = tenacity.wait_exponential(0.5, max=30) + tenacity.wait_random(0, 0.5)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum (model|prompt|allowed input) length"
    r"|input token count|too many tokens|range of input length|exceeded model token limit",
    re.IGNORECASE,
)
_NOT_THE_WINDOW = re.compile(r"rate_limit|Context size has been exceeded")
"""Groq's 413 for an account's limit, and llama.cpp's 500 when its requests together fill the cache."""
_UNSUPPORTED = re.compile(
    r"unsupported|not supported|does not support|unknown|unrecognized|not permitted|only the default|deprecated",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(r"--enable-auto-tool-choice|requires --jinja|does not support tools|support tool use")
_OPTIONAL_FIELDS = ("max_tokens", "temperature", "seed")
_SHORTEST_KEY = 8
"""Local servers take a placeholder such as EMPTY, which must not be blanked out of what a model writes."""


class OutageError(EpisodeError):
    """A failure that may pass: a rate limit, a server's error, a broken connection."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RefusedError(EpisodeError):
    """The server will not take this request."""


def api_key(endpoint: Endpoint, section: str) -> str:
    if not endpoint.api_key_env:
        return ""
    key = os.environ.get(endpoint.api_key_env, "").strip()
    # Neither message shows the setting's value: a common slip is to put the key itself there.
    if not key:
        raise ConfigError(f"the variable that {section}.api_key_env names is not set. Export the server's key in it")
    if not key.isprintable():
        raise ConfigError(f"the variable that {section}.api_key_env names must hold the key alone, on one line")
    return key


class ChatApi:
    """`section` is the endpoint's place in the settings, for messages. The caller bounds the concurrency."""

    def __init__(self, endpoint: Endpoint, model: str, section: str) -> None:
        assert endpoint.base_url
        self._endpoint, self._model, self._section = endpoint, model, section
        self._key, parts = api_key(endpoint, section), urlsplit(endpoint.base_url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.url = f"{parts.scheme}://{parts.netloc}{path}/chat/completions"
        local = parts.hostname in ("127.0.0.1", "localhost", "::1") or urllib.request.proxy_bypass(parts.netloc)
        self._proxy = None if local else urllib.request.getproxies().get(parts.scheme)
        self._session: aiohttp.ClientSession | None = None
        self.unsupported: set[str] = set()
        """The fields that the server refused by name, as reasoning models do. They are renamed or left out."""

    async def complete(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        max_tokens: int,
        waiting: Waiting = contextlib.nullcontext,
        **fields: Any,
    ) -> Completion:
        """Raises `EpisodeError` if this request failed, and `ConfigError` or `RunError` if every request would.

        `fields` are the request's others, such as `temperature` and `tools`. `waiting` is held between tries.
        """
        body = {"model": self._model, "messages": messages, **fields, **self._endpoint.args}
        try:
            return await self._adapting(body | {"max_tokens": max_tokens}, waiting)
        except PromptTooLongError as error:
            if str(max_tokens) not in str(error):
                raise
            # The prompt may fit though the whole reply cannot. Without a cap, the reply gets the rest of the window.
            return await self._adapting(body, waiting)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _adapting(self, wanted: dict[str, Any], waiting: Waiting) -> Completion:
        while True:
            body = {name: value for name, value in wanted.items() if name not in self.unsupported}
            if "max_tokens" in wanted.keys() - body.keys():
                body["max_completion_tokens"] = wanted["max_tokens"]
            try:
                return await self._retrying(body, waiting)
            except RefusedError as error:
                named = [name for name in _OPTIONAL_FIELDS if name in body and re.search(rf"\b{name}\b", str(error))]
                if not (named and _UNSUPPORTED.search(str(error))):
                    raise
                self.unsupported.update(named)

    async def _retrying(self, body: dict[str, Any], waiting: Waiting) -> Completion:
        async def sleep(seconds: float) -> None:
            with waiting():
                await asyncio.sleep(seconds)

        retrying = tenacity.AsyncRetrying(
            sleep=sleep,
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, OutageError) and error.retry_after <= self._endpoint.request_seconds
            ),
            wait=_pause,
            stop=tenacity.stop_after_attempt(self._endpoint.retries + 1),
            reraise=True,
        )
        return await retrying(self._send, body)

    async def _send(self, body: dict[str, Any]) -> Completion:
        seconds = self._endpoint.request_seconds
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),  # uvicorn drops a connection idle for 5 s
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=aiohttp.ClientTimeout(total=seconds),
        )
        try:
            async with self._session.post(self.url, json=body, proxy=self._proxy, allow_redirects=False) as response:
                text = self._redact(await response.text("utf-8", errors="replace"))
        except TimeoutError:
            raise OutageError(f"{self.url} did not answer in {self._section}.request_seconds={seconds:g}") from None
        except aiohttp.ClientError as error:
            raise OutageError(f"{self.url} cannot be reached: {self._redact(str(error))}") from None
        if response.status == 400 and "model output limit was reached" in text:  # OpenAI, when reasoning took the cap
            return CUT_BEFORE_TEXT
        if response.status != 200:
            raise self._error(response.status, text, response.headers)
        try:
            return read_completion(text, body.get("max_tokens") or body.get("max_completion_tokens"))
        except ValueError:  # gateways also report their upstream's errors with status 200
            raise OutageError(f"{self.url} sent no chat completion: {text[:500]}") from None

    def _error(self, status: int, text: str, headers: Mapping[str, str]) -> Exception:
        section, said = self._section, f"{self.url} answered {status}: {text[:500]}"
        refused_key = status == 400 and re.search(
            r"(invalid|incorrect) api.key|api.key.(not valid|invalid)", text, re.I
        )
        if status == 401 or refused_key or (status == 403 and not re.search("moderation|flagged", text)):
            # Without the server's words, which may quote a part of the key.
            return ConfigError(
                f"{self.url} {'refused the' if self._key else 'needs a'} key for {self._model} (status {status}). "
                f"Name the variable that holds it with {section}.api_key_env"
            )
        if _NO_TOOLS.search(text):
            return ConfigError(
                f"The server takes no tools. Enable them there, or set engine.native_tools=false. {said}"
            )
        if status in (404, 405) or status < 400:
            return ConfigError(f"Check {section}.base_url and the model's name, {self._model}. {said}")
        if status == 402 or "insufficient_quota" in text:
            return RunError(f"The account has no credit left. {said}")
        if status not in (408, 429) and not _NOT_THE_WINDOW.search(text) and (status == 413 or _TOO_LONG.search(text)):
            return PromptTooLongError(said)
        if status in (408, 409, 429) or status >= 500:
            return OutageError(said, _retry_after(headers.get("Retry-After", "0")))
        return RefusedError(said)

    def _redact(self, text: str) -> str:
        """A proxy's error page can echo the request's headers."""
        if len(self._key) < _SHORTEST_KEY:
            return text
        return text.replace(self._key, "<key>").replace(self._key.replace("/", r"\/"), "<key>")


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, OutageError)
    return max(error.retry_after, _BACKOFF(state))


def _retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    with contextlib.suppress(ValueError):
        return float(header)
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
