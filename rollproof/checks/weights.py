"""Do new weights really reach the engine? A status of 200 or a version counter does not say."""

from dataclasses import replace

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding
from rollproof.checks.gaps import engine_gaps, engine_limit, judge_gaps

VISIBLE_SHIFTS = 3
"""The probe's change must move logprobs by this many limits, or a skipped load could hide in the noise."""
_FIX = "read the engine's log; try engine=embedded or another vLLM version to see whether the fault is the engine's"


def weights_synced(evidence: Evidence) -> Finding:
    probe, limit = evidence.sync_probe, engine_limit(evidence)
    if not evidence.settings.changes_weights:
        return Finding("not_applicable", "No weights were changed")
    if probe is None:
        return Finding("inconclusive", "The probe did not run")
    cause = "the engine skipped the load, or a tensor of it such as a tied output head, or it kept its old KV cache"
    finding = judge_gaps(engine_gaps(probe.episodes), limit, "after loading a deliberately changed copy", cause, _FIX)
    if finding.status != "pass":
        return finding
    if lost := next((sync for sync in evidence.syncs if sync.should_show and sync.showed is False), None):
        summary = f"Version {lost.version} changed {lost.changed_share:.1%} of the weights, but no bit of a logprob"
        return Finding("fail", summary, cause="the engine accepted that load and skipped it", fix=_FIX)
    if unseen := next((sync for sync in evidence.syncs if sync.should_show and sync.showed is None), None):
        summary = f"Whether version {unseen.version} arrived cannot be told: one request gave no logprob that repeats"
        cause, fix = "the engine's sums vary by chance", "for adapters, start vLLM with --lora-split-k-reduction=kernel"
        return Finding("inconclusive", summary, cause=cause, fix=fix)
    if probe.shift < VISIBLE_SHIFTS * limit:
        summary = f"The probe's change moves logprobs by {probe.shift:.2g}; it takes {VISIBLE_SHIFTS * limit:g} to tell"
        return Finding(
            "inconclusive", summary, cause="the limit is too wide for this model", fix="lower checks.logprob_gap"
        )
    tensors = "so does one skipped tensor" if probe.each_tensor else "in this architecture, one skipped tensor may not"
    smallest = probe.noise * limit / probe.shift
    shown = [bool(sync.showed) for sync in evidence.syncs if sync.changed_share]
    return replace(
        finding,
        summary=f"{finding.summary}. A random difference of {100 * smallest:.2g}% in the weights shows; "
        f"{tensors}. {sum(shown)} of {len(shown)} changes of the weights were seen to arrive",
    )
