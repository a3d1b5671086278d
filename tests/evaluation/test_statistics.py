import itertools

import numpy as np
import pytest
from scipy import stats

from rollproof.evaluation.statistics import estimate, pass_at


@pytest.mark.parametrize("k, passed", list(itertools.product([1, 2, 3, 6], range(7))))
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(k, passed):
    subsets = list(itertools.combinations([True] * passed + [False] * (6 - passed), k))
    assert pass_at(k, 6, [passed, 0]) == pytest.approx(sum(map(any, subsets)) / len(subsets) / 2)


def test_in_the_middle_of_the_range_it_nears_the_t_interval_over_tasks():
    means = np.random.default_rng(0).normal(15, 1, 40)
    found, expected = estimate(means, (10, 20)), stats.ttest_1samp(means, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.01)


def test_tasks_that_all_agree_give_no_false_certainty():
    assert 0.5 < estimate([1.0] * 10, (0, 1)).low < 0.75 and estimate([1.0] * 10, (0, 1)).high == pytest.approx(1)
    assert estimate([0.5], (0, 1)).low is None


@pytest.mark.parametrize("tasks, attempts, rate", list(itertools.product([6, 32, 89], [1, 8], [0.03, 0.3, 0.5, 0.9])))
def test_the_interval_covers_when_attempts_at_a_task_agree(tasks, attempts, rate):
    """Most tasks are nearly always won or nearly always lost, which an interval over episodes would miss."""
    rng = np.random.default_rng(tasks * attempts)
    means = rng.binomial(attempts, rng.beta(rate, 1 - rate, (1000, tasks))) / attempts
    covered = [(found := estimate(row, (0, 1))).low <= rate <= found.high for row in means]
    assert np.mean(covered) >= 0.93  # 95%, less three standard errors of this simulation
