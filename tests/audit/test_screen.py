"""Broken tasks are told apart before an eval, and a resumed run repeats only what it lacks."""

import pytest

from rollproof.audit.screen import screen
from rollproof.store.files import read_episodes
from tests.audit.auditing import host, planted


async def screened(variant, folder, count=3):
    environment = host(settings := planted(variant), folder)
    try:
        return await screen(settings, environment, await environment.tasks("eval", count, 0), folder)
    finally:
        await environment.close()


def stored(folder):
    return [episode.episode_id for episode in read_episodes(folder / "episodes/audit")]


@pytest.mark.parametrize(
    ("variant", "reference", "idle", "problem"),
    [
        ("Adding", 1, 0, None),
        ("Unsolved", None, 0, None),
        ("OutOfTen", pytest.approx(10), -1, None),
        ("WrongSolution", 0, 0, "the reference solution earns 0 of 1"),
        ("IdleWins", None, 1, "doing nothing earns full reward (1)"),
    ],
)
async def test_each_task_is_judged(variant, reference, idle, problem, tmp_path):
    screenings = (await screened(variant, tmp_path)).values()
    assert [(each.reference, each.idle, each.problem) for each in screenings] == [(reference, idle, problem)] * 3
    shown = {fault.episode_id for each in screenings for fault in each.faults.values() if fault}
    assert len(shown & set(stored(tmp_path))) == (3 if problem else 0)


@pytest.mark.parametrize(("variant", "each"), [("Adding", 2), ("Unsolved", 1)])
async def test_a_resumed_run_plays_only_what_is_missing(variant, each, tmp_path):
    first = await screened(variant, tmp_path, 2)
    assert (await screened(variant, tmp_path, 3)).items() > first.items()
    assert len(stored(tmp_path)) == len(set(stored(tmp_path))) == 3 * each


async def test_an_error_is_a_problem_until_a_resumed_run_gets_past_it(tmp_path):
    broken = [each.problem for each in (await screened("StartRaises", tmp_path, 20)).values() if each.problem]
    assert broken and all("ends in an error" in problem for problem in broken)
    assert [each.problem for each in (await screened("Adding", tmp_path, 20)).values()] == [None] * 20
    assert len(stored(tmp_path)) == 40 + 2 * len(broken)
