"""The stages of a smoke. Steps count from 1: step k samples from version k - 1 of the weights, and makes version k."""

import math
from collections.abc import Sequence
from typing import Literal, TypeVar

from rollproof.checks.catalogue import run_checks
from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Result
from rollproof.checks.verdict import Verdict
from rollproof.episode import BUDGET_SETTINGS, Episode, EvalEpisode, TrainEpisode
from rollproof.models import Checkpoint, on_torch_thread
from rollproof.probes.prober import Prober
from rollproof.report.metrics import episode_metrics, training_metrics
from rollproof.rollout.runner import Runner, Stage
from rollproof.run import Run
from rollproof.schedule import Schedule
from rollproof.store.batch import Batch
from rollproof.train.advantages import assign_advantages
from rollproof.train.trainer import Trainer

Mode = TypeVar("Mode", bound=Episode)


class Loop:
    def __init__(self, run: Run, runner: Runner, schedule: Schedule, trainer: Trainer, checkpoint: Checkpoint) -> None:
        self._run, self._settings, self._runner = run, run.settings, runner
        self._schedule, self._trainer = schedule, trainer
        self._evidence = Evidence(run.settings, runner.renderer, checkpoint.dtype, runner.environment.reward_range)
        self._prober = Prober(run, self._evidence, runner.policy, trainer, checkpoint)

    async def warm_up(self) -> None:
        """Fine-tune on reference solutions, played through the harness. The result is version 0."""
        warmup, progress = self._settings.warmup, self._run.progress
        stage = Stage("warmup", 0, self._schedule.warmup_tasks(), 1, self._settings.sampling, "", reference=True)
        batch = await self._play(stage, TrainEpisode)
        self._evidence.references = batch.episodes
        self._run.log("warmup", episode_metrics(batch.episodes), 0)
        self._run.tracker.log_files(batch.files)
        # A reference solution has no real summary to give when its history is compacted.
        whole = [e for e in batch.episodes if not (e.error is not None or e.truncated or e.counts.get("compactions"))]
        whole.sort(key=lambda episode: episode.group)
        progress.say(
            f"warm-up: {len(whole)} of {len(batch.episodes)} reference solutions ran whole, and will be imitated"
        )
        for cause in {episode.truncation_cause for episode in batch.episodes if episode.truncation_cause}:
            progress.say(f"warm-up: some did not fit {BUDGET_SETTINGS[cause]}")
        for step, start in enumerate(range(0, len(whole), warmup.tasks_per_step), 1):
            with self._run.timing("warmup"):
                update = await on_torch_thread(
                    self._trainer.imitate, whole[start : start + warmup.tasks_per_step], warmup.lr
                )
            self._evidence.warmup_updates[step] = update
            self._run.log("warmup", update.metrics(), step)
            progress.say_if_quiet(f"warm-up step {step} of {warmup.steps}: loss {update.loss:.2f}")
        self._trainer.optimiser.forget_moments()  # or the warm-up's momentum would go on working in RL's name

    async def evaluate(self, name: Literal["eval_before", "eval"]) -> None:
        """Both evals use the same tasks and seeds, so that their difference is the training's."""
        settings, sampling = self._settings, self._settings.sampling
        if settings.eval.temperature is not None:
            sampling = sampling.model_copy(update={"temperature": settings.eval.temperature})
        tasks, seed = self._schedule.eval_tasks, f"{settings.run.seed}/eval"
        stage = Stage(name, self._runner.policy.version, tasks, settings.eval.attempts, sampling, seed)
        batch = await self._play(stage, EvalEpisode)
        self._evidence.episodes += batch.episodes
        self._run.report(batch, episode_metrics(batch.episodes))

    async def roll_out(self, step: int) -> Batch[TrainEpisode]:
        settings, tasks = self._settings, self._schedule.train_tasks(step)
        stage = Stage("train", step, tasks, settings.train.group_size, settings.sampling, f"{settings.run.seed}/{step}")
        batch = await self._play(stage, TrainEpisode)
        self._evidence.episodes += batch.episodes
        return batch

    async def update(self, batch: Batch[TrainEpisode]) -> None:
        train, temperature, update = self._settings.train, self._settings.sampling.temperature, None
        assign_advantages(batch.episodes, train.truncation_penalty, train.penalised_causes)
        if train.steps:
            with self._run.timing("updates"):
                update = await on_torch_thread(
                    self._trainer.reinforce, batch.episodes, train.lr, temperature, train.clip
                )
        with self._run.timing("checks"):
            if update:
                self._evidence.updates[batch.step] = update
                if math.isfinite(update.grad_norm):
                    await self._prober.after_update(batch.episodes)
            elif "logprobs_agree" not in self._settings.checks.waive:
                await on_torch_thread(self._trainer.measure, batch.episodes, temperature)
        batch.save(changed=True)
        metrics = episode_metrics(batch.episodes) | training_metrics(batch.episodes)
        self._run.report(batch, metrics | (update.metrics() if update else {}))

    async def sync(self, version: int) -> None:
        with self._run.timing("syncs"):
            weights = await on_torch_thread(self._trainer.weights)
            await self._runner.policy.sync(weights, version)
        with self._run.timing("checks"):
            await self._prober.after_sync(weights, version)

    async def probe_sync(self) -> None:
        with self._run.timing("checks"):
            await self._prober.perturbed_sync()

    async def probe_policy(self) -> None:
        with self._run.timing("checks"):
            await self._prober.last_weights()

    def conclude(self, audited: Sequence[Result]) -> Verdict:
        with self._run.timing("checks"):
            results = run_checks(self._evidence)
        return self._run.conclude([*audited, *results])

    async def _play(self, stage: Stage, mode: type[Mode]) -> Batch[Mode]:
        batch, planned = Batch[Mode](self._run.folder, stage.name, stage.step), len(stage.tasks) * stage.attempts

        def finished(episode: Mode) -> None:
            batch.episodes.append(episode)
            self._run.progress.say_if_quiet(f"{stage.name}: {len(batch.episodes)} of {planned} episodes")

        with self._run.timing("rollouts"):
            await batch.fill(self._runner.run(stage, mode, finished))
        await self._runner.environment.end_abandoned_calls()
        return batch
