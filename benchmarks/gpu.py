"""Checks and times the trainer and the embedded engine on random models: `python -m benchmarks.gpu [--tiny]`.

It needs only torch, transformers and peft, and downloads nothing. The last line is JSON; the status is 1 if a check
failed. `--tiny` runs the same code on the CPU, and its timings mean nothing.
"""

import argparse
import asyncio
import gc
import itertools
import json
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM

from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import Request, SampledTokens
from rollproof.episode import Call, Tokens, TrainEpisode
from rollproof.train.masking import Attention
from rollproof.train.trainer import Trainer

QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "vocab_size": 151936}
QWEN3_4B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144}
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 128}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
GROUP, LORA_RANK = 8, 16
GRADIENT_LIMITS = {torch.float32: 1e-3, torch.bfloat16: 5e-2}
"""The error's norm over the gradient's."""
LOGPROB_LIMITS = {torch.float32: 1e-3, torch.bfloat16: 3e-2}
GROWTH_LIMIT = 2.3
"""Twice the further tokens take twice the further memory if it is linear, and four times if it is quadratic."""


@dataclass(frozen=True)
class Shape:
    prompt: int
    further: int
    groups: int
    micro_batch_tokens: int


SHAPES = {"2k+1k": Shape(2000, 1000, 4, 16384), "16k": Shape(2000, 14384, 1, 32768)}
TINY_SHAPES = {"2k+1k": Shape(20, 10, 2, 164), "16k": Shape(20, 44, 1, 128)}


@dataclass
class Bench:
    tiny: bool
    figures: dict[str, float] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)

    @property
    def device(self) -> str:
        return "cpu" if self.tiny else "cuda"

    def model(self, dtype: torch.dtype = torch.bfloat16, shallow: bool = False) -> Any:
        """A `shallow` one has the real layers' widths, but two of them and a small vocabulary."""
        sizes = TINY if self.tiny else QWEN3_4B | ({"num_hidden_layers": 2, "vocab_size": 4096} if shallow else {})
        gc.collect()
        torch.manual_seed(0)
        with torch.device(self.device):
            config = AutoConfig.for_model("qwen3", tie_word_embeddings=True, **sizes)
            return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()

    def note(self, name: str, value: float) -> None:
        self.figures[name] = value
        print(f"{name}: {value:.5g}", flush=True)

    def attempt(self, name: str, measure: Callable[[], float | None], limit: float = math.inf) -> None:
        """Time on a GPU is scarce, so one part that breaks does not cost the others."""
        try:
            if (value := measure()) is not None:
                self.note(name, value)
            problem = "" if value is None or value <= limit else f"the limit is {limit}"
        except Exception as error:
            problem = repr(error)
        if problem:
            self.failed.append(name)
            print(f"FAILED {name}: {problem}", flush=True)


def ids(count: int, seed: object) -> list[int]:
    return random.Random(str(seed)).choices(range(128), k=count)


def group(number: int, prompt: int, replies: Sequence[int], shared: bool = True) -> list[TrainEpisode]:
    """Unshared, each episode has a prompt of its own, so the same trainer finds nothing to share."""
    episodes = []
    for attempt, size in enumerate(replies):
        episode = TrainEpisode(episode_id=f"{number}-{attempt}", task_id="", stage="train", step=1, group=number)
        episode.advantage = attempt % 2 - 0.5
        episode.calls = [Call(0, None, 0, "stop", prompt, size, size, False)]
        prompt_ids = ids(prompt, number if shared else (number, attempt, "prompt"))
        episode.tokens = [Tokens(0, prompt_ids, ids(size, (number, attempt)), [-12.0] * size)]
        episodes.append(episode)
    return episodes


def gradient_error(bench: Bench, attention: Attention, dtype: torch.dtype) -> float:
    """Against a padded batch through the model's own forward pass in fp32, on the same weights."""
    episodes = group(0, 300, [800 if bench.tiny else 2300, 400, 40, 7, 1]) + group(1, 37, [5, 130])
    plain = bench.model(dtype, shallow=True).float()
    rows = [torch.tensor(episode.ids(0), device=bench.device) for episode in episodes]
    labels = pad_sequence(rows, batch_first=True, padding_value=-100)
    for row, episode in zip(labels, episodes, strict=True):
        row[: episode.calls[0].span.start] = -100
    plain(pad_sequence(rows, batch_first=True), labels=labels).loss.backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in plain.parameters()])

    options: dict[str, Any] = {"embeddings": True, "activation_checkpointing": True, "max_grad_norm": math.inf}
    trainer = Trainer(bench.model(dtype, shallow=True), micro_batch_tokens=8192, attention=attention, **options)
    trainer.imitate(episodes, 0.0)
    moments = [trainer.optimiser.state_of(parameter)["exp_avg"] for parameter in trainer.model.parameters()]
    found = 10 * torch.cat([moment.flatten() for moment in moments])  # after one step, a tenth of the gradient
    return float((found - expected).norm() / expected.norm())


def memory_growth(bench: Bench, attention: Attention) -> float:
    options: dict[str, Any] = {"lora_rank": LORA_RANK, "activation_checkpointing": True, "attention": attention}
    trainer, peaks = Trainer(bench.model(shallow=True), micro_batch_tokens=10**6, **options), []
    for doubling in (0, 0, 1, 2):  # the first makes the optimiser's state
        tokens = (1100 if bench.tiny else 8000) << doubling
        peaks.append(peak_bytes(bench, partial(trainer.imitate, group(0, tokens // 2, [tokens // 16] * GROUP), 0.0)))
    return (peaks[3] - peaks[2]) / (peaks[2] - peaks[1])


def peak_bytes(bench: Bench, work: Callable[[], object]) -> int:
    if not bench.tiny:
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return int(max(itertools.accumulate(event.nbytes() for event in events)))


async def sample(engine: EmbeddedEngine, prompts: Sequence[list[int]], tokens: int) -> list[SampledTokens]:
    requests = (Request(prompt, tokens, 1.0, seed, frozenset()) for seed, prompt in enumerate(prompts))
    return await asyncio.gather(*map(engine.sample, requests))


@torch.no_grad()
def engine_gap(bench: Bench, dtype: torch.dtype) -> float:
    """The mean gap between the engine's logprobs and those of the model's own forward pass."""
    prompts = [ids(1100, 0) + ids(size, size) for size in (1, 5, 60)] + [ids(9, 1)]
    replies = asyncio.run(sample(EmbeddedEngine(bench.model(dtype, shallow=True), str, 4, 2048), prompts, 16))
    plain, gaps = bench.model(dtype, shallow=True).float(), []
    for prompt, reply in zip(prompts, replies, strict=True):
        logits = plain(torch.tensor([prompt + reply.ids], device=bench.device)).logits[0, len(prompt) - 1 : -1]
        gaps.append(logits.log_softmax(-1)[range(16), reply.ids].cpu() - torch.tensor(reply.logprobs))
    return float(torch.cat(gaps).abs().mean())


def time_trainer(bench: Bench, name: str, shape: Shape, attention: Attention) -> None:
    """Whole steps, with packing and the optimiser. Distinct tokens are those that the forward passes compute."""
    options: dict[str, Any] = {"lora_rank": LORA_RANK, "activation_checkpointing": True, "attention": attention}
    trainer, seconds = Trainer(bench.model(), micro_batch_tokens=shape.micro_batch_tokens, **options), {}
    for way in ("shared", "unshared"):
        groups = (group(n, shape.prompt, [shape.further] * GROUP, way == "shared") for n in range(shape.groups))
        episodes = list(itertools.chain(*groups))
        trainer.imitate(episodes[:GROUP], 1e-5)  # compiles, and fills the allocator
        started = time.perf_counter()
        update = trainer.reinforce(episodes, 1e-5, 1.0, 0.2)  # it reads its results back, so the GPU has finished
        seconds[way] = time.perf_counter() - started
        assert update and math.isfinite(update.grad_norm)
        bench.note(f"{name}/{way}/distinct_tokens_per_second", update.packed_tokens / seconds[way])
    bench.note(f"{name}/speedup_from_sharing", seconds["unshared"] / seconds["shared"])


def time_engine(bench: Bench, name: str, shape: Shape) -> None:
    """One group. Only the last 128 tokens of each episode are sampled, and the rest is read as its prompt."""
    sampled, seconds = min(shape.further, 128), {}
    engine = EmbeddedEngine(bench.model(), str, GROUP, shape.prompt + shape.further)
    for number, way in enumerate(("warm-up", "shared", "unshared")):
        episodes = group(number, shape.prompt, [shape.further] * GROUP, way != "unshared")
        prompts, started = [episode.ids(0)[:-sampled] for episode in episodes], time.perf_counter()
        asyncio.run(sample(engine, prompts, 2 if way == "warm-up" else sampled))
        seconds[way] = time.perf_counter() - started
    for way in ("shared", "unshared"):
        bench.note(f"{name}/{way}/sampled_tokens_per_second", GROUP * sampled / seconds[way])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a tiny model on the CPU")
    parser.add_argument("--only", choices=["checks", "timings"])
    options = parser.parse_args()
    if not (options.tiny or torch.cuda.is_available()):
        parser.error("torch finds no GPU. --tiny runs on the CPU.")
    bench = Bench(options.tiny)
    linear: list[Attention] = ["segments"] if bench.tiny else ["segments", "flex"]
    if options.only != "timings":
        for dtype in GRADIENT_LIMITS:
            for attention in (*linear, "dense"):
                error = partial(gradient_error, bench, attention, dtype)
                bench.attempt(f"gradient_error/{attention}/{dtype}", error, GRADIENT_LIMITS[dtype])
            bench.attempt(f"engine_gap/{dtype}", partial(engine_gap, bench, dtype), LOGPROB_LIMITS[dtype])
        for attention in linear:
            bench.attempt(f"memory_growth/{attention}", partial(memory_growth, bench, attention), GROWTH_LIMIT)
    if options.only != "checks":
        for label, shape in (TINY_SHAPES if bench.tiny else SHAPES).items():
            for attention in linear:
                bench.attempt(
                    name := f"trainer/{label}/{attention}", partial(time_trainer, bench, name, shape, attention)
                )
            bench.attempt(name := f"engine/{label}", partial(time_engine, bench, name, shape))
    hardware = "cpu" if bench.tiny else torch.cuda.get_device_name()
    print(json.dumps({"hardware": hardware, "torch": torch.__version__, "failed": bench.failed, **bench.figures}))
    return int(bool(bench.failed))


if __name__ == "__main__":
    raise SystemExit(main())
