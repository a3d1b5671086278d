"""Reading an episode's messages as people and other formats want them."""

import re
from dataclasses import dataclass

from rollproof.episode import Episode, ToolCall
from rollproof.harness.rlm_prompts import SUMMARISE
from rollproof.rollout.tool_calls import CODE_BLOCK, TOOL_CALL, parse_code_blocks

_REASONING = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)|(.*?)</think>", re.DOTALL)


@dataclass(frozen=True)
class Turn:
    """What the assistant wrote, in its parts."""

    reasoning: str
    narration: str
    """All that is neither reasoning nor a well-formed call. A call that could not be read stays in it."""
    calls: tuple[ToolCall, ...]
    """The tool messages that follow answer these in order, until the episode ends."""


def turn_at(episode: Episode, index: int) -> Turn:
    """For the assistant's message `episode.messages[index]`."""
    message, reasoning = episode.messages[index].message, ""
    text, calls, pattern = message.content, message.tool_calls, TOOL_CALL
    if (thought := _REASONING.match(text)) and (thought[1] is not None or _was_open(text, thought.end(), len(calls))):
        reasoning, text = thought[1] or thought[2] or "", text[thought.end() :]
    if runs_blocks(episode):
        cut = any(call.message == index and call.finish == "length" for call in episode.calls)
        calls, pattern = parse_code_blocks(text, cut), CODE_BLOCK
    if (asked := episode.messages[index].parent) is not None and episode.messages[asked].message.content == SUMMARISE:
        calls = ()  # nothing in a summary is run
    remaining = iter(calls)
    narration = pattern.sub(lambda found: found[0] if next(remaining, ToolCall(problem="none")).problem else "", text)
    return Turn(reasoning.strip(), narration.strip(), calls)


def _was_open(text: str, end: int, calls: int) -> bool:
    """A template may open `<think>` in the prompt. It had not, if the closing tag is in code or follows a call."""
    in_code = any(block.start() < end <= block.end() and block[2] for block in CODE_BLOCK.finditer(text))
    return not in_code and len(TOOL_CALL.findall(text[end:])) >= calls


def runs_blocks(episode: Episode) -> bool:
    """Whether its replies' Python blocks were run, as under rlm without native tool calls."""
    return "code_errors" in episode.counts and not episode.tools


def path_to(episode: Episode, index: int) -> list[int]:
    """The messages of a conversation, from its first to this one."""
    path = [index]
    while (parent := episode.messages[path[-1]].parent) is not None:
        path.append(parent)
    return path[::-1]


def conversations(episode: Episode) -> list[list[int]]:
    """One for each leaf of the tree: the main agent's, each sub-agent's, and one more after each compaction."""
    parents = {node.parent for node in episode.messages}
    return sorted(path_to(episode, index) for index in range(len(episode.messages)) if index not in parents)
