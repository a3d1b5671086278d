"""Prints the seconds and sampled tokens of a step of TRL's `GRPOTrainer`, for the workload and dtype that are named."""

import json
import sys
import tempfile
import time
import zlib
from typing import Any

from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.peers.plain import MICRO_BATCH_TOKENS, load, play
from benchmarks.workloads import GROUP, LR, STEPS, TASKS, TEMPERATURE, WORKLOADS

workload, dtype = WORKLOADS[sys.argv[1]], sys.argv[2]
ends: list[float] = []


class Clock(TrainerCallback):
    def on_step_end(self, *arguments: Any, **named: Any) -> None:
        ends.append(time.perf_counter())


def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [zlib.crc32(str(ids).encode()) / 2**32 for ids in completion_ids]


def converse(prompts: list[list[dict[str, str]]], trainer: Any) -> dict[str, Any]:
    """TRL's way to several turns for a model without tool calls."""
    batch = play(trainer.model, trainer.processing_class, [chat[0]["content"] for chat in prompts], workload)
    start, kept = int(batch.sampled.any(0).nonzero()[0]), batch.attended.bool()

    def unpadded(values: Any, columns: slice) -> list[list[int]]:
        return [row[columns][keep[columns]].tolist() for row, keep in zip(values, kept, strict=True)]

    return {
        "prompt_ids": unpadded(batch.ids, slice(start)),
        "completion_ids": unpadded(batch.ids, slice(start, None)),
        "env_mask": unpadded(batch.sampled, slice(start, None)),
        "logprobs": None,
    }


model = load(dtype)
model.get_input_embeddings().requires_grad_(False)
length = workload.prompt_words + workload.turns * (workload.reply_tokens + 40)
micro_batch = max(size for size in (1, 2, 4, 8) if size * length <= MICRO_BATCH_TOKENS)
with tempfile.TemporaryDirectory() as output:
    config = GRPOConfig(
        output,
        max_steps=len(STEPS),
        num_generations=GROUP,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=TASKS * GROUP // micro_batch,
        max_completion_length=workload.reply_tokens,
        temperature=TEMPERATURE,
        learning_rate=LR,
        use_cpu=True,
        bf16=dtype == "bfloat16",
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        shuffle_dataset=False,
        save_strategy="no",
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
    )
    chats = [[{"role": "user", "content": prompt}] for step in STEPS for prompt in workload.prompts(step)]
    trainer = GRPOTrainer(
        model,
        reward,
        config,
        Dataset.from_dict({"prompt": chats}),
        callbacks=[Clock()],
        rollout_func=converse if workload.turns > 1 else None,
    )
    trainer.train()
reply_tokens = trainer.state.log_history[len(STEPS) - 1]["completions/mean_length"]
print(json.dumps([ends[-1] - ends[-2], round(reply_tokens * TASKS * GROUP)]))
