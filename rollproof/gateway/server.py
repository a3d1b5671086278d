"""One episode's endpoint: a port on loopback and a secret, both gone when the episode is."""

import asyncio
import contextlib
import hashlib
import secrets
import socket
from collections.abc import AsyncIterator
from typing import NoReturn

from aiohttp import web
from pydantic import ValidationError

from rollproof.errors import EpisodeError, describe_problems
from rollproof.gateway.answers import Answers, Body, as_events
from rollproof.gateway.requests import ChatRequest, TokenRequest

REQUEST_BYTES = 32 * 2**20
_ROUTES: dict[str, type[ChatRequest | TokenRequest]] = {
    "/v1/chat/completions": ChatRequest,
    "/inference/v1/generate": TokenRequest,
}
# The code is the one refusal that clients take for an ending and not for a fault.
_OVER = (400, "The episode is over: it has no budget left.", "context_length_exceeded")

Answer = asyncio.Future[Body | None]
"""None if the episode ended first."""


class Gateway:
    def __init__(self, port: int) -> None:
        self.url, self.secret = f"http://127.0.0.1:{port}/v1", secrets.token_urlsafe(24)
        self._queue: asyncio.Queue[tuple[ChatRequest | TokenRequest, Answer] | EpisodeError] = asyncio.Queue()
        self._answers: list[Answer] = []
        self._latest: dict[bytes, tuple[Answer, web.Request]] = {}
        """By what was asked, for retries."""
        self._lost: set[Answer] = set()
        self._over = False

    async def serve(self, answers: Answers, silent_seconds: float | None) -> NoReturn:
        """In the episode's own task and one request at a time, so budgets and errors unwind it as any harness."""
        while True:
            try:
                async with asyncio.timeout(silent_seconds):
                    asked = await self._queue.get()
            except TimeoutError:
                raise EpisodeError(
                    f"The environment neither called the model nor ended within env.call_seconds={silent_seconds:g}."
                ) from None
            if isinstance(asked, EpisodeError):
                raise asked
            request, answer = asked
            answer.set_result(await answers.to(request))

    def raise_refusal(self) -> None:
        """For a client that took a refusal in its stride and ended before `serve` came to it."""
        while not self._queue.empty():
            if isinstance(asked := self._queue.get_nowait(), EpisodeError):
                raise asked

    def end(self) -> None:
        self._over = True
        for answer in self._answers:
            if not answer.done():
                answer.set_result(None)

    async def handle(self, request: web.Request) -> web.Response:
        key = request.headers.get("X-Api-Key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(key.encode(errors="replace"), self.secret.encode()):
            return _error(401, "This is not the episode's key.", "invalid_api_key")
        if request.method != "POST":
            return web.json_response(
                {"object": "list", "data": []}, status=200 if request.path == "/v1/models" else 404
            )
        if request.path not in _ROUTES:
            return self._refuse(404, f"it asked for {request.path}, and the gateway has only {' and '.join(_ROUTES)}.")
        try:
            asked = _ROUTES[request.path].model_validate_json(raw := await request.read())
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(413, f"it has over {REQUEST_BYTES >> 20} MiB.")
        except ValidationError as error:
            return self._refuse(400, describe_problems(error.errors()[:1], [])[:500])
        if self._over:
            return _error(*_OVER)
        answer = self._answer(request, raw, asked)
        if (body := await asyncio.shield(answer)) is None:
            return _error(*_OVER)
        (self._lost.add if _hung_up(request) else self._lost.discard)(answer)
        if isinstance(asked, ChatRequest) and asked.stream:
            with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
            return web.Response(body=as_events(body, with_usage), content_type="text/event-stream")
        return web.json_response(body)

    def _answer(self, request: web.Request, raw: bytes, asked: ChatRequest | TokenRequest) -> Answer:
        """The same request is a new sample, unless it is marked as a retry or its first sender gave up waiting."""
        named = request.headers.get("Idempotency-Key", "")
        digest = hashlib.sha256(named.encode(errors="replace") + raw).digest()
        if digest in self._latest:
            answer, first = self._latest[digest]
            unheard = answer in self._lost or (not answer.done() and _hung_up(first))
            if named or unheard or request.headers.get("X-Stainless-Retry-Count", "0") != "0":
                return answer
        answer = asyncio.get_running_loop().create_future()
        self._answers.append(answer)
        self._latest[digest] = answer, request
        self._queue.put_nowait((asked, answer))
        return answer

    def _refuse(self, status: int, reason: str) -> web.Response:
        """The episode is an error too, since its program may swallow this and score what is left."""
        self._queue.put_nowait(error := EpisodeError(f"The gateway refused a request: {reason}"))
        return _error(status, str(error), "unsupported")


@contextlib.asynccontextmanager
async def open_gateway() -> AsyncIterator[Gateway]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway, application = Gateway(listener.getsockname()[1]), web.Application(client_max_size=REQUEST_BYTES)
        application.router.add_route("*", "/{path:.*}", gateway.handle)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield gateway
        finally:
            gateway.end()
            await runner.cleanup()


def _hung_up(request: web.Request) -> bool:
    return request.transport is None or request.transport.is_closing()


def _error(status: int, message: str, code: str) -> web.Response:
    error = {"message": message, "type": "invalid_request_error", "code": code}
    return web.json_response({"error": error}, status=status)
