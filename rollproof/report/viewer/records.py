"""An episode as the page reads it: a row of the table, its text, and its tokens."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollproof.episode import Episode, Tokens, TrainEpisode
from rollproof.report.viewer.cuts import find_cuts
from rollproof.report.viewer.outline import fields, outline
from rollproof.report.viewer.vocabulary import Vocabulary
from rollproof.rollout.tool_calls import declare_tools
from rollproof.store.stored_run import StoredRun

Record = dict[str, Any]
_PREVIEW = 90


def row(episode: Episode, gap: float | None) -> Record:
    said = [node.message for node in episode.messages if node.agent == episode.messages[0].agent]
    prompt = next((message.content for message in said if message.role == "user"), "")
    reply = next((message.content for message in reversed(said) if message.role == "assistant"), "")
    error = episode.error
    return {
        "id": episode.episode_id,
        "task": episode.task_id,
        "stage": episode.stage,
        "step": episode.step,
        "group": episode.group,
        "reward": episode.reward,
        "advantage": episode.advantage if isinstance(episode, TrainEpisode) else None,
        "causes": episode.causes,
        "error": None if error is None else _preview(error.strip().rpartition("\n")[2]),
        "turns": len(episode.calls),
        "length": episode.response_tokens,
        "gap": gap,
        "prompt": _preview(prompt),
        "reply": _preview(reply.rpartition("</think>")[2]),
    }


def text(episode: Episode, run: StoredRun) -> Record:
    # The audit's agents are scripts, which no model's prompt was made for.
    model = {} if episode.stage == "audit" else run.config.get("pins", {}).get("model", {})
    declared_by = model.get("tools_declared_by")
    return {
        "contents": [node.message.content for node in episode.messages],
        "threads": outline(episode),
        "calls": [vars(call) | {"agent": episode.messages[call.message].agent} for call in episode.calls],
        "cuts": find_cuts(episode, run.config["sampling"]["max_tokens"], run.config["limits"]["context_tokens"]),
        "tools": [(tool.get("name"), tool.get("description"), fields(tool)) for tool in episode.tools],
        "declared_by": declared_by,
        "declaration": declare_tools(episode.tools) if episode.tools and declared_by == "system prompt" else None,
        "task": fields(episode.task),
        "error": episode.error,
        "metrics": list(episode.metrics.items()),
        "counts": list(episode.counts.items()),
        "seconds": episode.seconds,
        "train_reward": episode.train_reward if isinstance(episode, TrainEpisode) else None,
    }


def tokens(episodes: Sequence[Episode], vocabulary: Vocabulary) -> Record:
    """With the part of the vocabulary that these episodes use."""
    trained = [episode for episode in episodes if isinstance(episode, TrainEpisode)]
    ids: set[int] = set()
    for episode in trained:
        for call in episode.tokens:
            ids.update(call.prompt_ids, call.sampled_ids, call.engine_prompt_ids or ())
    return {
        "episodes": [(episode.episode_id, list(map(_call_tokens, episode.tokens))) for episode in trained],
        "vocabulary": vocabulary.describe(ids) if trained else None,
    }


def _call_tokens(call: Tokens) -> Record:
    shown = {name: value for name, value in vars(call).items() if name != "routed_experts"}
    return shown | {"logprobs": _floats(call.logprobs), "trainer_logprobs": _floats(call.trainer_logprobs)}


def _floats(values: list[float] | None) -> str | None:
    """The stored 32 bits of each, which is exact and keeps a NaN."""
    return None if values is None else base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()


def _preview(content: str) -> str:
    line = " ".join(content[: 4 * _PREVIEW].split())
    return line if len(line) <= _PREVIEW else line[: _PREVIEW - 1] + "…"
