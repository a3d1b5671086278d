import pytest

from rollproof.train.advantages import assign_advantages
from tests.tiny import episode

CAUSES = ["generation", "context"]


def advantages(episodes, penalty=None):
    assign_advantages(episodes, penalty, CAUSES)
    return [each.advantage for each in episodes]


@pytest.mark.parametrize("reward, size", [(0.2, 8), (0.1, 3), (0.7, 7), (1 / 3, 6)])
def test_equal_rewards_give_advantages_of_exactly_zero(reward, size):
    assert advantages([episode(reward=reward) for _ in range(size)]) == [0.0] * size


def test_an_episode_counts_once_in_the_baseline_however_many_branches_it_has():
    branched = episode(([1], [2]), ([3], [4], None), ([5], [6], None), reward=1.0)
    assert advantages([branched, episode(([1], [2]), reward=0.0)]) == [0.5, -0.5]


def test_each_group_has_its_own_baseline():
    episodes = [episode(reward=reward, group=group) for group, reward in [(0, 1.0), (1, 5.0), (0, 0.0), (1, 7.0)]]
    assert advantages(episodes) == [0.5, -1.0, -0.5, 1.0]


@pytest.mark.parametrize(
    "reward, penalty, causes, expected",
    [
        (0.8, None, ["generation"], 0.8),
        (0.8, 0.5, ["generation"], 0.4),
        (0.8, 0.0, ["context"], 0.0),
        (0.8, 1.0, ["context"], 0.8),
        (-0.8, 0.5, ["generation"], -0.8),
        (-0.8, 0.0, ["generation"], -0.8),
        (0.8, -0.5, ["generation"], -0.5),
        (0.8, -0.5, ["turns"], 0.8),
        (0.8, -0.5, ["generation", "turns"], -0.5),
        (0.8, -0.5, [], 0.8),
    ],
)
def test_the_truncation_penalty_keeps_the_raw_reward(reward, penalty, causes, expected):
    cut, whole = episode(reward=reward, causes=causes), episode(reward=0.0)
    assert advantages([cut, whole], penalty) == pytest.approx([expected / 2, -expected / 2])
    assert (cut.reward, cut.train_reward) == (reward, expected)
