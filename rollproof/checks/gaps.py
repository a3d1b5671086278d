"""Differences between two sets of logprobs, judged against the noise of the arithmetic."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.episode import TrainEpisode

# docs/checks.md gives the measured noise behind each.
ENGINE_LIMITS = {
    ("embedded", "bfloat16"): 0.08,
    ("vllm", "bfloat16"): 0.08,
    ("embedded", "float32"): 0.001,
    ("vllm", "float32"): 0.005,
}
PACKING_LIMITS = {"bfloat16": 0.08, "float32": 0.001}


@dataclass(frozen=True)
class Gap:
    size: float
    place: Place


def engine_limit(evidence: Evidence) -> float:
    return evidence.settings.checks.logprob_gap or ENGINE_LIMITS[evidence.settings.engine.name, evidence.dtype]


def between(episode: TrainEpisode, call: int, first: Sequence[float], second: Sequence[float]) -> list[Gap]:
    """NaN counts as infinite, so that it cannot pass."""
    sizes = (abs(one - other) for one, other in zip(first, second, strict=True))
    return [
        Gap(math.inf if math.isnan(size) else size, Place(episode.episode_id, call, at))
        for at, size in enumerate(sizes, episode.calls[call].span.start)
    ]


def engine_gaps(episodes: Iterable[TrainEpisode]) -> list[Gap]:
    """One for each sampled token that the trainer has scored."""
    return [
        gap
        for episode in episodes
        for call, tokens in enumerate(episode.tokens)
        if tokens.trainer_logprobs is not None
        for gap in between(episode, call, tokens.logprobs, tokens.trainer_logprobs)
    ]


def judge_gaps(gaps: Sequence[Gap], limit: float, subject: str, cause: str, fix: str) -> Finding:
    if not gaps:
        return Finding("inconclusive", f"There were no tokens to compare {subject}", fix="see errors_in_budget")
    mean, worst = fmean(gap.size for gap in gaps), max(gaps, key=lambda gap: gap.size)
    summary = f"The mean gap {subject} is {mean:.2g} over {len(gaps)} tokens, against a limit of {limit:g}"
    if mean <= limit:
        return Finding("pass", summary, mean, limit)
    # A healthy gap's spread is about the limit, so the mean of a few tokens can stray this far over it.
    if mean <= limit * (1 + 3 / math.sqrt(len(gaps))):
        return Finding(
            "inconclusive",
            summary,
            mean,
            limit,
            worst.place,
            f"noise in so few tokens, or {cause}",
            "sample more: raise train.group_size",
        )
    return Finding("fail", f"{summary}; the largest is {worst.size:.2g}", mean, limit, worst.place, cause, fix)


def worst_of(findings: Sequence[Finding]) -> Finding:
    """The first failure, else the first that is inconclusive, else the pass that came closest to its limit."""
    open_findings = [finding for status in ("fail", "inconclusive") for finding in findings if finding.status == status]
    return open_findings[0] if open_findings else max(findings, key=lambda finding: finding.measured or 0)
