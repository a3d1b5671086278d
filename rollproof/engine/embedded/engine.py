"""The loop that steps all concurrent requests together."""

import asyncio
import random
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from rollproof.engine.embedded.cache import ATTENTION, Batch
from rollproof.engine.embedded.linear import pack_weights
from rollproof.engine.embedded.scheduler import Scheduler, Sequence
from rollproof.engine.interface import PromptTooLongError, Request, SampledText, SampledTokens
from rollproof.episode import Finish
from rollproof.errors import ConfigError, RunError
from rollproof.models import attention_span, keep_residuals_in_fp32, on_torch_thread


class EmbeddedEngine:
    def __init__(self, model: Any, decode: Callable[[list[int]], str], slots: int, context_tokens: int) -> None:
        config = model.config
        if (
            attention_span(config) < context_tokens
            or getattr(config, "attn_logit_softcapping", None)
            or any(hasattr(module, "sinks") for module in model.modules())
        ):
            raise ConfigError(
                f"engine=embedded computes plain attention over all of limits.context_tokens={context_tokens}, and "
                f"{config.model_type} does not (a shorter window, soft-capping, sinks or recurrence). Use engine=vllm."
            )
        model.set_attn_implementation(ATTENTION)
        if model.config._attn_implementation != ATTENTION:
            raise ConfigError(f"engine=embedded cannot replace {config.model_type}'s attention. Use engine=vllm.")
        pack_weights(model, slots)
        keep_residuals_in_fp32(model)
        self._model, self._decode = model.eval().requires_grad_(False), decode
        self._slots, self._context_tokens = slots, context_tokens
        self._scheduler = Scheduler(slots)
        self._answers: dict[Sequence, asyncio.Future[Finish]] = {}
        self._arrived: list[Sequence] = []
        self._stepping: asyncio.Task[None] | None = None
        self.computed_tokens = 0

    async def sample(self, request: Request) -> SampledTokens:
        if len(request.prompt_ids) >= self._context_tokens:
            raise PromptTooLongError
        sequence = Sequence(request, list(request.prompt_ids), random.Random(request.seed))
        answer = self._answers[sequence] = asyncio.get_running_loop().create_future()
        self._arrived.append(sequence)
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._step_until_idle())
        finish = await answer
        return SampledTokens(sequence.sampled_ids, sequence.logprobs, finish, sequence.ids[: -len(sequence.logprobs)])

    async def complete(self, request: Request) -> SampledText:
        sampled = await self.sample(request)
        text = self._decode([token for token in sampled.ids if token not in request.stop_ids])
        return SampledText(text, len(sampled.ids), sampled.finish)

    async def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if self._stepping:
            await self._stepping  # a cancelled request may still be inside a step
        await on_torch_thread(self._model.load_state_dict, weights)
        await on_torch_thread(pack_weights, self._model, self._slots)
        self._scheduler = Scheduler(self._slots)

    async def close(self) -> None:
        if self._stepping:
            self._stepping.cancel()

    async def _step_until_idle(self) -> None:
        """The scheduler is touched only here, between steps, so it needs no lock."""
        try:
            while True:
                self._scheduler.waiting += self._arrived
                self._arrived.clear()
                for sequence in [sequence for sequence, answer in self._answers.items() if answer.done()]:
                    self._scheduler.release(sequence)
                    del self._answers[sequence]
                if not self._answers:
                    return
                for sequence in await on_torch_thread(self._step):
                    if (finish := self._finish(sequence)) and not self._answers[sequence].done():
                        self._answers[sequence].set_result(finish)
        except Exception as error:
            failure = RunError(f"The embedded engine failed: {error!r}")
            failure.__cause__ = error
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_exception(failure)
            self._answers.clear()
            self._arrived.clear()
            self._scheduler = Scheduler(self._slots)

    @torch.inference_mode()
    def _step(self) -> list[Sequence]:
        """One forward pass. Returns the sequences that got a token."""
        scheduled = self._scheduler.schedule()
        batch = Batch(self._scheduler.cache, [span for _, span in scheduled], self._model.device, self._model.dtype)
        self.computed_tokens += len(batch.ids)
        ready = {index: sequence for index, (sequence, span) in enumerate(scheduled) if span.end == len(sequence.ids)}
        logits = self._model(
            input_ids=batch.ids[None],
            position_ids=batch.positions[None],
            use_cache=False,
            logits_to_keep=batch.last_rows[list(ready)],
            slot_batch=batch,
        ).logits[0]
        sequences = list(ready.values())
        for sequence, token, logprob in zip(sequences, *_draw(logits, sequences), strict=True):
            sequence.ids.append(token)
            sequence.logprobs.append(logprob)
        return sequences

    def _finish(self, sequence: Sequence) -> Finish | None:
        request = sequence.request
        if sequence.ids[-1] in request.stop_ids:
            return "stop"
        if request.stop_strings:
            text = self._decode(sequence.sampled_ids)
            if any(stop in text for stop in request.stop_strings):
                return "stop"
        if len(sequence.logprobs) == request.max_tokens or len(sequence.ids) == self._context_tokens:
            return "length"
        return None


def _draw(logits: Tensor, sequences: list[Sequence]) -> tuple[list[int], list[float]]:
    """Sample by inverting the CDF, so that each request's own seed decides, whatever shares its batch."""
    settings = [(sequence.request.temperature, 1 - sequence.random.random()) for sequence in sequences]
    temperature, uniform = torch.tensor(settings, device=logits.device).view(-1, 2).split(1, dim=1)
    greedy = temperature == 0
    temperature = temperature.masked_fill(greedy, 1)
    peak = logits.amax(-1, keepdim=True).float()
    # In place on one copy: on a CPU, allocating [sequences, vocabulary] costs more than the arithmetic.
    cumulative = logits.to(torch.float32, copy=True).sub_(peak).div_(temperature).exp_().cumsum_(-1)
    total = cumulative[:, -1:]
    if not total.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    tokens = torch.searchsorted(cumulative, uniform * total)
    if greedy.any():
        tokens = torch.where(greedy, logits.argmax(-1, keepdim=True), tokens)
    logprobs = (logits.gather(1, tokens).float() - peak) / temperature - total.log()
    return tokens[:, 0].tolist(), logprobs[:, 0].tolist()
