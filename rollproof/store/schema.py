"""The columns of an episode file, and what must hold between them."""

from typing import Any

import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa

from rollproof.episode import CAUSES
from rollproof.store import FORMAT_VERSION


def _records(**fields: Any) -> Any:
    return pa.list_(pa.struct(fields))


_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_NUMBERS = pa.map_(_TEXT, _REAL)
_IDS, _LOGPROBS = pa.list_(pa.int32()), pa.list_(pa.float32())

EVAL_COLUMNS = pa.schema(
    {
        "episode_id": _TEXT,
        "task_id": _TEXT,
        "task": _TEXT,  # JSON, as are `tools` and a tool call's `arguments`
        "stage": _TEXT,
        "step": _WHOLE,
        "group": _WHOLE,
        "reward": _REAL,
        "error": _TEXT,
        "truncated": pa.bool_(),
        "truncation_cause": _TEXT,
        "causes": pa.list_(_TEXT),
        "num_turns": _WHOLE,
        "response_tokens": _WHOLE,
        "seconds": _REAL,
        "started": _REAL,
        "metrics": _NUMBERS,
        "counts": _NUMBERS,
        "tools": _TEXT,
        "messages": _records(
            role=_TEXT,
            content=_TEXT,
            tool_calls=_records(name=_TEXT, arguments=_TEXT, problem=_TEXT),
            parent=_WHOLE,
            agent=_TEXT,
        ),
        "calls": _records(
            message=_WHOLE,
            parent=_WHOLE,
            version=_WHOLE,
            finish=_TEXT,
            prompt_tokens=_WHOLE,
            response_tokens=_WHOLE,
            max_tokens=_WHOLE,
            forked=pa.bool_(),
            reasoning_tokens=_WHOLE,
            started=_REAL,
            seconds=_REAL,
        ),
    },
    metadata={"rollproof.format_version": str(FORMAT_VERSION)},
)
TRAIN_COLUMNS = pa.schema(
    [
        *EVAL_COLUMNS,
        ("train_reward", _REAL),
        ("advantage", _REAL),
        (
            "tokens",
            _records(
                shared=_WHOLE,
                prompt_ids=_IDS,
                sampled_ids=_IDS,
                logprobs=_LOGPROBS,
                trainer_logprobs=_LOGPROBS,
                engine_prompt_ids=_IDS,
                routed_experts=_TEXT,
            ),
        ),
    ],
    metadata=EVAL_COLUMNS.metadata,
)


def _rule(holds: Any, statement: str) -> pandera.Check:
    return pandera.Check(holds, error=statement, ignore_na=False)


def _flag_covers_cut_calls(frame: pd.DataFrame) -> pd.Series[bool]:
    return frame.truncated | frame.calls.map(lambda calls: all(call["finish"] == "stop" for call in calls))


def _tokens_match_calls(frame: pd.DataFrame) -> list[bool]:
    return [
        len(calls) == len(all_tokens)
        and all(
            call["response_tokens"] == len(tokens["sampled_ids"]) == len(tokens["logprobs"])
            and call["prompt_tokens"] == tokens["shared"] + len(tokens["prompt_ids"])
            for call, tokens in zip(calls, all_tokens, strict=True)
        )
        for calls, all_tokens in zip(frame.calls, frame.tokens, strict=True)
    ]


def _schema(columns: Any, *rules: pandera.Check) -> pandera.DataFrameSchema:
    optional = {"reward", "error", "truncation_cause", "train_reward", "advantage", "response_tokens", "started"}
    values = {
        "reward": pandera.Check.in_range(float("-inf"), float("inf"), include_min=False, include_max=False),
        "truncation_cause": pandera.Check.isin(CAUSES),
    }
    return pandera.DataFrameSchema(
        {
            column.name: pandera.Column(
                None if pa.types.is_nested(column.type) else pd.ArrowDtype(column.type),
                values.get(column.name),
                nullable=column.name in optional,
                unique=column.name == "episode_id",
            )
            for column in columns
        },
        checks=[
            _rule(lambda frame: frame.reward.isna() == frame.error.notna(), "an episode has a reward or an error"),
            _rule(lambda frame: frame.truncated == frame.truncation_cause.notna(), "a truncation has a cause"),
            _rule(_flag_covers_cut_calls, "an episode with a cut call is truncated"),
            _rule(lambda frame: frame.num_turns == frame.calls.list.len(), "num_turns counts the calls"),
            *rules,
        ],
        strict=True,
    )


_EVAL = _schema(EVAL_COLUMNS)
_TRAIN = _schema(
    TRAIN_COLUMNS,
    _rule(lambda frame: all(_tokens_match_calls(frame)), "each call has its ids, and each sampled id a logprob"),
    _rule(lambda frame: frame.error.isna() | frame.advantage.isna(), "an error has no advantage"),
)


def validate(table: Any) -> None:
    schema = _TRAIN if "tokens" in table.column_names else _EVAL
    schema.validate(table.to_pandas(types_mapper=pd.ArrowDtype), inplace=True)
