"""Messages to ids, through the model's own chat template."""

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from rollproof.episode import Message, ToolCall
from rollproof.errors import ConfigError, EpisodeError
from rollproof.rollout.history import History
from rollproof.rollout.tool_calls import declare_tools, parse_tool_calls, tool_response

# A Unicode noncharacter. Inside a control token's text it stops the tokenizer from matching that token, and the
# normaliser then drops it, so the text is encoded as the plain text it is.
_DEFUSE = "\ufdd0"
_PROBE = "probe_4f1c"
_PROBE_TOOL = {"name": "f", "description": f"{_PROBE}_declared", "parameters": {"type": "object", "properties": {}}}
_REASONED = Message("assistant", f"<think>\n{_PROBE}\n</think>\n\nHello")
WHOLE_MESSAGES = 12
"""Up to this many, one render of a conversation is cheaper than two of its abridgement."""


class Renderer:
    def __init__(self, tokenizer: Any, eos_ids: Iterable[int], template_args: dict[str, Any]) -> None:
        if not tokenizer.chat_template:
            raise ConfigError(f"model.name={tokenizer.name_or_path} has no chat template. Use an instruct model.")
        self._tokenizer, self._template_args = tokenizer, template_args
        self._backend = _defusing_copy(tokenizer.backend_tokenizer)
        added = {
            index: token for index, token in tokenizer.added_tokens_decoder.items() if len(token.content.strip()) > 1
        }
        self._control_tokens = _starts_of(token.content for token in added.values() if token.special)
        self._markup_tokens = _starts_of(token.content for token in added.values())

        question, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": _PROBE}
        closing = self.encode(self._probe([question, answer], None).partition(_PROBE)[2])
        self.end_of_turn: int = next((token for token in closing if token in added), tokenizer.eos_token_id)
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *eos_ids} - {None})
        self.bos_id: int | None = tokenizer.bos_token_id
        self.adds_a_space = self._backend.encode("Hi", add_special_tokens=False).tokens[0].startswith("▁")
        """As SentencePiece does before a text's first word, and takes away again in decoding."""
        self._has_system_role = _PROBE in self._probe([{"role": "system", "content": _PROBE}, question], None)
        self.native_tools = self._writes_our_tool_format(question)
        """The template declares tools, and writes calls as `<tool_call>` JSON. Otherwise the system prompt does."""
        self.opens_reasoning = self._probe([question], None, generate=True).rstrip().endswith("<think>")
        """A reply begins inside a `<think>` block."""

    @property
    def vocabulary_size(self) -> int:
        return len(self._tokenizer)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._backend.encode(text, add_special_tokens=False).ids  # BOS is the template's business
        return ids

    def decode(self, ids: list[int]) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens=False)
        return text

    def tokenizer_json(self) -> str:
        text: str = self._tokenizer.backend_tokenizer.to_str()
        return text

    def defuse(self, text: str) -> str:
        """Keep the text of a control token from becoming that token."""
        return self._control_tokens.sub(rf"\g<0>{_DEFUSE}", text)

    def strips_reasoning(self) -> bool:
        question = {"role": "user", "content": "Hi"}
        reply = {"role": "assistant", "content": _REASONED.content}
        return _PROBE not in self._probe([question, reply, question], None)

    def prompt(self, messages: Sequence[Message], tools: list[dict[str, Any]], history: History | None) -> History:
        """Extend the history's ids. Where the template rewrites the history instead, encode its text afresh."""
        try:
            if history and (text := self._added(messages, tools, history)) is not None:
                ids = self.encode(text)
                # What is added opens by closing the reply. If the model closed it itself, that token stands.
                closed = history.own_ids[-1:] == [self.end_of_turn]
                if not closed or ids[:1] == [self.end_of_turn]:  # or the template wrote more inside the reply
                    return History(text, ids[closed:], history, len(messages), tools)
            text = self._render(messages, tools)
        except TemplateError as error:
            raise EpisodeError(f"The chat template refused the conversation: {error}") from None
        return History(text, self.encode(text), None, len(messages), tools)

    def _added(self, messages: Sequence[Message], tools: list[dict[str, Any]], history: History) -> str | None:
        """The text after the history's. None if the template rewrites that."""
        long = history.messages > WHOLE_MESSAGES and history.tools == tools and self._abridges
        quick = self._added_to_abridgement(messages, tools, history.messages - 1) if long else None
        return quick or _after(history.text, self._render(messages, tools))

    def _added_to_abridgement(self, messages: Sequence[Message], tools: list[dict[str, Any]], reply: int) -> str | None:
        """So that a turn costs the same however many came before. One with reasoning stands in for those."""
        first_reply = next(index for index, message in enumerate(messages) if message.role == "assistant")
        if not first_reply or messages[first_reply - 1].role != "user":  # templates keep reasoning only after a query
            return None
        before = [*messages[:first_reply], _REASONED, messages[reply - 1]]
        known = self._render(before, tools) + self.defuse(messages[reply].content)
        return _after(known, self._render([*before, *messages[reply:]], tools))

    @cached_property
    def _abridges(self) -> bool:
        """Not if the template numbers the turns, say, or drops old ones."""
        tools, shown = [_PROBE_TOOL], False
        reply = _REASONED.content.removeprefix("<think>\n") if self.opens_reasoning else "Yes."
        for turns, heard in itertools.product((100, 101), (Message("user", "Go on."), Message("tool", "Done."))):
            messages = [Message("user", "Hi"), *[Message("assistant", reply), heard] * turns]
            try:
                whole = _after(self._render(messages[:-2], tools) + reply, self._render(messages, tools))
                quick = self._added_to_abridgement(messages, tools, len(messages) - 2)
            except TemplateError:
                return False
            if quick not in (whole, None):
                return False
            shown |= quick is not None
        return shown

    def _render(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> str:
        return self._apply(self._turns(messages, tools), tools if self.native_tools else None, True)

    def _turns(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> list[dict[str, str]]:
        """Replies go in as they were written, tool calls included, so the template cannot respell them."""
        turns = [("system", declare_tools(tools))] if tools and not self.native_tools else []
        for message in messages:
            role, content = str(message.role), message.content
            if role == "tool":
                content = self._markup_tokens.sub(rf"\g<0>{_DEFUSE}", content)
                if not self.native_tools:
                    role, content = "user", tool_response(content) if tools else content
            turns.insert(0 if role == "system" else len(turns), (role, content))
        merged: list[dict[str, str]] = []
        for role, content in turns:
            role = "user" if role == "system" and not self._has_system_role else role
            if merged and merged[-1]["role"] == role != "tool":  # many templates insist that roles alternate
                merged[-1]["content"] += f"\n\n{self.defuse(content)}"
            else:
                merged.append({"role": role, "content": self.defuse(content)})
        return merged

    def _apply(self, turns: list[dict[str, Any]], tools: list[dict[str, Any]] | None, generate: bool) -> str:
        functions = [{"type": "function", "function": tool} for tool in tools] if tools else None
        text: str = self._tokenizer.apply_chat_template(
            turns, tools=functions, add_generation_prompt=generate, tokenize=False, **self._template_args
        )
        return text

    def _probe(self, turns: list[dict[str, Any]], tools: list[dict[str, Any]] | None, generate: bool = False) -> str:
        try:
            return self._apply(turns, tools, generate)
        except TemplateError, TypeError:
            return ""

    def _writes_our_tool_format(self, question: dict[str, Any]) -> bool:
        call = {"type": "function", "function": {"name": "f", "arguments": {"a": _PROBE}}}
        reply = {"role": "assistant", "content": "", "tool_calls": [call]}
        text = self._probe([question, reply, {"role": "tool", "content": f"{_PROBE}_result"}], [_PROBE_TOOL])
        calls = parse_tool_calls(text[text.rfind("<tool_call>") :], cut=False)
        return calls == (ToolCall("f", {"a": _PROBE}),) and f"{_PROBE}_declared" in text and f"{_PROBE}_result" in text


def _after(start: str, text: str) -> str | None:
    return text[len(start) :] if text.startswith(start) else None


def _starts_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of any of the tokens."""
    return re.compile("|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in tokens) or "(?!)")


def _defusing_copy(backend: Tokenizer) -> Tokenizer:
    spec = json.loads(backend.to_str())
    drop = {"type": "Replace", "pattern": {"String": _DEFUSE}, "content": ""}
    spec["normalizer"] = {"type": "Sequence", "normalizers": [drop, *filter(None, [spec["normalizer"]])]}
    spec["truncation"] = spec["padding"] = None
    for token in spec["added_tokens"]:
        token["normalized"] = False
    return Tokenizer.from_str(json.dumps(spec))
