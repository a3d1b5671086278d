"""Takes each measurement at its point in the run, unless every check that reads it is waived."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rollproof.checks.evidence import Draws, Evidence, Movement, Sync, SyncProbe
from rollproof.checks.gaps import engine_limit
from rollproof.checks.updates import judge_movement
from rollproof.checks.weights import VISIBLE_SHIFTS
from rollproof.episode import TrainEpisode, varied_groups
from rollproof.models import Checkpoint, keep_residuals_in_fp32, on_torch_thread
from rollproof.probes.perturbation import perturb
from rollproof.probes.sampling import REPLY_TOKENS, TEMPERATURE, endless_text, fingerprint, probe_prompt, sample_probe
from rollproof.probes.scoring import score_probe, scored_alone
from rollproof.probes.served import ServedSample
from rollproof.rollout.policy import Policy
from rollproof.run import Run
from rollproof.store.batch import Batch
from rollproof.train.trainer import Trainer

SAMPLES, SOLO_SAMPLES = 32, 2
SYNC_TOKENS = 4
SHIFT_TOKENS = 48
MAGNIFICATIONS = (1, 4, 16, 64, 256)
_READ_THE_PROBE = ("logprobs_agree", "sampling_is_fair", "packing_is_exact", "siblings_differ", "finish_reasons_agree")


class Prober:
    def __init__(self, run: Run, evidence: Evidence, policy: Policy, trainer: Trainer, checkpoint: Checkpoint) -> None:
        self._run, self._evidence, self._policy = run, evidence, policy
        self._trainer, self._checkpoint = trainer, checkpoint
        self._settings, self._renderer = run.settings, evidence.renderer
        self._prompt = probe_prompt(self._renderer, self._settings.limits.context_tokens)
        self._served: ServedSample | None = None
        self._fingerprint: float | None = None

    async def perturbed_sync(self) -> None:
        """Leaves the engine with the changed copy: the caller's next sync restores it."""
        if not self._wanted("weights_synced"):
            return
        await endless_text(self._policy, self._prompt)  # fills the engine's cache
        model = await on_torch_thread(self._load_copy)
        change = await on_torch_thread(
            perturb, model, self._prompt[:SHIFT_TOKENS], VISIBLE_SHIFTS * engine_limit(self._evidence)
        )
        await self._policy.sync(model.state_dict(), 0)
        episodes, _ = await self._probe(model, "sync_probe", SYNC_TOKENS)
        self._evidence.sync_probe = SyncProbe(episodes, change.noise, change.shift, change.each_tensor)
        self._fingerprint = await fingerprint(self._policy, self._prompt)
        self._served = await on_torch_thread(ServedSample, model.state_dict())

    async def after_sync(self, weights: Mapping[str, Tensor], version: int) -> None:
        before, served = self._served, await on_torch_thread(ServedSample, weights)
        self._served = served
        if before and version:
            self._run.log("train", {"served_changed": served.changed_share(before)}, version)
        if before and self._wanted("weights_synced"):
            old, new = self._fingerprint, await fingerprint(self._policy, self._prompt)
            self._fingerprint = new
            if old is not None and new is not None:
                self._evidence.syncs.append(
                    Sync(version, served.changed_share(before), served.should_show(before), old != new)
                )

    async def after_update(self, episodes: list[TrainEpisode]) -> None:
        """Score the update's episodes again, until one update has clearly moved them."""
        if self._wanted("update_follows_reward") and self._settings.train.lr:
            await on_torch_thread(self._measure_movement, varied_groups(episodes))

    async def last_weights(self) -> None:
        """No step samples from them, yet the last eval runs on them."""
        if self._wanted(*_READ_THE_PROBE):
            self._evidence.probe, self._evidence.draws = await self._probe(self._trainer.model, "probe", REPLY_TOKENS)
        if self._wanted("finish_reasons_agree"):
            self._evidence.endless_text = await endless_text(self._policy, self._prompt)
        if self._wanted("packing_is_exact"):
            await on_torch_thread(self._score_alone)

    async def _probe(self, model: Any, stage: str, tokens: int) -> tuple[list[TrainEpisode], Draws | None]:
        batch = Batch[TrainEpisode](self._run.folder, stage, self._policy.version)
        batch.episodes = await sample_probe(
            self._policy, self._renderer, self._prompt, stage, SAMPLES, tokens, self._settings.run.seed
        )
        draws = await on_torch_thread(score_probe, model, batch.episodes, self._settings.train.micro_batch_tokens)
        batch.save()
        self._run.tracker.log_files(batch.files)
        return batch.episodes, draws

    def _measure_movement(self, before: list[TrainEpisode]) -> None:
        evidence = self._evidence
        for factor in MAGNIFICATIONS:
            if evidence.movement and judge_movement(evidence.movement, evidence.dtype).status != "inconclusive":
                return
            evidence.movement = Movement(before, copy.deepcopy(before), factor)
            with self._trainer.optimiser.magnified(factor):
                self._trainer.measure(evidence.movement.after, self._settings.sampling.temperature)

    def _score_alone(self) -> None:
        """Rows are packed in sorted order, so the last branches have the most that they could wrongly see."""
        sampled = sorted(
            (episode for episode in self._evidence.probe if episode.calls), key=lambda episode: episode.ids(0)
        )
        # The two longest real episodes, for their turns and forks.
        longest = sorted(self._evidence.trained, key=lambda episode: (len(episode.calls), episode.response_tokens))[-2:]
        real = sorted(
            (_first_calls(episode) for episode in longest if episode.calls), key=lambda episode: episode.ids(0)
        )
        self._trainer.measure(real, TEMPERATURE)
        for episode in [*sampled[-SOLO_SAMPLES:], *real[-1:]]:
            self._evidence.solo.append((episode, scored_alone(self._trainer.model, episode, TEMPERATURE)))

    def _load_copy(self) -> Any:
        model = self._checkpoint.load()
        keep_residuals_in_fp32(model)
        return model

    def _wanted(self, *checks: str) -> bool:
        return any(name not in self._settings.checks.waive for name in checks)


def _first_calls(episode: TrainEpisode) -> TrainEpisode:
    """A copy that is cheap to score call by call."""
    short = copy.deepcopy(episode)
    del short.calls[2:], short.tokens[2:]
    return short
