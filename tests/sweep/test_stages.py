"""What a cell's stages conclude from given runs."""

import itertools
from types import SimpleNamespace

import pytest

from flows.launch.sweeps import cells_of, read_sweep
from rollproof.sweep import blaming, confirming
from rollproof.sweep.baselines import Baseline
from rollproof.sweep.job import Job
from rollproof.sweep.measuring import measure
from rollproof.sweep.readings import reading_of
from rollproof.sweep.results import CellResult
from tests.analysis.stored import store
from tests.regression.test_compare import GOOD, HALF, evals

WORSE = [1.0] * 19 + [0.0] * 13


@pytest.fixture(scope="module")
def job():
    sweep = read_sweep("quick", ["hardware=cpu", "harness=default", "sweep.flow=evaluate", "train.steps=0"])
    (cell,) = cells_of(sweep)
    result = CellResult(name=cell.name, place=cell.place, key=cell.key, fingerprint="")
    return Job(
        sweep=sweep, sweep_id="a", mlflow_run_id="b", store="c", cell=cell, result=result, cells=1, deadline=None
    )


@pytest.fixture
def night(job, tmp_path, monkeypatch):
    """Takes each eval's rewards, in the order in which they are played."""
    numbers = itertools.count()

    def run(rewards, revision):
        pins = {"env": {"kind": "git", "commit": "abc"}, "model": {"revision": revision}}
        return store(tmp_path / str(next(numbers)), evals(rewards), pins=pins)

    async def night(stored, *played, revision="one"):
        async def play(_):
            return run(next(rewards), revision)

        rewards, result, old = iter(played), job.result.model_copy(deep=True), run(stored, "one")
        baseline = Baseline(reading_of(None, old), old)
        baselines = SimpleNamespace(current=lambda _: "id", load=lambda _: baseline, warm_up=lambda _: None)
        monkeypatch.setattr(Job, "baselines", baselines)
        monkeypatch.setattr(confirming, "_rebuilt", lambda _, today: today)
        await measure(job, result, play)
        if result.next == "confirm":
            await confirming.confirm(job, result, play)
        assert next(rewards, None) is None
        return result

    return night


@pytest.mark.parametrize(
    "candidate, baseline, status, following, words",
    [
        (HALF, GOOD, "alarm", "bisect", "confirmed it"),
        (HALF, HALF, "alarm", None, "outside"),
        (GOOD, GOOD, "pass", None, "cleared it"),
    ],
)
async def test_a_fresh_seed_settles_a_suspect(night, candidate, baseline, status, following, words):
    result = await night(GOOD, HALF, candidate, baseline)
    assert (result.status, result.next) == (status, following) and words in " ".join(result.notes)


async def test_a_gap_that_chance_hides_in_the_rerun_is_still_bisected(night, job):
    result = await night(GOOD, HALF, WORSE, [0.0] * 6 + GOOD[6:])
    assert (result.status, result.next, result.rerun.regressions) == ("alarm", "bisect", [])
    assert "outside" not in " ".join(result.notes)
    _, symptom = blaming._test_of(job, result, job.cell.settings)
    assert (symptom.metric, symptom.side, symptom.threshold) == ("reward", "below", (26 + 19) / 64)


@pytest.mark.parametrize("rewards", [GOOD, HALF])
async def test_other_weights_are_not_compared(night, rewards):
    result = await night(GOOD, rewards, revision="two")
    assert (result.status, result.next) == ("incomparable", None) and "weights" in result.first.problems[0]


async def test_a_baseline_smaller_than_the_eval_is_pointed_out(night):
    assert (await night(GOOD, GOOD)).notes == []
    assert "has only 32 episodes, and this run 128" in (await night(GOOD, GOOD * 4)).notes[0]
