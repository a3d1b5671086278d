"""Do the engine and the trainer compute the same policy?"""

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.checks.gaps import PACKING_LIMITS, between, engine_gaps, engine_limit, judge_gaps, worst_of


def logprobs_agree(evidence: Evidence) -> Finding:
    """At every version of the weights: on each step's episodes, and on the probe for the last."""
    steps, limit = evidence.settings.train.steps, engine_limit(evidence)
    batches = [
        (f"at version {step - 1}", [e for e in evidence.trained if e.step == step])
        for step in range(1, max(steps, 1) + 1)
    ]
    cause = "the engine's logprobs ignore the temperature, it adds top-p or a penalty, or it holds other weights"
    fix = "if weights_synced holds, start vLLM with --logprobs-mode processed_logprobs --generation-config vllm"
    batches.append((f"on the probe of version {steps}", evidence.probe))
    return worst_of([judge_gaps(engine_gaps(episodes), limit, subject, cause, fix) for subject, episodes in batches])


def sampling_is_fair(evidence: Evidence) -> Finding:
    """An engine can report the right logprobs and still draw from another distribution."""
    surprise, limit = evidence.surprise, evidence.settings.checks.surprise
    if surprise is None:
        return Finding("inconclusive", "The probe gave no tokens", fix="see errors_in_budget")
    side = "likelier" if surprise > 0 else "less likely"
    summary = f"Sampled tokens are {abs(surprise):.1f} standard errors {side} than fair draws; the limit is {limit:g}"
    if abs(surprise) <= limit:
        return Finding("pass", summary, abs(surprise), limit)
    return Finding(
        "fail",
        summary,
        abs(surprise),
        limit,
        Place(evidence.probe[0].episode_id, 0),
        "the engine applies top-p, top-k, a penalty or another temperature, or holds other weights",
        "turn off the server's own sampling defaults; for vLLM, --generation-config vllm",
    )


def packing_is_exact(evidence: Evidence) -> Finding:
    gaps = [
        gap
        for packed, solo in evidence.solo
        for call, (together, alone) in enumerate(zip(packed.tokens, solo.tokens, strict=True))
        for gap in between(packed, call, together.trainer_logprobs or [], alone.trainer_logprobs or [])
    ]
    return judge_gaps(
        gaps,
        evidence.settings.checks.packing_gap or PACKING_LIMITS[evidence.dtype],
        "between packed and solo logprobs",
        "this architecture does not honour the tree's mask or positions, so episodes see each other",
        "train.micro_batch_tokens=1 gives each sequence its own row",
    )
