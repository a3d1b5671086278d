"""RL as one writes it with transformers alone: `generate`, then an update on a padded batch."""

import contextlib
import json
import sys
import time
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from benchmarks.workloads import GROUP, LR, MODEL, STEPS, TEMPERATURE, WORKLOADS, Workload

MICRO_BATCH_TOKENS = 2048


@dataclass
class Padded:
    """[episodes, tokens] each."""

    ids: Tensor
    attended: Tensor
    sampled: Tensor

    def extend(self, ids: Tensor, attended: Tensor, sampled: bool) -> None:
        self.ids, self.attended = torch.cat([self.ids, ids], 1), torch.cat([self.attended, attended], 1)
        self.sampled = torch.cat([self.sampled, attended * sampled], 1)

    def rewards(self) -> list[float]:
        return [zlib.crc32(row.numpy().tobytes()) / 2**32 for row in self.ids]


def play(model: Any, tokenizer: Any, prompts: list[str], workload: Workload) -> Padded:
    """All episodes in one batch, with the KV cache kept from turn to turn."""
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    tokenizer.padding_side = "left"
    first = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    batch, cache = Padded(first.input_ids, first.attention_mask, first.attention_mask * 0), DynamicCache()
    for follow_up in [*workload.follow_ups, None]:
        options = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "max_new_tokens": workload.reply_tokens}
        whole = model.generate(batch.ids, attention_mask=batch.attended, cache=cache, **options)
        ends = (new := whole[:, batch.ids.shape[1] :]) == tokenizer.eos_token_id
        batch.extend(new, (ends.cumsum(1) - ends.long() == 0).long(), sampled=True)
        if follow_up:
            text = f"<|im_end|>\n<|im_start|>user\n{follow_up}<|im_end|>\n<|im_start|>assistant\n"
            heard = tokenizer([text] * len(prompts), return_tensors="pt")
            batch.extend(heard.input_ids, heard.attention_mask, sampled=False)
    return batch


class PaddedTrainer:
    """It trains the same weights as rollproof's default, and computes no logits for the prompt."""

    def __init__(self, dtype: str) -> None:
        self.model, self._dtype = load("float32"), dtype
        self.model.get_input_embeddings().requires_grad_(False)
        self._trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._optimiser = torch.optim.AdamW(self._trained, LR, weight_decay=0, fused=True)

    def update(self, batch: Padded, advantages: Tensor) -> None:
        start = int(batch.sampled.any(0).nonzero()[0])
        for rows in torch.arange(len(batch.ids)).split(max(1, MICRO_BATCH_TOKENS // batch.ids.shape[1])):
            ids, attended = batch.ids[rows], batch.attended[rows, :-1]
            with torch.autocast("cpu") if self._dtype == "bfloat16" else contextlib.nullcontext():
                logits = self.model(
                    ids[:, :-1],
                    attention_mask=attended,
                    position_ids=(attended.cumsum(1) - 1).clamp(min=0),
                    logits_to_keep=ids.shape[1] - start,
                    use_cache=False,
                ).logits
            scaled, targets = logits.float().flatten(0, 1) / TEMPERATURE, ids[:, start:].flatten()
            losses = torch.nn.functional.cross_entropy(scaled, targets, reduction="none").view(len(rows), -1)
            loss = (losses * advantages[rows, None] * batch.sampled[rows, start:]).sum() / batch.sampled.sum()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()


def load(dtype: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))


def time_step(workload: Workload, dtype: str) -> tuple[float, int]:
    """The last step's seconds and sampled tokens."""
    trainer, sampler, tokenizer = PaddedTrainer(dtype), load(dtype), AutoTokenizer.from_pretrained(MODEL)
    for step in STEPS:
        started = time.perf_counter()
        batch = play(sampler, tokenizer, [prompt for prompt in workload.prompts(step) for _ in range(GROUP)], workload)
        rewards = torch.tensor(batch.rewards()).view(-1, GROUP)
        trainer.update(batch, (rewards - rewards.mean(1, keepdim=True)).flatten())
        sampler.load_state_dict(trainer.model.state_dict())
    return time.perf_counter() - started, int(batch.sampled.sum())


if __name__ == "__main__":
    print(json.dumps(time_step(WORKLOADS[sys.argv[1]], sys.argv[2])))
