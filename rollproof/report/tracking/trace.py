"""An episode as an MLflow trace of bounded size. Its ids are derived, so that sending it twice changes nothing."""

import json
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from mlflow.entities import AssessmentSource, Feedback, Span, TraceInfo, TraceLocation, TraceState

from rollproof.episode import BUDGET_SETTINGS, Episode
from rollproof.report.terminal import printable
from rollproof.report.tracking.client import digest
from rollproof.report.tracking.record import Copy
from rollproof.report.tracking.spans import Step, steps_of, usage_of

TRACE_CHARS = 1_000_000
"""Of messages in one trace. Past it, the longest lose their middles."""
SOURCE = "rollproof"
_LABEL_CHARS = 250


def trace_of(
    episode: Episode, trace_id: str, copy: Copy, model: str, run_started: float
) -> tuple[TraceInfo, list[Span]]:
    steps = steps_of(episode, model, run_started)
    root, numbers = steps[0], {step: number for number, step in enumerate(steps, 1)}
    limit = _longest_text(steps)
    said = {
        role: [n.message.content for n in episode.messages if n.message.role == role] for role in ("user", "assistant")
    }
    tags = {"episode_id": episode.episode_id, "stage": episode.stage, "step": episode.step, "task": episode.task_id}
    metadata = {"mlflow.sourceRun": copy.run_id, "mlflow.trace_schema.version": "3"}
    if usage := usage_of(episode.prompt_tokens, episode.response_tokens):
        metadata["mlflow.trace.tokenUsage"] = json.dumps(usage)
    info = TraceInfo(
        trace_id,
        TraceLocation.from_experiment_id(copy.experiment_id),
        int(root.start * 1000),
        TraceState.OK if episode.error is None else TraceState.ERROR,
        request_preview=_label(f"{episode.episode_id}: " + "".join(said["user"][:1])),
        response_preview=_gist(episode.error) if episode.error else _label("".join(said["assistant"][-1:])),
        execution_duration=int((root.end - root.start) * 1000),
        trace_metadata=metadata,
        tags={key: _label(str(value)) for key, value in (tags | {"mlflow.traceName": root.name}).items()},
        assessments=_assessments(episode, trace_id),
    )
    return info, [_span(step, trace_id, numbers, limit) for step in steps]


def _assessments(episode: Episode, trace_id: str) -> list[Any]:
    cause = episode.truncation_cause
    found = [Feedback("truncation", cause or "none", rationale=cause and f"It ran into {BUDGET_SETTINGS[cause]}.")]
    if episode.error is None:
        found += [Feedback("reward", episode.reward), Feedback("error", "none")]  # the UI warns of a missing one
    else:
        found.append(Feedback("error", _gist(episode.error), rationale=_clip(episode.error, 4000)))
    for feedback in found:
        feedback.source = AssessmentSource("CODE", SOURCE)
        feedback.trace_id, feedback.assessment_id = trace_id, f"a-{digest(trace_id, feedback.name)}"
    return found


def _span(step: Step, trace_id: str, numbers: dict[Step, int], limit: int) -> Span:
    attributes = _map_texts(_content(step), lambda text: _clip(text, limit)) | {
        "mlflow.traceRequestId": trace_id,
        "mlflow.spanType": step.kind,
        "mlflow.message.format": None if step.kind == "TOOL" else "openai",
    }
    return Span.from_dict(
        {
            "trace_id": trace_id,
            "span_id": f"{numbers[step]:016x}",
            "parent_span_id": step.parent and f"{numbers[step.parent]:016x}",
            "name": _label(step.name),
            "start_time_unix_nano": int(step.start * 1e9),
            "end_time_unix_nano": int(step.end * 1e9),
            "status": {"code": "OK"} if step.error is None else {"code": "ERROR", "message": _gist(step.error)},
            "attributes": {k: json.dumps(v, ensure_ascii=False) for k, v in attributes.items() if v is not None},
        }
    )


def _content(step: Step) -> dict[str, Any]:
    return step.attributes | {"mlflow.spanInputs": step.inputs, "mlflow.spanOutputs": step.outputs}


def _longest_text(steps: list[Step]) -> int:
    """The most that one text may keep, for all of them to fit."""
    lengths: list[int] = []
    _map_texts([_content(step) for step in steps], lambda text: lengths.append(len(text)))
    return (
        bisect_right(range(TRACE_CHARS), TRACE_CHARS, lo=100, key=lambda most: sum(min(n, most) for n in lengths)) - 1
    )


def _map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {_label(key): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _clip(text: str, limit: int) -> str:
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters are only in the run's report]\n{text[-half:]}"
    return printable(text.replace("\r\n", "\n"))


def _label(text: str) -> str:
    return printable(text[:_LABEL_CHARS])


def _gist(error: str) -> str:
    """A traceback's last line."""
    return _label(error.strip().rpartition("\n")[2])
