"""HTTP to one vLLM server, telling a failed request from a server that is gone."""

import asyncio
import json
from typing import Any

import aiohttp

from rollproof.errors import EpisodeError, RunError
from rollproof.servers import Server

HEALTH_SECONDS = 30


class StatusError(EpisodeError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    def __init__(self, url: str, key: str, seconds: float, server: Server | None = None) -> None:
        self.url, self.key, self.server = url.rstrip("/").removesuffix("/v1"), key, server
        self._seconds = seconds
        self._session = aiohttp.ClientSession(
            # vLLM drops a connection after 5 idle seconds, which would fail a request sent at that moment.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )

    async def call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        """As `text`, for an answer in JSON."""
        text = await self.text(route, body)
        try:
            return json.loads(text or "null")
        except ValueError:
            raise EpisodeError(f"vLLM's answer to {route} is not JSON: {self._quote(text)}") from None

    async def text(self, route: str, body: dict[str, Any] | None = None) -> str:
        """POST the body, or GET without one. Raises `EpisodeError`, or `RunError` if the server is gone."""
        try:
            return await self._send(route, body, self._seconds)
        except EpisodeError as error:
            if (isinstance(error, StatusError) and error.status < 500) or await self.is_healthy():
                raise
            details = f"\n{last_words(self.server)}" if self.server else ""
            raise RunError(f"vLLM at {self.url} is down: {error}{details}") from None

    async def is_healthy(self) -> bool:
        try:
            await self._send("/health", None, min(self._seconds, HEALTH_SECONDS))
        except EpisodeError:
            return False
        return True

    async def close(self) -> None:
        """Also stop the server, if it is our own."""
        await self._session.close()
        if self.server:
            await asyncio.to_thread(self.server.stop)

    async def _send(self, route: str, body: dict[str, Any] | None, seconds: float) -> str:
        method, timeout = "GET" if body is None else "POST", aiohttp.ClientTimeout(total=seconds)
        try:
            async with self._session.request(
                method, self.url + route, json=body, timeout=timeout, allow_redirects=False
            ) as response:
                text = await response.text(errors="replace")
        except TimeoutError:
            raise EpisodeError(f"vLLM did not answer {route} in {seconds:g} s (engine.request_seconds)") from None
        except aiohttp.ClientError as error:
            raise EpisodeError(f"the request for {route} failed: {self._quote(str(error))}") from None
        if response.status != 200:
            raise StatusError(f"vLLM answered {route} with {response.status}: {self._quote(text)}", response.status)
        return text

    def _quote(self, text: str) -> str:
        """A proxy's error page can echo the request's headers."""
        return (text.replace(self.key, "<key>") if self.key else text)[:500]


def last_words(server: Server) -> str:
    """The log's tail, after its first errors: a worker's is followed by long tracebacks from each of its parents."""
    errors = [line[:500] for line in server.log_tail(1000).splitlines() if "Error: " in line][:3]
    return "\n".join([*errors, f"The end of {server.log}:", server.log_tail(20)])
