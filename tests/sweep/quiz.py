"""A project as a user keeps it: an environment in a git repository, its conf/, and a model that is usually right."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from flows.launch.sweeps import compose_sweep
from rollproof.paths import home
from rollproof.sweep.folder import stored_result
from tests.pins.packages import write_module
from tests.pins.repos import git

SOURCE = """\
from envkit import Environment, Options, Reply, Score, Session, Task


class Attempt(Session):
    def __init__(self, number):
        self.prompt, self.answer, self.reply = f"Say {number}", str(number), ""

    def respond(self, reply):
        self.reply = reply

    def score(self):
        return Score(float(self.reply.removesuffix(".") == self.answer))

    def solution(self):
        return [Reply(self.answer)]


class Quiz(Environment[Options]):
    def all_tasks(self):
        return [Task({"number": number}) for number in range(1000)]

    def start(self, task):
        return Attempt(task.data["number"])
"""
CODE, PYPROJECT = "src/quiz/__init__.py", "pyproject.toml"
REWORD = (CODE, '"Say ', '"Please say ')
STRICTER = (CODE, '.removesuffix(".")', "")
"""The model's full stop now costs it the reward. The reference solution has none, so no check notices."""
PAYS_IDLERS = (CODE, "== self.answer", 'in (self.answer, "")')
UNINSTALLABLE, INSTALLABLE = (PYPROJECT, ">=3.11", ">=9"), (PYPROJECT, ">=9", ">=3.11")


@dataclass
class Model:
    skill: float = 0.9
    lapses: int = 0
    """So many of the next answers are wrong."""

    def __call__(self, body):
        number, luck = body["messages"][-1]["content"].split()[-1], random.Random(json.dumps(body))
        self.lapses -= 1
        if self.lapses >= 0 or luck.random() >= self.skill:
            return "No."
        return number + "." * (luck.random() < 0.8)


@dataclass
class Project:
    root: Path
    url: str
    model: Model
    commits: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.package = write_module(self.root / "envs" / "quiz", "quiz")
        (self.package / CODE).write_text(SOURCE)
        self.write("env/quiz", name="quiz", entry="quiz:Quiz", path="envs/quiz")
        git(self.root, "init", "--quiet", "--initial-branch=main")
        self.commit("Add the quiz")

    def commit(self, subject, *edits):
        self.edit(*edits)
        git(self.root, "add", "envs")
        git(self.root, "commit", "--quiet", "--allow-empty", "--message", subject)
        self.commits.append(git(self.root, "rev-parse", "HEAD"))
        return self.commits[-1]

    def edit(self, *edits):
        for name, old, new in edits:
            text = (self.package / name).read_text()
            assert old in text
            (self.package / name).write_text(text.replace(old, new))

    def write(self, option, **content):
        (file := self.root / "conf" / f"{option}.yaml").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(yaml.safe_dump(content, sort_keys=False))

    @property
    def overrides(self):
        api = {"engine": "api", "engine.base_url": self.url, "model.name": "scripted"}
        return {"hardware": "cpu", "env": "quiz", **api, "eval.tasks": 32, "run.traces": 0}

    def write_sweep(self, **content):
        """Each test has an experiment, and so baselines, of its own."""
        self.write("sweep/mine", **{"flow": "evaluate", "overrides": self.overrides, "experiment": self.name} | content)

    @property
    def name(self):
        return self.root.name

    async def sweep(self, *overrides):
        """The Prefect state, and the result."""
        from flows.sweep import sweep

        folder = home() / "sweeps" / f"{self.name}-{len(list(home().glob('sweeps/*')))}"
        state = await sweep(compose_sweep("mine", [f"run.dir={folder}", *overrides]), return_state=True)
        if not (folder / "report.html").exists():
            await state.aresult()
        self.folder = folder
        return state, stored_result(folder)
