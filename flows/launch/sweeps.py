"""From a sweep's name and overrides to its settings and its cells."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from flows.launch.compose import (
    GROUPS,
    TEXT_KEYS,
    compose,
    defaults,
    ensure_one_file,
    expand,
    option_hint,
    options_of,
    parse,
)
from rollproof.errors import ConfigError, describe_problems, suggest
from rollproof.keys import flatten
from rollproof.paths import SHIPPED
from rollproof.sweep.cell import Cell
from rollproof.sweep.settings import SweepSettings

_SWEEPS_OWN = {"dry_run": "dry_run", "run.dir": "dir", "run.resume": "resume", "run.experiment": "experiment"}
_NOT_IN_FILES = {"name", "command", "dir", "resume", "dry_run"}
_UNLESS_SET = {"train.checkpoints_kept": 0}  # or each cell would leave a copy of the model, every night
_KEYS = [key for key, _ in flatten(defaults(SweepSettings)) if key not in _NOT_IN_FILES]


def sweep_names() -> list[str]:
    """The shipped sweeps, and those in the working directory's `conf/sweep/`."""
    return options_of("sweep")


def compose_sweep(name: str, overrides: Sequence[str] = ()) -> SweepSettings:
    """`sweep.KEY=VALUE` changes the file's own keys, and any other override goes to each cell. Checks every cell."""
    settings = read_sweep(name, overrides)
    cells_of(settings)
    return settings


def read_sweep(name: str, overrides: Sequence[str] = ()) -> SweepSettings:
    """As `compose_sweep`, but quick, since it does not look at the cells."""
    file = _file_of(name)
    given: dict[str, Any] = _read(file) | {"name": name, "command": {}}
    expand(overrides, multirun=False, advice="List them under `matrix` instead")
    for override in parse(overrides):
        key, value = override.key_or_group, override.value()
        if key in _SWEEPS_OWN:
            given[_SWEEPS_OWN[key]] = value
        elif key.startswith("sweep."):
            _set(given, key.removeprefix("sweep."), value)
        elif key.partition(".")[0] in {known.partition(".")[0] for known in _KEYS}:
            raise ConfigError(f"{key} is not a cell's setting. Did you mean sweep.{key}?")
        else:
            given["command"][str(override.input_line).partition("=")[0]] = value
    try:
        return SweepSettings.model_validate(given)
    except ValidationError as error:
        raise ConfigError(f"{file}:\n{describe_problems(error.errors(), _KEYS)}") from None


def cells_of(sweep: SweepSettings) -> list[Cell]:
    cells = []
    for place, overrides in sweep.combinations():
        try:
            values = _UNLESS_SET | overrides | {"run.experiment": sweep.experiment}
            settings = compose([_line(key, value) for key, value in values.items()], sweep.flow)
            if settings.engine.base_url and settings.changes_weights:
                raise ConfigError("Cells are compared on fixed weights, so none may train on engine.base_url's server.")
            named = place if sweep.matrix else {"env": settings.env.name} | place
            cells.append(Cell(sweep=sweep.name, place=named, settings=settings))
        except ConfigError as error:
            where = " ".join(f"{key}={value}" for key, value in place.items())
            raise ConfigError(f"sweep={sweep.name}, in the cell {where}:\n{error}") from None
    if not cells:
        raise ConfigError(f"sweep={sweep.name} has no cell left after its exclusions.")
    return cells


def _file_of(name: str) -> Path:
    if name not in (names := sweep_names()):
        raise ConfigError(f"sweep={name} is not one of {', '.join(names)}. {option_hint('sweep', name, names)}")
    ensure_one_file(file := Path("conf", "sweep", f"{name}.yaml"))
    return file if file.exists() else SHIPPED / file


def _read(file: Path) -> dict[str, Any]:
    try:
        loaded = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise ConfigError(f"{file} cannot be read: {error}") from None
    if not isinstance(loaded, dict) or not loaded:
        raise ConfigError(f"{file} must hold keys and values, such as `matrix`.")
    for key in _NOT_IN_FILES.intersection(loaded):
        raise ConfigError(f"{file} cannot set {key}, which comes from the command line.")
    return {str(key): value for key, value in loaded.items() if value is not None}  # a heading with nothing under it


def _set(given: dict[str, Any], key: str, value: Any) -> None:
    """The last part may hold dots, as in `sweep.matrix.env.rev`."""
    *sections, last = key.split(".", 2 if key.startswith("environments.") else 1)
    if (sections or [last])[0] in _NOT_IN_FILES:
        raise ConfigError(f"sweep.{key} is not a setting. {suggest(key, _KEYS)}")
    for section in sections:
        if not isinstance(given := given.setdefault(section, {}), dict):
            raise ConfigError(f"sweep.{key} is not a setting, since {section} has no keys.")
    given[last] = value


def _line(key: str, value: Any) -> str:
    if key in TEXT_KEYS and not isinstance(value, str | None):
        raise ConfigError(f"{key} was read as the number {value}. Put it in quotes.")
    if key.startswith("~"):
        return key
    return f"{key}={value if key in GROUPS else _written(value)}"


def _written(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return QuotedString(value, Quote.single).with_quotes() if isinstance(value, str) else json.dumps(value)
