"""Hydra overrides to typed settings, with errors that name the key and the nearest valid value."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from rollproof.config import Settings
from rollproof.errors import ConfigError, describe_problems, suggest
from rollproof.keys import flatten
from rollproof.paths import SHIPPED

GROUPS = ("env", "harness", "model", "engine", "hardware")
_OPEN_MAPPINGS = ("checks.waive.", "checks.extra.", "model.template_args.")


def _defaults(section: type[BaseModel]) -> dict[str, Any]:
    return {
        name: _defaults(kind)
        if isinstance(kind := field.annotation, type) and issubclass(kind, BaseModel)
        else field.default
        for name, field in section.model_fields.items()
    }


ConfigStore.instance().store("settings", _defaults(Settings))
OmegaConf.register_new_resolver("shipped", lambda path: str(SHIPPED / path))
OmegaConf.clear_resolver("oc.env")  # the resolved config is stored and logged, and variables hold secrets


def detect_hardware() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return "cpu"
    return "gpu" if subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU") else "cpu"


def choices() -> dict[str, list[str]]:
    """Each group's options: the shipped ones, and those in the working directory's `conf/`."""
    folders = (SHIPPED / "conf", Path.cwd() / "conf")
    return {
        group: sorted({file.stem for folder in folders for file in folder.glob(f"{group}/*.yaml")}) for group in GROUPS
    }


def expand(overrides: Sequence[str], multirun: bool) -> list[list[str]]:
    """One list of overrides for each run."""
    parsed = _parse(overrides)
    if not multirun:
        if sweep := next((override for override in parsed if override.is_sweep_override()), None):
            raise ConfigError(f"{sweep.input_line} has several values. Add -m to run each, or quote it as one value.")
        return [list(overrides)]
    try:
        return BasicSweeper.split_arguments(parsed, None)[0]
    except HydraException as error:
        raise ConfigError(str(error)) from None


def compose(overrides: Sequence[str]) -> Settings:
    parsed, options = _parse(overrides), choices()
    groups = [override for override in parsed if override.key_or_group in GROUPS]
    for group in groups:
        valid = options[group.key_or_group]
        if group.value() not in valid:
            hint = suggest(group.value(), valid)
            raise ConfigError(f"{group.input_line} is not one of {', '.join(valid)}. {hint}")
    keys = [key for key, _ in flatten(_load([str(group.input_line) for group in groups], resolve=False))]
    for override in parsed:
        key = override.key_or_group
        known = any(f"{other}.".startswith(f"{key}.") or key.startswith(f"{other}.") for other in keys)
        if not (known or _is_open(key) or override.is_add() or override.is_force_add()):
            raise ConfigError(f"{key} is not a setting. {suggest(key, [*keys, *GROUPS])}")
    try:
        return Settings.model_validate(_load(list(map(_line, parsed)), resolve=True))
    except ValidationError as error:
        raise ConfigError(describe_problems(error.errors(), [key for key, _ in flatten(_defaults(Settings))])) from None


def _is_open(key: str) -> bool:
    return key.startswith(_OPEN_MAPPINGS)


def _line(override: Override) -> str:
    """Keys that the user names need no `+`."""
    line = str(override.input_line)
    return f"++{line}" if _is_open(line) else line


def _parse(overrides: Sequence[str]) -> list[Override]:
    parsed = []
    for text in overrides:
        try:
            parsed += OverridesParser.create().parse_overrides([text])
        except HydraException:
            key, equals, value = text.partition("=")
            # Hydra's grammar has no bare accents or brackets, which paths do have.
            if not equals or value[:1] in "[{'\"" or "'" in value:
                raise ConfigError(f"Cannot read {text!r}. Write key=value, and see --help.") from None
            parsed += _parse([f"{key}='{value}'"])
    return parsed


def _load(overrides: Sequence[str], resolve: bool) -> dict[Any, Any]:
    own = Path.cwd() / "conf"
    search = [f"hydra.searchpath=['file://{own}']"] if own.is_dir() and own != SHIPPED / "conf" else []
    try:
        with hydra.initialize_config_dir(str(SHIPPED / "conf"), version_base="1.3"):
            config = hydra.compose("smoke", [*search, f"hardware={detect_hardware()}", *overrides])
        loaded = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise ConfigError(f"{error}\n{error.__cause__ or ''}".strip()) from None
    assert isinstance(loaded, dict)
    return loaded
