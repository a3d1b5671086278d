"""An error is not a low reward."""

import pytest

from rollproof.episode import EvalEpisode
from rollproof.errors import EpisodeError, RunError
from rollproof.report.metrics import episode_metrics
from rollproof.train.advantages import assign_advantages
from tests.scripted import play_all


async def group(toybox, renderer, rewards, **options):
    tasks = [{"reward": reward} for reward in rewards]
    episodes = await play_all(lambda _: "Hi.", tasks, environment=toybox, renderer=renderer, **options)
    for episode in episodes:
        episode.group = 0
    return episodes


async def test_a_crashed_grader_leaves_the_baseline_and_keeps_its_traceback(toybox, renderer):
    episodes = await group(toybox, renderer, [1, 1, 1, "broken"])
    assign_advantages(episodes, None, [])
    assert [episode.advantage for episode in episodes] == [0, 0, 0, None]
    metrics = episode_metrics(episodes)
    assert (metrics["errors"], metrics["reward"]) == (0.25, 1)
    assert "Traceback" in episodes[3].error and "the grader is broken" in episodes[3].error


@pytest.mark.parametrize("bad", ["nan", "inf"])
async def test_a_reward_that_is_not_finite_is_an_error(toybox, renderer, bad):
    episodes = await group(toybox, renderer, [1, 0, bad])
    assign_advantages(episodes, None, [])
    assert [episode.advantage for episode in episodes] == [0.5, -0.5, None]
    assert episodes[2].reward is None and bad in episodes[2].error


async def test_eval_counts_an_error_as_zero(toybox, renderer):
    metrics = episode_metrics(await group(toybox, renderer, [1, 0, "broken"], mode=EvalEpisode))
    assert (metrics["reward"], metrics["errors"]) == (1 / 3, 1 / 3)


async def test_a_failed_request_costs_its_episode_and_a_dead_engine_the_run(play):
    episode = await play(["One.", EpisodeError("status 500")], {"user": ["More."]})
    assert (episode.reward, episode.error, episode.truncated, len(episode.calls)) == (None, "status 500", False, 1)
    with pytest.raises(RunError, match="down"):
        await play([RunError("down")])
