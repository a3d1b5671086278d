"""Turns a client's requests into calls of the recorder."""

import json
import time
import uuid
from typing import Any

from rollproof.config import HarnessSettings
from rollproof.errors import EpisodeError
from rollproof.gateway.requests import ChatRequest, TokenRequest
from rollproof.gateway.spelling import Spelling
from rollproof.rollout.play import Play
from rollproof.rollout.recorder import Recorder
from rollproof.rollout.tool_calls import CUT_OFF

AGENT = "main"
Body = dict[str, Any]


class UnreplayableError(EpisodeError):
    """It says nothing of the environment."""


class Answers:
    def __init__(self, play: Play, settings: HarnessSettings) -> None:
        self._play, self._spelling = play, Spelling(settings.inline_reasoning)
        self.count = 0
        play.counts["forks"] = 0.0

    async def to(self, request: ChatRequest | TokenRequest) -> Body:
        body = await (self._chat(request) if isinstance(request, ChatRequest) else self._tokens(request))
        self.count += 1
        return body

    async def _chat(self, request: ChatRequest) -> Body:
        play, messages = self._play, self._spelling.take(request.messages)
        reply = await play.recorder.call(messages, request.schemas, AGENT)
        play.counts["forks"] += self._spelling.forks(messages)
        play.counts["parse_errors"] += sum(call.problem not in (None, CUT_OFF) for call in reply.message.tool_calls)
        message = self._spelling.give(messages, reply, with_calls=request.tool_choice != "none")
        for _ in message.get("tool_calls", ()):
            play.count_tool_call()
        finish = "length" if reply.cut else "tool_calls" if "tool_calls" in message else "stop"
        read, written = reply.call.prompt_tokens, reply.call.response_tokens
        usage = None
        if read is not None and written is not None:
            usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage,
        }

    async def _tokens(self, request: TokenRequest) -> Body:
        if not isinstance(recorder := self._play.recorder, Recorder):
            raise UnreplayableError("A replay has text only, so it cannot answer the token route.")
        reply, tokens = await recorder.call_with_ids(request.token_ids, AGENT)
        self._play.counts["forks"] += bool(self.count) and reply.call.parent != self.count - 1
        pairs = zip(tokens.sampled_ids, tokens.logprobs, strict=True)
        choice = {
            "index": 0,
            "token_ids": tokens.sampled_ids,
            "logprobs": {"content": [{"token": f"token_id:{token}", "logprob": value} for token, value in pairs]},
            "finish_reason": reply.call.finish,
        }
        return {"request_id": uuid.uuid4().hex, "choices": [choice]}


def as_events(completion: Body, with_usage: bool) -> bytes:
    """The stream of a reply that is already whole, since only a whole one has been recorded."""
    (choice,) = completion["choices"]
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    parts: list[Body] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
    ]
    if with_usage and completion["usage"]:
        parts.append({"choices": [], "usage": completion["usage"]})
    chunks = (json.dumps(completion | {"object": "chat.completion.chunk", "usage": None} | part) for part in parts)
    return "".join(f"data: {data}\n\n" for data in (*chunks, "[DONE]")).encode()
