"""Sends the engine deliberately changed weights, by the path that the run's own take, and samples each replica."""

import math
from collections.abc import Callable, Coroutine, Iterator
from statistics import fmean
from typing import Any

from rollproof.checks.evidence import Evidence, SyncProbe
from rollproof.checks.gaps import engine_gaps, engine_limit
from rollproof.checks.weights import VISIBLE_SHIFTS
from rollproof.concurrency import together
from rollproof.engine.interface import Adapter
from rollproof.episode import TrainEpisode
from rollproof.models import on_torch_thread
from rollproof.probes.adapters import perturbed_adapters
from rollproof.probes.perturbation import Perturbation, perturb
from rollproof.probes.sampling import endless_text, fingerprint
from rollproof.probes.scoring import score_probe
from rollproof.rollout.policy import Policy
from rollproof.store.batch import Batch
from rollproof.syncing import Weights

SHIFT_TOKENS = 48


async def probe_changed_weights(
    policy: Policy,
    model: Any,
    adapter: Adapter | None,
    prompt: list[int],
    evidence: Evidence,
    sample: Callable[[Policy], Coroutine[Any, Any, Batch[TrainEpisode]]],
) -> tuple[SyncProbe, Weights]:
    """The samples that agree least with `model`, a copy that is changed likewise, and what the engine is left with."""
    await together(endless_text(replica, prompt) for replica in policy.replicas())  # fills their caches
    loads = _loads(model, adapter, prompt[:SHIFT_TOKENS], VISIBLE_SHIFTS * engine_limit(evidence))
    batches, changes = [], []
    while load := await on_torch_thread(next, loads, None):
        weights, change = load
        changes.append(change)
        await policy.sync(weights, 0)
        for batch in await together(map(sample, policy.replicas())):
            await on_torch_thread(score_probe, model, batch.episodes, evidence.settings.train.micro_batch_tokens)
            batches.append(batch)
    (worst := max(batches, key=_mean_gap)).save()
    least = min(changes, key=lambda change: change.shift)
    return SyncProbe(worst.episodes, least.noise, least.shift, all(each.each_tensor for each in changes)), weights


async def fingerprints(policy: Policy, prompt: list[int]) -> list[float] | None:
    """One for each replica."""
    found = await together(fingerprint(replica, prompt) for replica in policy.replicas())
    return None if None in found else [value for value in found if value is not None]


def _loads(model: Any, like: Adapter | None, ids: list[int], shift: float) -> Iterator[tuple[Weights, Perturbation]]:
    if like:
        yield from perturbed_adapters(model, like, ids, shift)
    else:
        change = perturb(model, ids, shift)
        yield model.state_dict(), change


def _mean_gap(batch: Batch[TrainEpisode]) -> float:
    """A batch without tokens counts as the worst, since it shows nothing of its load."""
    return fmean([gap.size for gap in engine_gaps(batch.episodes)] or [math.inf])
