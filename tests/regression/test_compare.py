import itertools
import json
import re

import pytest
from markdown_it import MarkdownIt

from flows.cli.compare import main
from rollproof.episode import Call, EvalEpisode, Message, Node
from rollproof.errors import ConfigError
from rollproof.regression import compare
from rollproof.store.files import write_episodes
from tests.analysis.stored import store
from tests.scripted import TOYBOX

GOOD, HALF = [1.0] * 32, [0.0] * 16 + [1.0] * 16


def evals(rewards, stage="eval", attempts=1, first=0, tokens=10, cause=None, label=""):
    """A reward of None is an error. `cause` truncates those that score 0."""
    return [
        EvalEpisode(
            episode_id=f"{stage}-{task}-{attempt}",
            task_id=f"task-{task}",
            task={"name": f"{label}{task}"},
            stage=stage,
            step=0,
            group=task,
            messages=[Node(Message("assistant", "Hi."), None, "main")],
            calls=[Call(0, None, 0, "stop", tokens, tokens, 99, False)],
            reward=reward,
            error="It broke." if reward is None else None,
            causes=[cause] if cause and reward == 0 else [],
        )
        for task, reward in enumerate(rewards, first)
        for attempt in range(attempts)
    ]


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()
    return lambda episodes, **options: store(tmp_path / f"run-{next(numbers)}", episodes, **options)


@pytest.fixture
def command(capsys):
    def command(*arguments):
        return main([str(getattr(argument, "folder", argument)) for argument in arguments]), capsys.readouterr().out

    return command


def test_a_drop_is_a_regression_with_its_causes_and_tasks(run, command):
    baseline, candidate = run(evals(GOOD)), run(evals(HALF, cause="turns")[::-1])
    status, output = command(baseline, candidate, "--json")
    found = json.loads(output)
    assert (status, found["status"], found["regressions"]) == (1, "regression", ["reward", "truncated"])
    assert (found["changes"]["reward"]["difference"], found["causes"]["turns"]) == (-0.5, [0, 0.5])
    assert {task["task_id"] for task in found["changed_tasks"]} == {f"task-{n}" for n in range(16)}
    assert found["differences"] == []
    status, output = command(candidate, baseline)
    assert status == 0 and "improvement" in output and "may have been missed" in output


def test_attempts_at_one_task_are_not_further_tasks(run):
    one, many = (
        compare(*(run(evals(r, attempts=n), eval={"attempts": n}) for r in (GOOD, [0.0] * 3 + GOOD[3:])))
        for n in (1, 16)
    )
    assert one.changes == many.changes and many.status == "no_regression"


def test_errors_count_as_no_reward_and_no_length(run):
    candidate = evals([None] * 16, tokens=1) + evals(GOOD[16:], first=16)
    found = compare(run(evals(GOOD)), run(candidate))
    assert (found.regressions, found.changes["reward"].candidate) == (["reward", "errors"], 0.5)
    assert (found.changes["response_tokens"].tasks, found.changes["response_tokens"].difference) == (16, 0)


def test_unknown_lengths_and_unshared_tasks_are_said(run):
    found = compare(run(evals(GOOD)), run(evals(GOOD, first=8, tokens=None)))
    assert "response_tokens" not in found.changes and found.status == "no_regression"
    assert "Only the 24 shared tasks" in found.notes[0] and "Lengths are not compared" in found.notes[1]


def test_a_smoke_is_judged_before_training(run, command):
    baseline, candidate = (run(evals(GOOD, "eval_before") + evals(after)) for after in (GOOD, HALF))
    status, output = command(baseline, candidate)
    assert status == 0 and "as a trend only: 1.000 → 0.500" in output
    assert command(baseline, candidate, "--stage", "eval")[0] == 1
    assert compare(candidate, run(evals(GOOD))).changes["reward"].difference == 0


def test_a_check_that_starts_to_fail_is_a_regression_even_on_few_tasks(run):
    baseline = run(evals(GOOD[:2]), checks={"a": "pass", "b": "fail", "c": "fail", "d": "pass"})
    candidate = run(evals(GOOD[:2]), checks={"a": "fail", "b": "pass", "c": "fail", "d": "waived"})
    found = compare(baseline, candidate)
    assert (found.status, found.started_failing) == ("regression", ["a"])
    assert found.checks == {"a": ("pass", "fail"), "b": ("fail", "pass"), "d": ("pass", "waived")}


@pytest.mark.parametrize(
    ("episodes", "options", "reason"),
    [
        (evals(GOOD, first=30), {}, "share 2 of the 8 tasks"),
        (evals(GOOD), {"env": TOYBOX.model_copy(update={"entry": "a:B"}), "checks": {"a": "fail"}}, "environments"),
        (evals(GOOD), {"verdict": None}, "has no verdict"),
        (evals(GOOD), {"eval": {"attempts": 2}}, "only 32 of its 64"),
        ([], {}, "has no eval episodes"),
    ],
)
def test_runs_that_cannot_be_compared_are_not_called_equal(run, command, episodes, options, reason):
    status, output = command(run(evals(GOOD)), run(episodes, **options), "--markdown")
    assert status == 3 and output.startswith("### Cannot be compared") and reason in output


def test_nor_are_runs_that_lost_episodes_only_erred_or_could_show_nothing(run):
    lossy = run(evals(GOOD))
    write_episodes(lossy.files()[0], evals(GOOD[:20]))
    assert "only 20 of its 32" in compare(run(evals(GOOD)), lossy).problems[0]
    assert "ended in an error" in compare(run(evals([None] * 9)), run(evals([None] * 9))).problems[0]
    assert "loss of all reward" in compare(run(evals(GOOD[:8])), run(evals(GOOD[:8])), cells=12).problems[0]


def test_what_differs_is_named_by_kind(run):
    def pins(commit, torch, *packages):
        env = {"commit": commit, "packages": list(packages)}
        return {"env": env, "packages": {"torch": torch}, "machine": {"cores": len(packages)}}

    baseline = run(evals(GOOD), pins=pins("aaa", "2.12", "same==1", "numpy==2.0"))
    sections = {"hardware": {"device": "cuda"}, "limits": {"turns": 3}}
    candidate = run(evals(GOOD), pins=pins("bbb", "2.13", "numpy==2.1", "same==1", "new==3"), **sections)
    assert {tuple(vars(found).values()) for found in compare(baseline, candidate).differences} == {
        ("pins", "env.commit", "aaa", "bbb"),
        ("packages", "packages.torch", "2.12", "2.13"),
        ("packages", "env.packages.numpy", "2.0", "2.1"),
        ("packages", "env.packages.new", None, "3"),
        ("hardware", "hardware.device", "cpu", "cuda"),
        ("hardware", "machine.cores", 2, 3),
        ("config", "limits.turns", 20, 3),
    }


def test_text_stays_text(run, command):
    text = "<b>[a](b) | `c` *d* @e [red]\x1b[2J\x9b\nhttp://f"
    runs = run(evals(GOOD, label=text)), run(evals(HALF, label=text), model={"name": text})
    terminal, markdown = command(*runs)[1], command(*runs, "--markdown")[1]
    assert "[red]" in terminal and not re.search("[\x1b\x9b]|@e|http://", markdown) and "\x1b" not in terminal
    page = MarkdownIt().enable("table").render(markdown)
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert "&lt;b&gt;[a](b) | `c` *d*" in page
    assert json.loads(command(*runs, "--json")[1])["differences"][0]["candidate"] == text


def test_thresholds_from_the_command_line(run, command):
    runs = run(evals(GOOD)), run(evals([0.97] * 32))
    assert (command(*runs)[0], command(*runs, "--set", "reward=0.02")[0]) == (0, 1)
    for setting, error in {
        "rewad=1": "Did you mean reward",
        "alpha=2": "less than 1",
        "errors": "valid number",
    }.items():
        with pytest.raises(ConfigError, match=error):
            command(*runs, "--set", setting)
