"""Were the optimiser's steps sound?"""

import math
from collections import defaultdict
from statistics import fmean

from rollproof.checks.evidence import Evidence, Movement
from rollproof.checks.finding import Finding, Place
from rollproof.episode import Update

CLEAR_NOISES = 3
ROUNDING = {"bfloat16": 1e-3, "float32": 1e-6}
"""The least noise to assume in a logprob, where engine and trainer happen to agree to the bit."""


def _named(evidence: Evidence) -> dict[str, Update]:
    warmup = {f"warm-up step {step}": update for step, update in evidence.warmup_updates.items()}
    return warmup | {f"step {step}": update for step, update in evidence.updates.items()}


def _no_update(expected: bool) -> Finding:
    if expected:
        return Finding("inconclusive", "No step had anything to learn from", fix="see learning_signal")
    return Finding("not_applicable", "No update was asked for")


def gradients_finite(evidence: Evidence) -> Finding:
    if not (updates := _named(evidence)):
        return _no_update(evidence.settings.changes_weights)
    for name, update in updates.items():
        if not 0 < update.grad_norm < math.inf:
            return Finding(
                "fail",
                f"The gradient's norm in {name} was {update.grad_norm}, so that step changed nothing",
                cause="an overflow, an extreme reward or importance ratio, or weights that the loss does not reach",
                fix="see logprobs_agree and the rewards' size; try a lower learning rate or model.dtype=float32",
            )
    largest = max(update.grad_norm for update in updates.values())
    return Finding(
        "pass", f"All {len(updates)} gradients were finite and not zero; the largest norm is {largest:.3g}", largest
    )


def updates_survive_rounding(evidence: Evidence) -> Finding:
    train, limit = evidence.settings.train, evidence.settings.checks.moved_share
    shares = {step: update.moved_share for step, update in evidence.updates.items() if update.moved_share is not None}
    if not (train.lr and shares):
        return _no_update(bool(train.steps and train.lr))
    step = min(shares, key=shares.__getitem__)
    summary = (
        f"Step {step} moved {shares[step]:.0%} of the master weights that had a gradient, against at least {limit:.0%}"
    )
    if shares[step] >= limit:
        return Finding("pass", summary, shares[step], limit)
    cause = "the step is smaller than the weights' precision, so it rounds away and never adds up"
    return Finding(
        "fail", summary, shares[step], limit, cause=cause, fix="raise train.lr, and keep master weights in fp32"
    )


def judge_movement(movement: Movement, dtype: str) -> Finding:
    """The change in logprobs, weighted by how much better each episode was than its group.

    Rewards are centred again here, so that a wrong advantage cannot vouch for itself. Each token's noise is taken to be
    the gap between the engine's and the trainer's logprob for it.
    """
    terms, variance, groups = [], 0.0, defaultdict(list)
    for episode in movement.before:
        groups[episode.group].append(episode.train_reward or 0.0)
    for before, after in zip(movement.before, movement.after, strict=True):
        weight = (before.train_reward or 0.0) - fmean(groups[before.group])
        for call, (old, new) in enumerate(zip(before.tokens, after.tokens, strict=True)):
            triples = zip(old.logprobs, old.trainer_logprobs or [], new.trainer_logprobs or [], strict=False)
            for at, (sampled, start, end) in enumerate(triples, before.calls[call].span.start):
                terms.append((weight * (end - start), Place(before.episode_id, call, at)))
                variance += (weight * max(abs(sampled - start), ROUNDING[dtype])) ** 2
    gain, needed = sum(term for term, _ in terms), CLEAR_NOISES * math.sqrt(variance)
    step = f"Step {movement.before[0].step}" + (
        f", magnified {movement.magnification} times," if movement.magnification > 1 else ""
    )
    summary = f"{step} changed its episodes' reward-weighted logprob by {gain:+.2g}; noise reaches {needed:.2g}"
    if gain > needed:
        return Finding("pass", summary, gain, needed)
    if not gain < -needed:
        return Finding(
            "inconclusive", summary, gain, needed, cause="the step is too small to show", fix="raise train.lr"
        )
    cause = "the step overshoots, or the loss or the advantages have the wrong sign"
    return Finding("fail", summary, gain, needed, min(terms, key=lambda term: term[0])[1], cause, "lower train.lr")


def update_follows_reward(evidence: Evidence) -> Finding:
    train = evidence.settings.train
    if evidence.movement is None:
        return _no_update(bool(train.steps and train.lr))
    return judge_movement(evidence.movement, evidence.dtype)
