"""Where each budget struck. An episode records its causes; their places follow from its calls and messages."""

import contextlib
from dataclasses import dataclass, replace

from rollproof.config import LimitSettings
from rollproof.episode import Cause, Episode
from rollproof.rollout.budget import Budget, BudgetSpentError
from rollproof.transcript import path_to


@dataclass(frozen=True)
class Cuts:
    replies: dict[int, Cause]
    """By the index of the call."""
    full_windows: list[str]
    """The agents whose next prompt did not fit."""
    ending: list[Cause]
    """The budgets that ended the whole episode."""


def find_cuts(episode: Episode, max_tokens: int, context_tokens: int) -> Cuts:
    window_filled = "context" in episode.causes
    limits = LimitSettings(context_tokens=context_tokens)
    replies: dict[int, Cause] = {}
    for index, call in enumerate(episode.calls):
        alone = replace(episode, causes=[])
        with contextlib.suppress(BudgetSpentError):
            Budget(alone, limits, max_tokens).settle(call)
        # Probes and the audit play under budgets that are not the run's, so the episode's own causes decide.
        if window_filled and alone.truncation_cause == "context":
            replies[index] = "context"
        elif call.finish == "length":
            replies[index] = "generation"
    ending: list[Cause] = [cause for cause in episode.causes if cause not in ("generation", "context")]
    return Cuts(replies, _full_windows(episode, replies, bool(ending)) if window_filled else [], ending)


def _full_windows(episode: Episode, replies: dict[int, Cause], ended: bool) -> list[str]:
    """A full window leaves a message unanswered, but so does the end of the episode."""
    last_message = {node.agent: index for index, node in enumerate(episode.messages)}
    last_call = {episode.messages[call.message].agent: index for index, call in enumerate(episode.calls)}
    unanswered = {agent: at for agent, at in last_message.items() if episode.messages[at].message.role != "assistant"}

    def parent_went_on(agent: str) -> bool:
        call = last_call.get(agent.rpartition(".")[0])
        return call is not None and episode.calls[call].message > unanswered[agent]

    def characters(agent: str) -> int:
        return sum(len(episode.messages[index].message.content) for index in path_to(episode, unanswered[agent]))

    filled = [agent for agent, call in last_call.items() if replies.get(call) == "context" and not ended]
    certain = [agent for agent in unanswered if agent in filled or parent_went_on(agent)]
    if certain or "context" in replies.values() or not unanswered:
        return certain
    return [max(unanswered, key=characters)]
