"""The stages of a smoke. Steps count from 1: step k samples from version k - 1 of the weights, and makes version k.

A run that resumes passes through every stage again. Each takes what is stored of it, and does only the rest. The
trainer starts from the last saved state, and computes the later updates again from their stored episodes.
"""

import copy
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

from rollproof.checkpoints import Checkpoints
from rollproof.checks.catalogue import run_checks
from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Result
from rollproof.checks.verdict import Verdict
from rollproof.episode import BUDGET_SETTINGS, Episode, EvalEpisode, TrainEpisode, Update
from rollproof.errors import RunError
from rollproof.journal import Journal, with_failures
from rollproof.models import Checkpoint, on_torch_thread
from rollproof.probes.prober import Prober
from rollproof.report.metrics import episode_metrics, training_metrics
from rollproof.resuming import set_aside_earlier_evals, stored_episodes
from rollproof.rollout.runner import Runner, Stage
from rollproof.run import Run
from rollproof.schedule import Schedule
from rollproof.store.batch import Batch
from rollproof.syncing import hand_over
from rollproof.train.advantages import assign_advantages
from rollproof.train.trainer import Trainer


class Loop:
    def __init__(
        self, run: Run, journal: Journal, runner: Runner, schedule: Schedule, trainer: Trainer, checkpoint: Checkpoint
    ) -> None:
        assert runner.renderer
        self._run, self._journal, self._settings, self._runner = run, journal, run.settings, runner
        self._schedule, self._trainer = schedule, trainer
        self._evidence = Evidence(run.settings, runner.renderer, checkpoint.dtype, runner.environment.reward_range)
        self._prober = Prober(journal, run.folder, self._evidence, runner.policy, trainer, checkpoint)
        self._checkpoints = Checkpoints(run.folder, run.settings.train, trainer, checkpoint)
        self._evidence.warmup_updates = journal.read("warmup", Update)
        self._updated: dict[int, Update | None] = journal.read("update", Update | None)
        self._earlier_evals: list[Episode] = []
        self._restored = -1
        """The version that the trainer was loaded at."""
        self._awaited = self._prober.last_synced
        """Until the engine has it, the version that an earlier sitting got to."""

    async def restore(self) -> None:
        if self._awaited is None:
            return
        step = await on_torch_thread(self._checkpoints.restore, self._awaited)
        self._restored = -1 if step is None else step
        source = "the first weights" if step is None else f"the checkpoint of step {step}"
        again = "" if step == self._awaited else " and the stored episodes"
        self._run.progress.say(f"resuming at version {self._awaited} of the weights, from {source}{again}")

    async def warm_up(self) -> None:
        """Fine-tune on reference solutions, played through the harness. The result is version 0."""
        warmup, progress = self._settings.warmup, self._run.progress
        stage = Stage("warmup", 0, self._schedule.warmup_tasks(), 1, self._settings.sampling, "", reference=True)
        batch = await self._play(stage, TrainEpisode)
        self._evidence.references = batch.episodes
        self._journal.log("warmup", episode_metrics(batch.episodes), 0)
        if self._restored >= 0:
            return
        # A reference solution has no real summary to give when its history is compacted.
        whole = [e for e in batch.episodes if not (e.error is not None or e.truncated or e.counts.get("compactions"))]
        whole.sort(key=lambda episode: episode.group)
        progress.say(
            f"warm-up: {len(whole)} of {len(batch.episodes)} reference solutions ran whole, and will be imitated"
        )
        for cause in {episode.truncation_cause for episode in batch.episodes if episode.truncation_cause}:
            progress.say(f"warm-up: some did not fit {BUDGET_SETTINGS[cause]}")
        for step, start in enumerate(range(0, len(whole), warmup.tasks_per_step), 1):
            some = whole[start : start + warmup.tasks_per_step]
            update = await self._train("warmup", self._trainer.imitate, some, warmup.lr)
            update = self._evidence.warmup_updates.setdefault(step, update)
            self._journal.write("warmup", step, update)
            self._journal.log("warmup", update.metrics(), step)
            progress.say_if_quiet(f"warm-up step {step} of {warmup.steps}: loss {update.loss:.2f}")
        await on_torch_thread(self._trainer.forget_moments)  # or their momentum would go on working in RL's name

    async def evaluate(self, name: Literal["eval_before", "eval"]) -> None:
        """Both evals use the same tasks and seeds, so that their difference is the training's."""
        version = self._settings.train.steps if name == "eval" else 0
        if name == "eval":
            self._earlier_evals = set_aside_earlier_evals(self._run.folder, version)
        batch = await self._play(Stage.of_eval(name, version, self._schedule.eval_tasks, self._settings), EvalEpisode)
        self._evidence.episodes += batch.episodes
        self._journal.report(batch.stage, batch.step, episode_metrics(batch.episodes))

    async def roll_out(self, step: int) -> Batch[TrainEpisode]:
        settings, tasks = self._settings, self._schedule.train_tasks(step)
        stage = Stage("train", step, tasks, settings.train.group_size, settings.sampling, f"{settings.run.seed}/{step}")
        batch = await self._play(stage, TrainEpisode)
        self._evidence.episodes += batch.episodes
        return batch

    async def update(self, batch: Batch[TrainEpisode]) -> None:
        if batch.step not in self._updated:
            await self._first_update(batch)
        elif batch.step > self._restored:  # on a copy: what was measured the first time is the evidence
            await self._reinforce(copy.deepcopy(batch.episodes))
        if update := self._updated.get(batch.step):
            self._evidence.updates[batch.step] = update
        metrics = episode_metrics(batch.episodes) | training_metrics(batch.episodes)
        self._journal.report(batch.stage, batch.step, metrics | (update.metrics() if update else {}))

    async def sync(self, version: int) -> None:
        if self._awaited is not None and version < self._awaited:
            return
        with self._run.timing("syncs"):
            await on_torch_thread(self._trainer.release_memory)
            weights = await hand_over(self._trainer, self._runner.policy, version)
        with self._run.timing("checks"):
            await self._prober.after_sync(weights, version)
        self._awaited = None

    async def save_checkpoint(self, version: int) -> None:
        if version > self._restored:
            with self._run.timing("checkpoints"):
                folder = await on_torch_thread(self._checkpoints.save_if_due, version)
            if folder:
                self._run.progress.say(f"checkpoint: {folder}")

    async def probe_sync(self) -> None:
        if self._awaited is None:
            with self._run.timing("checks"):
                await self._prober.perturbed_sync()

    async def probe_policy(self) -> None:
        with self._run.timing("checks"):
            await self._prober.last_weights()

    def conclude(self, audited: Sequence[Result]) -> Verdict:
        with self._run.timing("checks"):
            results = run_checks(self._evidence)
            for version, probe in self._prober.earlier_ends.items():
                results = with_failures(results, run_checks(self._evidence.until(version, probe, self._earlier_evals)))
        verdict = self._run.conclude([*audited, *results])
        self._journal.complete_summary()
        return verdict

    async def _first_update(self, batch: Batch[TrainEpisode]) -> None:
        train = self._settings.train
        assign_advantages(batch.episodes, train.truncation_penalty, train.penalised_causes)
        update = await self._reinforce(batch.episodes) if train.steps else None
        with self._run.timing("checks"):
            if update and math.isfinite(update.grad_norm):
                await self._prober.after_update(batch.episodes)
            elif not update and "logprobs_agree" not in self._settings.checks.waive:
                await on_torch_thread(self._trainer.measure, batch.episodes, self._settings.sampling.temperature)
        batch.save(changed=True)
        if train.steps:
            self._updated[batch.step] = update
            self._journal.write("update", batch.step, update)

    async def _reinforce(self, episodes: list[TrainEpisode]) -> Update | None:
        train, temperature = self._settings.train, self._settings.sampling.temperature
        return await self._train("updates", self._trainer.reinforce, episodes, train.lr, temperature, train.clip)

    async def _train[Outcome](self, timer: str, step: Callable[..., Outcome], *arguments: Any) -> Outcome:
        started = time.monotonic()
        with self._run.timing(timer):
            outcome = await on_torch_thread(step, *arguments)
        self._checkpoints.unsaved_seconds += time.monotonic() - started
        return outcome

    async def _play[Mode: Episode](self, stage: Stage, mode: type[Mode]) -> Batch[Mode]:
        batch, planned = Batch[Mode](self._run.folder, stage.name, stage.step), stage.size
        batch.episodes = [episode for episode in stored_episodes(self._run.folder, stage) if isinstance(episode, mode)]
        if len(batch.episodes) == planned:
            return batch
        if self._awaited is not None:
            raise RunError(
                f"{self._run.folder} has lost episodes of {stage.name} at step {stage.step}, and the weights that "
                "played them are gone. Put their files back under episodes/, or start a new run."
            )

        def finished(episode: Mode) -> None:
            batch.episodes.append(episode)
            self._run.progress.say_if_quiet(f"{stage.name}: {len(batch.episodes)} of {planned} episodes")

        stored = {episode.episode_id for episode in batch.episodes}
        with self._run.timing("references" if stage.reference else "rollouts"):
            await batch.fill(self._runner.run(stage, mode, finished, skip=stored))
        await self._runner.environment.end_abandoned_calls()
        return batch
