"""Simulated nights of a sweep, judged by the product's own comparison and two-stage decision.

`measured_groups.csv` has every train group of eight default CPU smokes: SmolLM2-135M-Instruct on Wikispeedia's mini
graph, under `rlm` with seeds 0 to 4 and `default` with seeds 0 to 2. A row is 8 attempts at one task on one version of
the weights, from `load_run(RUN).table("train").groupby(["step", "group"])`. None ended in an error.

A simulated task is one of those rows, and an attempt is one of its 8 episodes. Each night draws new tasks and a new
baseline. Baseline and candidate share their tasks and nothing else. `pytest -rP` prints the rates.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rollproof.regression import Outcome, Thresholds, changes, decide

NIGHTS, CELLS, TASKS, ATTEMPTS, DROP = 1000, 12, 128, 4, 0.15
STRAY = 0.03  # 8 episodes understate a task's spread, so this share of attempts comes from any task
ERRORS = 0.01  # assumed, so that rare errors have their chance to raise a false alarm

_GROUPS = pd.read_csv(Path(__file__).with_name("measured_groups.csv"))
MEASURED = np.array([[row.split() for row in _GROUPS[name]] for name in _GROUPS.columns[1:]], float)
"""Reward, truncated and tokens, by group and episode."""
THRESHOLDS = Thresholds()


def attempts(rng, tasks):
    shape = (len(tasks), ATTEMPTS)
    groups = np.where(rng.random(shape) < STRAY, rng.integers(len(_GROUPS), size=shape), tasks[:, None])
    return MEASURED[:, groups, rng.integers(8, size=shape)]


def run(rng, tasks, fault=None):
    reward, truncated, tokens = attempts(rng, tasks)
    if fault:  # nothing but the reward shows it
        reward = fault(rng, reward)
    errors = rng.random(reward.shape) < ERRORS
    values = {"reward": reward * ~errors, "truncated": truncated, "errors": errors, "response_tokens": tokens}
    return {metric: value.mean(axis=1) for metric, value in values.items()}


def compared(rng, cells, fault):
    tasks = rng.integers(len(_GROUPS), size=TASKS)
    return Outcome(changes(run(rng, tasks), run(rng, tasks, fault), THRESHOLDS, cells))


def night(rng, faults):
    """The decision for each of these cells of the sweep."""
    first = [compared(rng, CELLS, fault) for fault in faults]
    suspects = [cell for cell, outcome in enumerate(first) if decide(outcome) == "suspect"]
    reruns = {cell: compared(rng, len(suspects), faults[cell]) for cell in suspects}
    return [decide(outcome, reruns.get(cell)) for cell, outcome in enumerate(first)]


def any_success_may_fail(rng, reward):
    return reward * (rng.random(reward.shape) >= DROP / MEASURED[0].mean())


def whole_tasks_break(rng, reward):
    """Tasks in random order, until the rate has fallen by as near to `DROP` as it can."""
    order = rng.permutation(len(reward))
    count = np.abs(reward[order].sum(axis=1).cumsum() / reward.size - DROP).argmin() + 1
    return reward * ~np.isin(np.arange(len(reward)), order[:count])[:, None]


def test_simulated_attempts_vary_at_least_as_much_as_real_ones():
    simulated = attempts(np.random.default_rng(0), np.tile(np.arange(len(_GROUPS)), 200))
    assert (simulated.var(axis=2, ddof=1).mean(axis=1) >= MEASURED.var(axis=2, ddof=1).mean(axis=1)).all()


def test_under_one_percent_of_unchanged_nights_raise_an_alarm():
    rng = np.random.default_rng(0)
    nights = [night(rng, [None] * CELLS) for _ in range(NIGHTS)]
    alarms, reruns = (sum(word in decisions for decisions in nights) for word in ("alarm", "unconfirmed"))
    print(f"Of {NIGHTS} nights, {alarms} raised an alarm and {reruns} had a rerun that cleared a suspect.")
    assert alarms < 0.01 * NIGHTS


@pytest.mark.parametrize("fault", [any_success_may_fail, whole_tasks_break])
def test_a_drop_in_one_cell_is_found_nine_times_in_ten(fault):
    rng = np.random.default_rng(0)
    found = sum(night(rng, [fault]) == ["alarm"] for _ in range(NIGHTS))
    sample = [compared(rng, CELLS, fault).changes["reward"] for _ in range(200)]
    print(f"Found on {found} of {NIGHTS} nights.")
    assert np.mean([change.difference for change in sample]) == pytest.approx(-DROP, abs=0.01)
    assert found >= 0.9 * NIGHTS
