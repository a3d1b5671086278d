"""Does the chat template show the model the conversation that took place?"""

import json
import unicodedata
from collections.abc import Iterator
from typing import Any

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.checks.tokens import NO_CALLS
from rollproof.episode import Message, TrainEpisode
from rollproof.prefixes import shared_length
from rollproof.transcript import path_to


def template_extends(evidence: Evidence) -> Finding:
    """A prompt built on sampled ids must read as a full render does. How the model spelled its words may differ."""
    renderer, compared = evidence.renderer, 0
    for episode, index in _last_calls(evidence):
        compared += 1
        full = renderer.prompt(_conversation(episode, index), episode.tools, None).ids
        ours, theirs = _plain(_recorded_text(episode, index, evidence)), _plain(renderer.decode(full))
        if renderer.adds_a_space:  # then a reply's first word may have been sampled with one
            ours, theirs = ours.replace(" ", ""), theirs.replace(" ", "")
        if ours != theirs:
            at = shared_length(ours, theirs)
            return Finding(
                "fail",
                f"The extended prompt has {ours[at : at + 40]!r} where a full render has {theirs[at : at + 40]!r}",
                place=Place(episode.episode_id, index, shared_length(episode.ids(index), full)),
                cause="the template rewrites earlier turns, closes a reply in an unusual way, or changes between calls",
                fix="use a template whose text depends only on the messages",
            )
    forks = [
        Place(e.episode_id, index, e.tokens[index].shared)
        for e in (*evidence.trained, *evidence.references)
        for index, call in enumerate(e.calls)
        if call.forked
    ]
    summary = f"{compared} conversations read as a full render does"
    if forks:
        summary += (
            f". The template rewrote the history {len(forks)} times, so turns must not be joined into one sequence"
        )
    elif renderer.strips_reasoning():
        summary += ". None forked, but a reply with reasoning would: the template strips it from earlier turns"
    return Finding("pass", summary, len(forks), place=forks[0] if forks else None) if compared else NO_CALLS


def template_keeps_text(evidence: Evidence) -> Finding:
    renderer, compared = evidence.renderer, 0
    for episode, index in _last_calls(evidence):
        shown, end = _words(_recorded_text(episode, index, evidence)), 0
        declared = [text for tool in episode.tools for text in _declarations(tool)]
        missing = [f"{text[:60]} from a tool's declaration" for text in declared if _words(text) not in shown]
        for message in _conversation(episode, index):
            compared += 1
            # Reasoning may go, and what a template makes of control tokens in a reply is its own business.
            text = message.content.rpartition("</think>")[2] if message.role == "assistant" else message.content
            if message.role == "assistant" and renderer.defuse(text) != text:
                continue
            if (start := shown.find(_words(text), end)) < 0:
                missing.append(f"the {message.role} message {text[:60]!r}")
            else:
                end = start + len(_words(text))
        if missing:
            return Finding(
                "fail",
                f"The prompt lacks {missing[0]}",
                len(missing),
                0,
                Place(episode.episode_id, index),
                "the template drops or alters it, or the tokenizer cannot encode it",
                "fix the model's chat template or model.template_args, or choose another model",
            )
    return (
        Finding("pass", f"All {compared} messages, and every tool, reached the prompt", 0, 0) if compared else NO_CALLS
    )


def _last_calls(evidence: Evidence) -> Iterator[tuple[TrainEpisode, int]]:
    """A call that no other extends holds all the earlier prompts of its branch."""
    for episode in (*evidence.trained, *evidence.references):
        extended = {call.parent for call in episode.calls if not call.forked}
        yield from ((episode, index) for index in range(len(episode.calls)) if index not in extended)


def _conversation(episode: TrainEpisode, index: int) -> list[Message]:
    return [episode.messages[each].message for each in path_to(episode, episode.calls[index].message)[:-1]]


def _recorded_text(episode: TrainEpisode, index: int, evidence: Evidence) -> str:
    """A call's prompt, without any stop id that a model chose instead of the template's end of turn."""
    renderer = evidence.renderer
    ids = episode.ids(index)[: episode.calls[index].prompt_tokens]
    while (parent := episode.calls[index].parent) is not None and not episode.calls[index].forked:
        if episode.tokens[parent].sampled_ids[-1] in renderer.stop_ids - {renderer.end_of_turn}:
            del ids[episode.tokens[index].shared - 1]
        index = parent
    return renderer.decode(ids)


def _declarations(tool: dict[str, Any]) -> Iterator[str]:
    """A tool's names and descriptions, as they stand inside JSON."""
    parameters = tool["parameters"].get("properties", {})
    descriptions = [part.get("description", "") for part in (tool, *parameters.values())]
    for text in filter(None, [tool["name"], *parameters, *descriptions]):
        yield json.dumps(text, ensure_ascii=False)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)  # as some tokenizers do


def _words(text: str) -> str:
    return " ".join(_plain(text).split())
