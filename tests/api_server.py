"""An OpenAI-compatible server on loopback whose model is a function of the request."""

import asyncio
import contextlib
import inspect
import json
import socket
import threading
from dataclasses import dataclass, field

from aiohttp import web


def reply(text=None, *calls, finish=None, usage=(10, 5), **fields):
    """A chat completion. A call is (name, arguments), with the arguments as an object or as raw text."""
    message = {"role": "assistant", "content": text, **fields}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{index}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for index, (name, given) in enumerate(calls)
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return {"model": "scripted-2027", "choices": [choice], "usage": counts}


def refusal(status, message, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


@dataclass
class ApiServer:
    url: str
    requests: list = field(default_factory=list)
    """The bodies, without the greeting that a run opens with."""
    most_in_flight: int = 0

    @property
    def overrides(self):
        return ["engine=api", f"engine.base_url={self.url}", "model.name=scripted"]


@contextlib.contextmanager
def api_server(model, key=None, greets=True):
    """`model(body)`, sync or async, returns text, a `reply` or a `refusal`. It runs on a thread of its own."""
    listener, loop, in_flight = socket.create_server(("127.0.0.1", 0)), asyncio.new_event_loop(), set()
    server = ApiServer(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")

    async def complete(request):
        if key and request.headers.get("Authorization") != f"Bearer {key}":
            return refusal(401, f"Incorrect key: {request.headers.get('Authorization')}")
        body = await request.json()
        if greets and body["messages"] == [{"role": "user", "content": "Reply with OK."}]:
            return web.json_response(reply("OK"))
        server.requests.append(body)
        in_flight.add(id(request))
        server.most_in_flight = max(server.most_in_flight, len(in_flight))
        try:
            answer = model(body)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            in_flight.discard(id(request))
        if isinstance(answer, web.Response):
            return answer
        return web.json_response(reply(answer) if isinstance(answer, str) else answer)

    application = web.Application(client_max_size=2**26)
    application.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(application, shutdown_timeout=0.1, access_log=None)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def wait_for(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    wait_for(runner.setup())
    wait_for(web.SockSite(runner, listener).start())
    try:
        yield server
    finally:
        wait_for(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
