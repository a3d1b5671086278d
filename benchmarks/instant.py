"""An OpenAI-compatible server whose model takes no time: it calls its one tool three times, then answers."""

import contextlib
import json
import multiprocessing
import socket
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web

TOOL_CALLS = 3


@dataclass(frozen=True)
class Instant:
    url: str

    def episodes_per_second(self, expected: int) -> float:
        """Since it was last asked: from the first request to the last, which leaves out either side's start-up."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/tally") as answer:
            episodes, seconds = json.load(answer)
        if episodes != expected:
            raise SystemExit(f"{episodes} of {expected} episodes got their tool's results and reached the last turn.")
        return float(episodes / seconds)


@contextlib.contextmanager
def instant_server() -> Iterator[Instant]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=[listener], daemon=True)
        process.start()
        try:
            yield Instant(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        finally:
            process.kill()


def _reply(body: dict[str, Any]) -> dict[str, Any]:
    turn = sum(message["role"] == "tool" for message in body["messages"])
    if turn == TOOL_CALLS or not body.get("tools"):
        return {"role": "assistant", "content": "Done."}
    name = body["tools"][0]["function"]["name"]
    arguments = {"code": f"successor({turn})"} if name == "python" else {"number": turn}
    call = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"index": 0, "id": f"c{turn}", "type": "function", "function": call}]}


def _serve(listener: socket.socket) -> None:
    first, last, episodes = 0.0, 0.0, 0

    async def complete(request: web.Request) -> web.Response:
        nonlocal first, last, episodes
        body = await request.json()
        if body.get("tools"):
            first, last = first or time.monotonic(), time.monotonic()
            episodes += body["messages"][-1]["content"] == str(TOOL_CALLS)
        message, stream = _reply(body), body.get("stream")
        finish = "tool_calls" if "tool_calls" in message else "stop"
        answer = {
            "id": "instant",
            "object": "chat.completion.chunk" if stream else "chat.completion",
            "created": 0,
            "model": "instant",
            "choices": [{"index": 0, "delta" if stream else "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        }
        if stream:
            return web.Response(
                text=f"data: {json.dumps(answer)}\n\ndata: [DONE]\n\n", content_type="text/event-stream"
            )
        return web.json_response(answer)

    async def tally(_: web.Request) -> web.Response:
        nonlocal first, episodes
        answer, first, episodes = web.json_response([episodes, last - first]), 0.0, 0
        return answer

    application = web.Application()
    application.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/tally", tally)])
    web.run_app(application, sock=listener, access_log=None, print=None)
