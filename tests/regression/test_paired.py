import numpy as np
import pytest
from scipy import stats

from rollproof.regression import Outcome, Thresholds, changes, decide
from rollproof.regression.paired import METRICS

DEFAULTS = Thresholds()


def means(metric, values):
    return dict.fromkeys(METRICS, np.zeros(len(values))) | {metric: np.array(values, float)}


def change(before, after, metric="reward", thresholds=DEFAULTS, cells=1):
    return changes(means(metric, before), means(metric, after), thresholds, cells).get(metric)


@pytest.mark.parametrize("cells", [1, 12])
def test_on_ordinary_data_it_is_scipys_paired_t_a_little_wider(cells):
    rng = np.random.default_rng(0)
    before = rng.random(400)
    after = before + rng.normal(-0.1, 0.2, 400)
    found = change(before, after, cells=cells)
    low, high = stats.ttest_rel(after, before).confidence_interval(1 - 0.05 / 4 / cells)
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.003)
    assert found.high - found.low > high - low
    assert (found.difference, found.verdict) == (pytest.approx(np.mean(after - before)), "regression")


def test_no_difference_at_all_is_not_certainty():
    few, many = change([1] * 32, [1] * 32), change([1] * 512, [1] * 512)
    # A fault in this share of all tasks would go unseen in 32 of them one time in twenty.
    assert few.low < -(1 - 0.05 ** (1 / 32)) < many.low < 0 < many.high
    assert few.verdict == "neither" and few.detectable > 0.3 > 0.1 > many.detectable


def test_one_tiny_difference_among_zeros_is_no_more_certain():
    assert change([0.5] * 32, [0.5] * 31 + [0.499]).low == pytest.approx(change([0.5] * 32, [0.5] * 32).low, abs=0.01)


def test_equal_differences_count_only_on_enough_tasks():
    same = change([0.8] * 32, [0.7] * 32)
    assert same.verdict == "regression" and same.low < -0.1 < same.high < 0
    assert change([1] * 3, [0] * 3, thresholds=Thresholds(min_tasks=2)).verdict == "neither"
    assert change([1] * 8, [0] * 8).verdict == "regression"
    assert change([1] * 7, [0] * 7) is None


def test_rare_errors():
    assert change([0] * 32, [1] * 2 + [0] * 30, "errors").verdict == "neither"
    assert change([0] * 32, [1] * 10 + [0] * 22, "errors").verdict == "regression"


@pytest.mark.parametrize("metric", METRICS)
def test_only_reward_is_better_when_higher(metric):
    verdicts = [change([a] * 32, [b] * 32, metric).verdict for a, b in ((0.2, 0.6), (0.6, 0.2))]
    assert verdicts == (["improvement", "regression"] if metric == "reward" else ["regression", "improvement"])


def test_a_sure_change_below_the_minimum_effect_does_not_count():
    small = change([0.8] * 200, [0.78] * 200)
    assert small.high < 0 and small.verdict == "neither" and small.detectable > 0.05
    assert change([0.8] * 200, [0.78] * 200, thresholds=Thresholds(reward=0.01)).verdict == "regression"
    assert [change([500] * 50, [n] * 50, "response_tokens").verdict for n in (540, 560)] == ["neither", "regression"]


def test_unknown_lengths_are_left_out():
    found = change([np.nan, 10] + [20] * 10, [99, np.nan] + [20] * 10, "response_tokens")
    assert (found.tasks, found.baseline, found.candidate) == (10, 20, 20)
    assert change([np.nan] * 12, [20] * 12, "response_tokens") is None


@pytest.mark.parametrize(("tasks", "share"), [(8, 0.3), (16, 0.1), (32, 0.05), (32, 0.3), (128, 0.02)])
def test_the_interval_seldom_misses_a_fault_in_few_tasks(tasks, share):
    rng = np.random.default_rng(0)
    found = [change([1] * tasks, rng.random(tasks) >= share) for _ in range(400)]
    assert np.mean([one.low <= -share <= one.high for one in found]) > 0.95


@pytest.mark.parametrize("tasks", [16, 32, 128])
def test_the_change_that_it_says_it_could_see_is_seen(tasks):
    rng, drop = np.random.default_rng(0), change([1] * tasks, [1] * tasks).detectable
    found = [change([1] * tasks, rng.random(tasks) >= drop).verdict for _ in range(400)]
    assert found.count("regression") >= 0.9 * len(found)


def test_only_the_same_regression_twice_is_an_alarm():
    def outcome(metric, before, after):
        return Outcome(changes(means(metric, [before] * 32), means(metric, [after] * 32), DEFAULTS))

    same, fell, rose = (outcome("reward", 0.5, after) for after in (0.5, 0, 1))
    broke, failing = Outcome({}, problems=["It broke."]), Outcome(same.changes, {"replay": ("pass", "fail")})
    assert [decide(first) for first in (same, rose, fell, broke, failing)] == [
        *("clear", "clear", "suspect", "incomparable", "alarm")
    ]
    assert [decide(fell, rerun) for rerun in (fell, same, outcome("errors", 0, 1), broke, failing)] == [
        *("alarm", "unconfirmed", "unconfirmed", "incomparable", "alarm")
    ]
