"""The stages of a smoke. Steps count from 1: step k samples from version k - 1 of the weights, and makes version k."""

import dataclasses
from typing import Literal, TypeVar

from rollproof.checks.errors import check_errors
from rollproof.checks.logprobs import LIMITS, check_logprobs
from rollproof.checks.signal import check_signal
from rollproof.checks.verdict import Check
from rollproof.episode import Episode, EvalEpisode, TrainEpisode
from rollproof.errors import ConfigError, RunError
from rollproof.models import on_torch_thread
from rollproof.report.metrics import episode_metrics, training_metrics
from rollproof.rollout.runner import Runner, Stage
from rollproof.run import Run
from rollproof.schedule import Schedule
from rollproof.store.batch import Batch
from rollproof.train.advantages import assign_advantages
from rollproof.train.trainer import Trainer

Mode = TypeVar("Mode", bound=Episode)
PROBE_ATTEMPTS = 2


class Loop:
    def __init__(self, run: Run, runner: Runner, schedule: Schedule, trainer: Trainer, dtype: str) -> None:
        self.run, self._runner, self._schedule, self._trainer, self._dtype = run, runner, schedule, trainer, dtype
        self._settings = run.settings
        self._episodes: list[Episode] = []
        self._grad_norms: dict[str, float] = {}

    async def warm_up(self) -> None:
        """Fine-tune on reference solutions, played through the harness. The result is version 0."""
        warmup = self._settings.warmup
        stage = Stage("warmup", 0, self._schedule.warmup_tasks(), 1, self._settings.sampling, "", reference=True)
        batch = await self._play(stage, TrainEpisode)
        self.run.log("warmup", episode_metrics(batch.episodes), 0)
        self.run.tracker.log_files(batch.files)
        whole = sorted((e for e in batch.episodes if e.error is None and not e.truncated), key=lambda e: e.group)
        if not whole:
            first = batch.episodes[0]
            if first.error is not None:
                raise RunError(f"No reference solution could be played for the warm-up:\n{first.error}")
            key = {"generation": "sampling.max_tokens", "context": "limits.context_tokens", "time": "limits.seconds"}
            cause = str(first.truncation_cause)
            raise ConfigError(f"No reference solution fits the budgets. Raise {key.get(cause, f'limits.{cause}')}.")
        if left_out := len(batch.episodes) - len(whole):
            self.run.progress.say(f"warm-up leaves out {left_out} reference solutions that were truncated or failed")
        for step, start in enumerate(range(0, len(whole), warmup.tasks_per_step), 1):
            update = await on_torch_thread(
                self._trainer.imitate, whole[start : start + warmup.tasks_per_step], warmup.lr
            )
            self._grad_norms[f"warm-up step {step}"] = update.grad_norm
            self.run.log("warmup", dataclasses.asdict(update), step)
            self.run.progress.say_if_quiet(f"warm-up step {step} of {warmup.steps}: loss {update.loss:.2f}")
        self.run.progress.say(f"warm-up: loss {update.loss:.2f} after {step} steps")
        self._trainer.optimiser.forget_moments()  # or the warm-up's momentum would go on working in RL's name

    async def evaluate(self, name: Literal["eval_before", "eval"]) -> None:
        """Both evals use the same tasks and seeds, so that their difference is the training's."""
        settings, sampling = self._settings, self._settings.sampling
        if settings.eval.temperature is not None:
            sampling = sampling.model_copy(update={"temperature": settings.eval.temperature})
        tasks, seed = self._schedule.eval_tasks, f"{settings.run.seed}/eval"
        stage = Stage(name, self._runner.policy.version, tasks, settings.eval.attempts, sampling, seed)
        batch = await self._play(stage, EvalEpisode)
        self.run.report(batch, episode_metrics(batch.episodes))

    async def roll_out(self, step: int) -> Batch[TrainEpisode]:
        return await self._sample("train", step, self._settings.train.group_size)

    async def update(self, batch: Batch[TrainEpisode]) -> None:
        train, temperature = self._settings.train, self._settings.sampling.temperature
        assign_advantages(batch.episodes, train.truncation_penalty, train.penalised_causes)
        update = None
        if train.steps:
            update = await on_torch_thread(self._trainer.reinforce, batch.episodes, train.lr, temperature, train.clip)
        if update:
            self._grad_norms[f"step {batch.step}"] = update.grad_norm
            self.run.log("train", dataclasses.asdict(update), batch.step)
        else:
            await on_torch_thread(self._trainer.measure, batch.episodes, temperature)
        self._report(batch)

    async def sync(self, version: int) -> None:
        await self._runner.policy.sync(await on_torch_thread(self._trainer.weights), version)

    async def probe(self) -> None:
        """No step samples from the last weights, yet the last eval runs on them: compare their logprobs too."""
        batch = await self._sample("probe", self._settings.train.steps + 1, PROBE_ATTEMPTS)
        await on_torch_thread(self._trainer.measure, batch.episodes, self._settings.sampling.temperature)
        self._report(batch)

    def checks(self) -> list[Check]:
        limits = self._settings.checks
        sampled = [e for e in self._episodes if isinstance(e, TrainEpisode) and e.stage != "warmup"]
        return [
            check_logprobs(sampled, range(self._settings.train.steps + 1), limits.logprob_gap or LIMITS[self._dtype]),
            check_signal([episode for episode in sampled if episode.stage == "train"], self._grad_norms),
            check_errors(self._episodes, limits.error_share),
        ]

    async def _sample(self, name: str, step: int, attempts: int) -> Batch[TrainEpisode]:
        seed = f"{self._settings.run.seed}/{step}"
        stage = Stage(name, step, self._schedule.train_tasks(step), attempts, self._settings.sampling, seed)
        return await self._play(stage, TrainEpisode)

    async def _play(self, stage: Stage, mode: type[Mode]) -> Batch[Mode]:
        batch = Batch[Mode](self.run.folder, stage.name, stage.step)

        def finished(episode: Mode) -> None:
            batch.episodes.append(episode)
            self.run.progress.say_if_quiet(
                f"{stage.name}: {len(batch.episodes)} of {len(stage.tasks) * stage.attempts} episodes"
            )

        await batch.fill(self._runner.run(stage, mode, finished))
        self._episodes += batch.episodes
        return batch

    def _report(self, batch: Batch[TrainEpisode]) -> None:
        batch.save(changed=True)
        extra = training_metrics(batch.episodes)
        self.run.report(batch, episode_metrics(batch.episodes) | extra)
