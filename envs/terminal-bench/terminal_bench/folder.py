"""One task's folder, read and checked."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from envkit import Task
from terminal_bench.config import TaskConfig
from terminal_bench.files import digest_of, has_canary, paths_in

_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_CANARY_LINES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)?[ \t]*\n)*", re.IGNORECASE)


class UnusableError(Exception):
    """The task cannot be run as it is meant. The message is the reason that the run lists."""


@dataclass(frozen=True)
class TaskFolder:
    path: Path
    config: TaskConfig
    instruction: str
    sha256: str
    canary: bool

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def task(self) -> Task:
        return Task({"name": self.name, "sha256": self.sha256})

    @property
    def dockerfile(self) -> Path:
        return self.path / "environment" / "Dockerfile"

    @classmethod
    def read(cls, path: Path, config: TaskConfig) -> Self:
        needs = config.unsupported()
        needs += ["Docker Compose"] if any((path / "environment" / name).exists() for name in _COMPOSE_FILES) else []
        if needs:
            raise UnusableError(f"not supported: {', '.join(needs)}")
        if not (config.environment.docker_image or (path / "environment/Dockerfile").is_file()):
            raise UnusableError("it has neither environment/Dockerfile nor a docker_image")
        if not (path / "tests/test.sh").is_file():
            raise UnusableError("tests/test.sh is missing")
        root = path.resolve()
        for link in (path / "instruction.md", *paths_in(path / "tests"), *paths_in(path / "solution")):
            if link.is_symlink() and not (link.is_file() and link.resolve().is_relative_to(root)):
                raise UnusableError(f"{link.relative_to(path)} is a link, and not to a file of the task")
        if not (instruction := _CANARY_LINES.sub("", _text(path / "instruction.md") + "\n").strip()):
            raise UnusableError("instruction.md is empty")
        paths = [each for each in paths_in(root) if each.relative_to(root).parts[0] != ".git"]
        return cls(path, config, instruction, digest_of(paths, root), any(map(has_canary, paths)))


def read_config(path: Path) -> TaskConfig:
    if (path / "task.yaml").exists() and not (path / "task.toml").exists():
        raise UnusableError("not supported: the task.yaml of Terminal-Bench 1")
    try:
        return TaskConfig.model_validate(tomllib.loads(_text(path / "task.toml")))
    except tomllib.TOMLDecodeError as error:
        raise UnusableError(f"task.toml: {error}") from None
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise UnusableError(f"task.toml: {'; '.join(problems)}") from None


def _text(file: Path) -> str:
    try:
        if file.stat().st_size > 2**20:
            raise UnusableError(f"{file.name} is over the limit of 1 MiB")
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise UnusableError(f"{file.name} is missing") from None
    except UnicodeDecodeError:
        raise UnusableError(f"{file.name} is not UTF-8. Save it as that") from None
