"""Takes each measurement at its point in the run, unless every check that reads it is waived, or it is on record."""

import copy
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollproof.checks.evidence import Evidence, LastProbe, Movement, Sync, SyncProbe
from rollproof.checks.updates import judge_movement
from rollproof.episode import TrainEpisode, varied_groups
from rollproof.journal import Journal
from rollproof.models import Checkpoint, keep_residuals_in_fp32, on_torch_thread
from rollproof.probes.changed import fingerprints, probe_changed_weights
from rollproof.probes.sampling import REPLY_TOKENS, TEMPERATURE, endless_text, probe_prompt, sample_probe
from rollproof.probes.scoring import score_packed, score_probe, scored_alone
from rollproof.probes.served import ServedSample
from rollproof.rollout.policy import Policy
from rollproof.store.batch import Batch
from rollproof.syncing import Weights, adapter_for
from rollproof.train.trainer import Trainer

SAMPLES, SOLO_SAMPLES = 32, 2
SYNC_TOKENS = 4
MAGNIFICATIONS = (1, 4, 16, 64, 256)
_READ_THE_PROBE = ("logprobs_agree", "sampling_is_fair", "packing_is_exact", "siblings_differ", "finish_reasons_agree")


class Prober:
    def __init__(
        self, journal: Journal, folder: Path, evidence: Evidence, policy: Policy, trainer: Trainer, base: Checkpoint
    ) -> None:
        self._journal, self._folder, self._evidence, self._policy = journal, folder, evidence, policy
        self._trainer, self._checkpoint = trainer, base
        self._settings, self._renderer = evidence.settings, evidence.renderer
        self._prompt = probe_prompt(self._renderer, self._settings.limits.context_tokens)
        self._served: ServedSample | None = None
        self._fingerprints: list[float] | None = None

        syncs = journal.read("sync", Sync | None)
        evidence.syncs = [sync for sync in syncs.values() if sync]
        evidence.sync_probe = journal.read("sync_probe", SyncProbe).get(0)
        evidence.movement = journal.read("movement", Movement).get(0)
        self._movement_is_clear = self._is_clear(evidence.movement)
        self.last_synced = max(syncs, default=None)
        """The version that an earlier sitting last gave the engine."""
        self.earlier_ends: dict[int, LastProbe] = journal.read("last_probe", LastProbe)
        """The probes of versions that were the run's last, before `train.steps` was raised."""

    async def perturbed_sync(self) -> None:
        """Leaves the engine with the changed copy: the caller's next sync restores it."""
        if self._evidence.sync_probe or not self._wanted("weights_synced"):
            return
        model, adapter = await on_torch_thread(self._load_copy), await adapter_for(self._trainer, self._policy)
        sample = functools.partial(self._sample, "sync_probe", SYNC_TOKENS)
        self._evidence.sync_probe, weights = await probe_changed_weights(
            self._policy, model, adapter, self._prompt, self._evidence, sample
        )
        self._journal.write("sync_probe", 0, self._evidence.sync_probe)
        self._fingerprints = await fingerprints(self._policy, self._prompt)
        self._served = await on_torch_thread(ServedSample, weights, self._checkpoint)

    async def after_sync(self, weights: Weights, version: int) -> None:
        before, served, sync = self._served, await on_torch_thread(ServedSample, weights, self._checkpoint), None
        self._served = served
        change = await on_torch_thread(served.change_since, before) if before else None
        if change and version:
            self._journal.log("train", {"served_changed": change.share}, version)
        if self._wanted("weights_synced"):
            old, new = self._fingerprints, await fingerprints(self._policy, self._prompt)
            self._fingerprints = new
            if change:
                showed = all(one != other for one, other in zip(old, new, strict=True)) if old and new else None
                sync = Sync(version, change.share, change.should_show, showed)
                self._evidence.syncs.append(sync)
        if version != self.last_synced:
            self._journal.write("sync", version, sync)

    async def after_update(self, episodes: list[TrainEpisode]) -> None:
        """Score the update's episodes again, until one update has clearly moved them."""
        if self._wanted("update_follows_reward") and self._settings.train.lr and not self._movement_is_clear:
            await on_torch_thread(self._measure_movement, varied_groups(episodes))
            self._journal.write("movement", 0, self._evidence.movement)

    async def last_weights(self) -> None:
        """No step samples from them, yet the last eval runs on them."""
        version = self._policy.version
        last = self.earlier_ends.pop(version, None) or LastProbe()
        if self._wanted(*_READ_THE_PROBE) and not last.probe:
            batch, budget = await self._sample("probe", REPLY_TOKENS), self._settings.train.micro_batch_tokens
            last.draws = await on_torch_thread(self._trainer.inspect, score_probe, batch.episodes, budget)
            last.probe = batch.episodes
            batch.save()
        if self._wanted("finish_reasons_agree") and not last.endless_text:
            last.endless_text = await endless_text(self._policy, self._prompt)
        if self._wanted("packing_is_exact") and not last.solo:
            last.solo = await on_torch_thread(self._score_alone, last.probe)
        self._journal.write("last_probe", version, last)
        vars(self._evidence).update(vars(last))

    async def _sample(self, stage: str, tokens: int, policy: Policy | None = None) -> Batch[TrainEpisode]:
        batch = Batch[TrainEpisode](self._folder, stage, self._policy.version)
        batch.episodes = await sample_probe(
            policy or self._policy, self._renderer, self._prompt, stage, SAMPLES, tokens, self._settings.run.seed
        )
        return batch

    def _measure_movement(self, before: list[TrainEpisode]) -> None:
        for factor in MAGNIFICATIONS:
            movement = self._evidence.movement = Movement(before, copy.deepcopy(before), factor)
            self._trainer.measure(movement.after, self._settings.sampling.temperature, factor)
            self._movement_is_clear = self._is_clear(movement)
            if self._movement_is_clear:
                return

    def _is_clear(self, movement: Movement | None) -> bool:
        return movement is not None and judge_movement(movement, self._evidence.dtype).status != "inconclusive"

    def _score_alone(self, probe: list[TrainEpisode]) -> list[tuple[TrainEpisode, TrainEpisode]]:
        """Rows are packed in sorted order, so the last branches have the most that they could wrongly see."""
        sampled = sorted((episode for episode in probe if episode.calls), key=lambda episode: episode.ids(0))
        # The two longest real episodes, for their turns and forks.
        longest = sorted(self._evidence.trained, key=lambda episode: (len(episode.calls), episode.response_tokens))[-2:]
        real = sorted(
            (_first_calls(episode) for episode in longest if episode.calls), key=lambda episode: episode.ids(0)
        )
        self._trainer.inspect(score_packed, real, self._settings.train.micro_batch_tokens)
        chosen = [*sampled[-SOLO_SAMPLES:], *real[-1:]]
        return [(episode, self._trainer.inspect(scored_alone, episode, TEMPERATURE)) for episode in chosen]

    def _load_copy(self) -> Any:
        # A model that is sharded may not fit one GPU.
        model = (replace(self._checkpoint, device="cpu") if self._settings.train.sharded else self._checkpoint).load()
        keep_residuals_in_fp32(model)
        return model

    def _wanted(self, *checks: str) -> bool:
        return any(name not in self._settings.checks.waive for name in checks)


def _first_calls(episode: TrainEpisode) -> TrainEpisode:
    """A copy that is cheap to score call by call."""
    short = copy.deepcopy(episode)
    del short.calls[2:], short.tokens[2:]
    return short
