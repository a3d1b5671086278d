"""The trainer and the embedded engine alone, each beside transformers."""

import asyncio
import functools
import itertools
from collections.abc import Callable

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from benchmarks.commands import timed
from benchmarks.gpu import group
from benchmarks.peers import plain
from benchmarks.workloads import GROUP, LR, MODEL, TEMPERATURE, WORKLOADS, Workload
from flows.launch.compose import compose
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import Request
from rollproof.episode import Message
from rollproof.hub import fetch_checkpoint, load_renderer
from rollproof.models import on_torch_thread
from rollproof.rollout.history import History
from rollproof.rollout.renderer import Renderer
from rollproof.train.trainer import Trainer

PROMPT_TOKENS, REPLY_TOKENS = 400, [12, 17, 22, 27, 33, 38, 43, 48]
SETTINGS = functools.partial(compose, ["hardware=cpu", f"model.name={MODEL}"])


def update_vs_padded() -> float:
    return _on_one_thread(lambda: _update(shared=True))


def update_vs_padded_unshared() -> float:
    return _on_one_thread(lambda: _update(shared=False))


def embedded_vs_generate() -> float:
    """In sampled tokens a second, on the workload where it gains least."""
    settings, tokenizer, ratios = SETTINGS(), AutoTokenizer.from_pretrained(MODEL), []
    checkpoint = fetch_checkpoint(settings)
    renderer, model = load_renderer(checkpoint, settings), _on_one_thread(lambda: plain.load(checkpoint.dtype))
    sizes = settings.engine.concurrency, settings.limits.context_tokens
    engine = _on_one_thread(lambda: EmbeddedEngine(checkpoint.load(), renderer.decode, *sizes))

    def rates(workload: Workload, step: int) -> list[float]:
        prompts = [prompt for prompt in workload.prompts(step) for _ in range(GROUP)]
        ours = timed(lambda: asyncio.run(_play(engine, renderer, prompts, workload)))
        theirs = timed(lambda: _on_one_thread(lambda: plain.play(model, tokenizer, prompts, workload).sampled.sum()))
        return [int(tokens) / seconds for seconds, tokens in (ours, theirs)]

    rates(Workload(560, 1, 2), 1)
    for step, (name, workload) in enumerate(WORKLOADS.items(), 2):  # other prompts for each, so that none is cached
        ours, theirs = rates(workload, step)
        print(f"{name}, {checkpoint.dtype}: {ours:.0f} tokens/s; generate {theirs:.0f}")
        ratios.append(ours / theirs)
    return min(ratios)


def _on_one_thread[Result](work: Callable[[], Result]) -> Result:
    """Both sides use the engine's thread, since a second pool of OpenMP threads would slow them."""
    return asyncio.run(on_torch_thread(work))


async def _play(engine: EmbeddedEngine, renderer: Renderer, prompts: list[str], workload: Workload) -> int:
    async def episode(seed: int, prompt: str) -> int:
        messages, history, tokens = list[Message](), None, 0
        for turn, text in enumerate([prompt, *workload.follow_ups]):
            messages.append(Message("user", text))
            asked = renderer.prompt(messages, [], history)
            request = Request(asked.ids, workload.reply_tokens, TEMPERATURE, seed * 10 + turn, renderer.stop_ids)
            ids = (await engine.sample(request)).ids
            messages.append(Message("assistant", renderer.decode([i for i in ids if i not in renderer.stop_ids])))
            history, tokens = History(messages[-1].content, ids, asked), tokens + len(ids)
        return tokens

    return sum(await asyncio.gather(*itertools.starmap(episode, enumerate(prompts))))


def _update(shared: bool) -> float:
    """The better of two updates on each side, in turns, after a small one."""
    settings = SETTINGS()
    checkpoint = fetch_checkpoint(settings)
    ours = Trainer(checkpoint.load(), micro_batch_tokens=settings.train.micro_batch_tokens)
    theirs = plain.PaddedTrainer(checkpoint.dtype)

    def seconds(prompt_tokens: int) -> tuple[float, float]:
        episodes = group(0, prompt_tokens, REPLY_TOKENS, shared)
        ids = pad_sequence([torch.tensor(episode.ids(0)) for episode in episodes], batch_first=True, padding_value=-1)
        attended = (ids >= 0).long()
        batch = plain.Padded(ids.clamp(min=0), attended, attended * (torch.arange(ids.shape[1]) >= prompt_tokens))
        advantages = torch.tensor([episode.advantage for episode in episodes])
        return (
            timed(lambda: ours.reinforce(episodes, LR, TEMPERATURE, settings.train.clip))[0],
            timed(lambda: theirs.update(batch, advantages))[0],
        )

    seconds(4)
    tree, padded = map(min, zip(seconds(PROMPT_TOKENS), seconds(PROMPT_TOKENS), strict=True))
    print(f"{'one prompt' if shared else 'nothing to share'}, {checkpoint.dtype}: {tree:.2f} s; padded {padded:.2f} s")
    return padded / tree
