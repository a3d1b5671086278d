"""Episodes to Parquet files and back."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rollproof.episode import Call, Episode, EvalEpisode, Message, Node, Tokens, ToolCall, TrainEpisode
from rollproof.errors import ConfigError
from rollproof.store import FORMAT_VERSION
from rollproof.store.schema import EVAL_COLUMNS, TRAIN_COLUMNS, validate


class FormatError(ConfigError, ValueError):
    """A file of episodes that this release cannot read."""


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a run that is killed, finds the old file or the new one. Parquet readers skip dot files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_episodes(path: Path, episodes: Sequence[Episode]) -> None:
    columns = TRAIN_COLUMNS if isinstance(episodes[0], TrainEpisode) else EVAL_COLUMNS
    table = pa.Table.from_pylist([_to_row(episode) for episode in episodes], columns)
    validate(table)
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    write_atomically(path, buffer.getvalue())


def read_episodes(path: Path) -> list[Episode]:
    """From one file, or from a folder of them such as `RUN/episodes/train`."""
    files = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    return [from_row(row) for file in files for row in read_table(file).to_pylist()]


def read_table(file: Path) -> Any:
    """One file, validated, in today's columns."""
    table = pq.read_table(file)
    if format_version(file, table.schema) == 1:  # its times and counts of reasoning tokens become null
        table = pa.Table.from_pylist(
            table.to_pylist(), TRAIN_COLUMNS if "tokens" in table.schema.names else EVAL_COLUMNS
        )
    validate(table)
    return table


def format_version(file: Path, schema: Any) -> int:
    version = (schema.metadata or {}).get(b"rollproof.format_version", b"none").decode()
    if not (version.isdecimal() and int(version) <= FORMAT_VERSION):
        raise FormatError(
            f"{file} has format version {version}, and this rollproof reads up to {FORMAT_VERSION}. "
            "It was written by a newer rollproof, or by another program."
        )
    return int(version)


def _to_row(episode: Episode) -> dict[str, Any]:
    return vars(episode) | {
        "task": json.dumps(episode.task, ensure_ascii=False),
        "tools": json.dumps(episode.tools, ensure_ascii=False),
        "truncated": episode.truncated,
        "truncation_cause": episode.truncation_cause,
        "num_turns": len(episode.calls),
        "response_tokens": episode.response_tokens,
        "messages": [_message_to_row(node) for node in episode.messages],
        "calls": [vars(call) for call in episode.calls],
        "tokens": [vars(tokens) for tokens in episode.tokens] if isinstance(episode, TrainEpisode) else None,
    }


def _message_to_row(node: Node) -> dict[str, Any]:
    calls = [
        vars(call) | {"arguments": json.dumps(call.arguments, ensure_ascii=False)} for call in node.message.tool_calls
    ]
    return vars(node.message) | {"tool_calls": calls, "parent": node.parent, "agent": node.agent}


def from_row(row: dict[str, Any]) -> Episode:
    mode = TrainEpisode if "tokens" in row else EvalEpisode
    row |= {
        "task": json.loads(row["task"]),
        "tools": json.loads(row["tools"]),
        "metrics": dict(row["metrics"]),
        "counts": dict(row["counts"]),
        "messages": [_message_from_row(message) for message in row["messages"]],
        "calls": [Call(**call) for call in row["calls"]],
        "tokens": [Tokens(**tokens) for tokens in row.get("tokens", ())],
    }
    return mode(**{field.name: row[field.name] for field in dataclasses.fields(mode)})


def _message_from_row(row: dict[str, Any]) -> Node:
    calls = tuple(ToolCall(call["name"], json.loads(call["arguments"]), call["problem"]) for call in row["tool_calls"])
    return Node(Message(row["role"], row["content"], calls), row["parent"], row["agent"])
