"""The stages of an eval. Episodes pass through memory on their way to disk, and the score is read back from there."""

from collections.abc import Iterator, Sequence

from rollproof.audit.screen import Screening, screen
from rollproof.checks.verdict import Verdict
from rollproof.envhost.client import Task
from rollproof.episode import Episode, EvalEpisode
from rollproof.evaluation.checks import SCREEN_CHECKS, eval_checks
from rollproof.evaluation.results import Attempt, results_of
from rollproof.evaluation.resuming import keep_scored
from rollproof.evaluation.wording import show_results
from rollproof.report.metrics import episode_metrics
from rollproof.rollout.runner import Runner, Stage
from rollproof.run import Run
from rollproof.store.batch import Stream
from rollproof.store.stored_run import StoredRun


class Evaluation:
    def __init__(self, run: Run, runner: Runner, tasks: Sequence[Task]) -> None:
        self._run, self._runner, self._environment = run, runner, runner.environment
        self._stage = Stage.of_eval("eval", 0, tasks, run.settings)
        self._stored = StoredRun(run.folder)
        self._screened: dict[str, Screening] = {}

    async def screen(self) -> None:
        """Tell broken tasks from hard ones."""
        run, tasks = self._run, self._stage.tasks
        if run.settings.checks.waive.keys() >= set(SCREEN_CHECKS):
            return
        run.progress.say(f"playing the reference solution and an idle agent on {len(tasks)} tasks")
        with run.timing("audit"):
            self._screened = await screen(run.settings, self._environment, tasks, run.folder)
        await self._environment.close()  # the model meets a fresh process

    async def play(self) -> None:
        run, planned = self._run, self._stage.size
        stored = keep_scored(files, self._stage.task_ids()) if (files := self._stored.files("eval")) else set()
        if run.settings.run.resume:
            run.progress.say(f"{len(stored)} of {planned} attempts are already scored")
        stream, done = Stream[EvalEpisode](run.folder, self._stage.name, self._stage.step), len(stored)

        def finished(episode: EvalEpisode) -> None:
            nonlocal done
            done += 1
            stream.episodes.append(episode)
            run.progress.say_if_quiet(f"eval: {done} of {planned} episodes")

        with run.timing("rollouts"):
            await stream.fill(self._runner.run(self._stage, EvalEpisode, finished, skip=stored))

    def conclude(self) -> Verdict:
        run, reward_range = self._run, self._environment.reward_range
        attempts: list[Attempt] = []

        def episodes() -> Iterator[Episode]:
            for episode in self._stored.episodes("eval"):
                attempts.append(Attempt.of(episode))
                yield episode

        run.report("eval", 0, episode_metrics(episodes()))
        results = results_of(attempts, self._stage, self._screened, self._environment)
        run.log("eval", results.metrics(), 0)
        checks = eval_checks(run.settings.checks, attempts, results, self._screened, reward_range)
        return run.conclude(checks, {"results": results.model_dump()}, show_results(results, run.folder))
