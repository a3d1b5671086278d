"""Do the engine and the trainer compute the same policy?"""

import math
from statistics import fmean, pstdev

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.checks.gaps import PACKING_LIMITS, between, engine_gaps, engine_limit, judge_gaps, worst_of

RARE_CHANCE = 1e-4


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
    """Top-p 0.95 moves each logprob by less than rounding does, and an engine need not report it at all."""
    draws, limit = evidence.draws, evidence.settings.checks.surprise
    if draws is None:
        return Finding("inconclusive", "The probe gave no tokens", fix="see errors_in_budget")

    def unfair(summary: str, measured: float, threshold: float) -> Finding:
        cause = "the engine applies top-p, top-k, a penalty or another temperature, or holds other weights"
        fix = "turn off the server's own sampling defaults; for vLLM, --generation-config vllm"
        return Finding("fail", summary, measured, threshold, Place(evidence.probe[0].episode_id, 0), cause, fix)

    # Rounding errs both ways and cancels in this mean, which estimates the KL divergence. Cutting the tail does not.
    excesses = [
        engine - trainer
        for episode in evidence.probe
        for tokens in episode.tokens
        for engine, trainer in zip(tokens.logprobs, tokens.trainer_logprobs or [], strict=True)
    ]
    bias = fmean(excesses)
    allowed = max(limit * pstdev(excesses) / math.sqrt(len(excesses)), engine_limit(evidence) / 4)
    if not abs(bias) <= allowed:
        return unfair(
            f"The engine's logprobs are {bias:+.3f} off on average; noise reaches {allowed:.3f}", bias, allowed
        )
    rare = f"{draws.rare} tokens came from the rarest 5%, for {draws.rare_expected:.0f} expected"
    chance = _at_most(draws.rare, draws.rare_expected)
    if chance < RARE_CHANCE:
        return unfair(f"{rare}: a chance below {RARE_CHANCE:g}", chance, RARE_CHANCE)
    summary = (
        f"Sampled tokens' logprobs are {draws.surprise:+.1f} standard errors from fair draws; the limit is {limit:g}"
    )
    if abs(draws.surprise) > limit:
        return unfair(summary, abs(draws.surprise), limit)
    return Finding(
        "pass", f"{summary}. {rare}, and the engine is {bias:+.3f} off on average", abs(draws.surprise), limit
    )


def _at_most(count: int, mean: float) -> float:
    """Poisson's distribution function."""
    return sum(math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(count + 1)) if mean else 1.0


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
