"""Hydra overrides to typed settings, with errors that name the key and the nearest valid value."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from flows.launch.inheriting import inherit
from flows.launch.own_conf import OwnConf
from rollproof.config import EnvSettings, Settings
from rollproof.errors import ConfigError, describe_problems, suggest
from rollproof.gpu.devices import visible_gpus
from rollproof.keys import flatten
from rollproof.paths import SHIPPED, ensure_small

GROUPS = ("env", "harness", "model", "engine", "hardware")
_OPEN_MAPPINGS = ("checks.waive.", "checks.extra.", "model.template_args.", "engine.args.", "judge.args.")
TEXT_KEYS = ("env.rev", "model.revision", "run.source")


def defaults(section: type[BaseModel]) -> dict[str, Any]:
    return {
        name: defaults(kind)
        if isinstance(kind := field.annotation, type) and issubclass(kind, BaseModel)
        else field.default
        for name, field in section.model_fields.items()
    }


ConfigStore.instance().store("settings", defaults(Settings))
OmegaConf.register_new_resolver("shipped", lambda path: str(SHIPPED / path))
OmegaConf.clear_resolver("oc.env")  # the resolved config is stored and logged, and variables hold secrets


def detect_hardware() -> str:
    return "gpu" if visible_gpus() else "cpu"


def choices() -> dict[str, list[str]]:
    return {group: options_of(group) for group in GROUPS}


def options_of(group: str) -> list[str]:
    """The shipped ones, and those in the working directory's `conf/`."""
    folders = (SHIPPED / "conf", Path.cwd() / "conf")
    return sorted({file.stem for folder in folders for file in folder.glob(f"{group}/*.yaml")})


def option_hint(group: str, name: Any, valid: list[str]) -> str:
    """For a name that is not among the group's options."""
    misnamed = [file for file in Path("conf", group).glob("*") if file.stem == name]
    return f"Rename {misnamed[0]} to end in .yaml." if misnamed else suggest(name, valid)


def ensure_one_file(file: Path) -> None:
    if not file.exists():
        return
    ensure_small(file)
    if (SHIPPED / file).exists() and file.read_bytes() != (SHIPPED / file).read_bytes():
        raise ConfigError(f"{file} has the name of a shipped option, which would be used instead. Rename it.")


def expand(overrides: Sequence[str], multirun: bool, advice: str = "Add -m to run each") -> list[list[str]]:
    """One list of overrides for each run."""
    parsed = parse(overrides)
    if not multirun:
        if sweep := next((override for override in parsed if override.is_sweep_override()), None):
            raise ConfigError(f"{sweep.input_line} has several values. {advice}, or quote it as one value.")
        return [list(overrides)]
    try:
        return BasicSweeper.split_arguments(parsed, None)[0]
    except HydraException as error:
        raise ConfigError(str(error)) from None


def compose(overrides: Sequence[str], flow: str = "smoke") -> Settings:
    parsed, options = parse(overrides), choices()
    groups = [override for override in parsed if override.key_or_group in GROUPS]
    for group in groups:
        valid = options[group.key_or_group]
        if group.value() not in valid:
            hint = option_hint(group.key_or_group, group.value(), valid)
            raise ConfigError(f"{group.input_line} is not one of {', '.join(valid)}. {hint}")
        ensure_one_file(Path("conf", group.key_or_group, f"{group.value()}.yaml"))
    keys = [
        key
        for key, _ in flatten(_load(flow, [str(group.input_line) for group in groups], resolve=False))
        if key != "flow"
    ]
    for override in parsed:
        key = override.key_or_group
        known = any(f"{other}.".startswith(f"{key}.") or key.startswith(f"{other}.") for other in keys)
        if not (known or _is_open(key) or override.is_add() or override.is_force_add()):
            raise ConfigError(f"{key} is not a setting. {suggest(key, [*keys, *GROUPS])}")
    loaded = _load(flow, list(map(_line, parsed)), resolve=True)
    try:
        return Settings.model_validate(
            inherit(flow, loaded, [override.key_or_group for override in parsed], _env_named) | {"flow": flow}
        )
    except ValidationError as error:
        raise ConfigError(describe_problems(error.errors(), [key for key, _ in flatten(defaults(Settings))])) from None


def _env_named(name: str) -> EnvSettings | None:
    try:
        return compose([f"env={name}"], "audit").env
    except ConfigError:  # there is no such option, or it is whole only with overrides
        return None


def _is_open(key: str) -> bool:
    return key.startswith(_OPEN_MAPPINGS)


def _line(override: Override) -> str:
    """Keys that the user names need no `+`."""
    line = str(override.input_line)
    return f"++{line}" if _is_open(line) else line


def parse(overrides: Sequence[str]) -> list[Override]:
    parsed = []
    for text in overrides:
        text = re.sub("^from=", "run.source=", text)
        key, equals, value = text.partition("=")
        if key in TEXT_KEYS and value != "null" and re.fullmatch(r"[\w.,/~^@-]+", value):
            text = f"{key}=" + ",".join(f"'{part}'" for part in value.split(","))  # 0123456 is a commit, not a number
        try:
            parsed += OverridesParser.create().parse_overrides([text])
        except HydraException:
            # Hydra's grammar has no bare accents or brackets, which paths do have.
            if not equals or value[:1] in "[{'\"" or "'" in value:
                raise ConfigError(f"Cannot read {text!r}. Write key=value, and see --help.") from None
            parsed += parse([f"{key}='{value}'"])
    return parsed


def _load(flow: str, overrides: Sequence[str], resolve: bool) -> dict[Any, Any]:
    own = Path.cwd() / "conf"
    quoted = QuotedString(f"{OwnConf.scheme()}://{own}", Quote.single).with_quotes()
    search = [f"hydra.searchpath=[{quoted}]"] if own.is_dir() and own != SHIPPED / "conf" else []
    try:
        with hydra.initialize_config_dir(str(SHIPPED / "conf"), version_base="1.3"):
            config = hydra.compose(flow, [*search, f"hardware={detect_hardware()}", *overrides])
        loaded = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise ConfigError(f"{error}\n{error.__cause__ or ''}".strip()) from None
    assert isinstance(loaded, dict)
    return loaded
