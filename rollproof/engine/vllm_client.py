"""Sampling from one vLLM server, over /v1/completions."""

import base64
import io
import uuid
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from rollproof.engine.interface import PromptTooLongError, Request, SampledText, SampledTokens
from rollproof.engine.vllm_connection import Connection, StatusError
from rollproof.episode import Finish
from rollproof.errors import EpisodeError

_PROBE = Request([3, 1, 2], max_tokens=1, temperature=1.0, seed=0, stop_ids=frozenset())

# vLLM fills any sampling field that is left out from the checkpoint's generation config or its own flags.
PLAIN_SAMPLING = {
    "n": 1,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "min_tokens": 0,
    "watermarking": False,
    "ignore_eos": True,  # `stop_token_ids` still apply
    "add_special_tokens": False,
    "skip_special_tokens": False,
    "spaces_between_special_tokens": False,
    "include_stop_str_in_output": False,  # true would also keep the stop id's text
}


class Logprobs(BaseModel):
    token_logprobs: list[FiniteFloat] = []


class Choice(BaseModel):
    text: str
    finish_reason: Finish
    stop_reason: int | str | None = None
    prompt_token_ids: list[int] | None = None
    token_ids: list[int] | None = None
    logprobs: Logprobs | None = None
    routed_experts: str | None = None


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int


class Answer(BaseModel):
    choices: tuple[Choice]
    usage: Usage


class Client:
    def __init__(self, connection: Connection, model: str, window: int, records_experts: bool) -> None:
        self.connection, self._model, self._window, self._records_experts = connection, model, window, records_experts
        self.adapter: str | None = None
        """The name that requests go to instead of the model's."""
        self.forget_cache()

    def forget_cache(self) -> None:
        self._cache_salt = uuid.uuid4().hex

    async def sample(self, request: Request) -> SampledTokens:
        start = request.experts_from if self._records_experts else None
        experts = {} if start is None else {"routed_experts_prompt_start": start}
        choice, count = await self._generate(request, logprobs=0, return_token_ids=True, **experts)
        ids, logprobs = choice.token_ids or [], (choice.logprobs or Logprobs()).token_logprobs
        if choice.prompt_token_ids is None:
            raise EpisodeError("vLLM did not echo the prompt ids that it was sent")
        if not count == len(ids) == len(logprobs):
            raise EpisodeError(f"vLLM returned {len(ids)} ids and {len(logprobs)} logprobs for {count} tokens")
        routed = None if start is None else _experts(choice, len(choice.prompt_token_ids) + count - 1 - start)
        return SampledTokens(ids, logprobs, choice.finish_reason, choice.prompt_token_ids, routed)

    async def complete(self, request: Request) -> SampledText:
        choice, count = await self._generate(request)
        stop_string = choice.stop_reason if isinstance(choice.stop_reason, str) else ""
        return SampledText(choice.text + stop_string, count, choice.finish_reason)

    async def has_processed_logprobs(self) -> bool:
        """Measured, since only a development server shows its flags: with one candidate, its probability is 1."""
        choice, _ = await self._generate(_PROBE, logprobs=0, top_k=1)
        return choice.logprobs is not None and choice.logprobs.token_logprobs == [0.0]

    async def returns_experts(self) -> bool:
        choice, _ = await self._generate(_PROBE, top_k=1)
        return choice.routed_experts is not None

    async def has_route(self, route: str) -> bool:
        """Asked with an empty call, which a server that has the route refuses as malformed."""
        try:
            await self.connection.call(route, {})
        except StatusError as error:
            return error.status in (400, 422)
        return True

    async def _generate(self, request: Request, **extra: Any) -> tuple[Choice, int]:
        room = min(request.max_tokens, self._window - len(request.prompt_ids))
        if room < 1:
            raise PromptTooLongError(f"{len(request.prompt_ids)} prompt tokens fill vLLM's window of {self._window}")
        body = {
            "model": self.adapter or self._model,
            "prompt": request.prompt_ids,
            "max_tokens": room,
            "temperature": request.temperature,
            "seed": request.seed % 2**63,
            "stop_token_ids": sorted(request.stop_ids),
            "stop": list(request.stop_strings),
            "cache_salt": self._cache_salt,
        }
        try:
            answer = Answer.model_validate(await self.connection.call("/v1/completions", PLAIN_SAMPLING | body | extra))
        except ValidationError as error:
            first = error.errors()[0]
            raise EpisodeError(f"vLLM's answer is malformed at {first['loc']}: {first['msg']}") from None
        (choice,), count = answer.choices, answer.usage.completion_tokens
        if choice.prompt_token_ids is None and answer.usage.prompt_tokens != len(request.prompt_ids):
            raise EpisodeError(f"vLLM read {answer.usage.prompt_tokens} prompt tokens of {len(request.prompt_ids)}")
        if choice.finish_reason == "stop" and choice.stop_reason not in (*request.stop_ids, *request.stop_strings):
            raise EpisodeError(f"vLLM stopped at {choice.stop_reason!r}, which it was not asked to stop at")
        if choice.finish_reason == "length" and count != room:
            raise EpisodeError(
                f"vLLM cut a reply at {count} tokens, not {room}. Start it with --generation-config vllm"
            )
        return choice, count


def _experts(choice: Choice, positions: int) -> str:
    import numpy

    try:
        shape = numpy.load(io.BytesIO(base64.b64decode(choice.routed_experts or "")), allow_pickle=False).shape
    except ValueError, EOFError:
        raise EpisodeError("vLLM returned no routed experts that can be read") from None
    if len(shape) != 3 or shape[0] != positions:
        raise EpisodeError(f"vLLM returned routed experts of shape {shape} for {positions} positions")
    return str(choice.routed_experts)
