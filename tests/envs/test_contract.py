"""What every shipped environment, and the example in the manual, must do."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from omegaconf import OmegaConf

from alphabet_sort import AlphabetSort, AlphabetSortOptions
from envkit import Environment, Reply, Session, Task
from envkit.tools import tools_of
from reverse_text import ReverseText, ReverseTextOptions
from wikispeedia import Wikispeedia, WikispeediaOptions

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/environments.md").read_text(encoding="utf-8")


def documented_example() -> Environment[Any]:
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    names: dict[str, Any] = {"__name__": __name__}
    exec(code, names)
    return names["Guess"](names["GuessOptions"]())


BUILDERS = {
    "chars": lambda: ReverseText(ReverseTextOptions()),
    "words": lambda: ReverseText(ReverseTextOptions(unit="word", min_words=2, max_words=4)),
    "names": lambda: AlphabetSort(AlphabetSortOptions()),
    "mini": lambda: Wikispeedia(WikispeediaOptions(graph="mini")),
    "example": documented_example,
}


@pytest.fixture(params=BUILDERS)
def env(request: pytest.FixtureRequest) -> Environment[Any]:
    return BUILDERS[request.param]()


def play_solution(session: Session) -> None:
    for step in session.solution() or ():
        assert not session.done
        if isinstance(step, Reply):
            session.done = session.respond(step.text) is None
        else:
            getattr(session, step.name)(**tools_of(type(session))[step.name].validate(step.arguments))


def test_the_solution_ends_the_episode_and_scores_one(env: Environment[Any]) -> None:
    for task in env.tasks("train", 60, 0):
        session = env.start(Task(json.loads(json.dumps(task.data))))
        play_solution(session)
        assert session.done
        assert session.score().reward == 1
        assert env.start(task).score().reward == 0


def test_a_seed_fixes_the_tasks_and_more_tasks_extend_fewer(env: Environment[Any]) -> None:
    tasks = env.tasks("train", 200, 1)
    assert len({task.id for task in tasks}) == 200
    assert env.tasks("train", 33, 1) == tasks[:33]
    assert env.tasks("train", 33, 2) != tasks[:33]
    assert env.tasks("eval", 0, 1) == []


def test_splits_are_disjoint_across_seeds(env: Environment[Any]) -> None:
    train = {task.id for seed in range(3) for task in env.tasks("train", 300, seed)}
    held_out = {task.id for seed in range(3) for task in env.tasks("eval", 50, seed)}
    assert held_out
    assert not train & held_out


def test_instructions_are_the_same_for_every_task(env: Environment[Any]) -> None:
    assert len({env.start(task).instructions for task in env.tasks("train", 30, 0)}) == 1


def test_tasks_do_not_depend_on_the_process() -> None:
    code = """
from alphabet_sort import *
from reverse_text import *
from wikispeedia import *
mini = Wikispeedia(WikispeediaOptions(graph="mini"))
for env in AlphabetSort(AlphabetSortOptions()), ReverseText(ReverseTextOptions()), mini:
    print(env.provenance(), [(task.id, env.start(task).solution()) for task in env.tasks("eval", 20, 0)])
"""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env={**variables, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


@pytest.mark.parametrize(
    ("name", "options"),
    [("reverse-text", ReverseTextOptions), ("alphabet-sort", AlphabetSortOptions), ("wikispeedia", WikispeediaOptions)],
)
def test_the_conf_file_and_the_manual_list_every_option(name: str, options: Any) -> None:
    assert OmegaConf.load(ROOT / f"conf/env/{name}.yaml").args == options().model_dump()
    manual = (ROOT / "docs/shipped-environments.md").read_text(encoding="utf-8")
    assert [key for key in options.model_fields if f"`{key}`" not in manual] == []
