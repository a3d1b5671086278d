"""From a prime-rl file to `conf/env/NAME.yaml` and `conf/model/NAME.yaml`."""

import re
import tomllib
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rollproof.config import Settings
from rollproof.config.taskset import BRIDGE_ENTRY, with_package
from rollproof.errors import ConfigError, describe_problems
from rollproof.importing.prime_rl import Imported, translate
from rollproof.paths import SHIPPED, ensure_small


def read(file: Path, source: str | None, package: str | None) -> Imported:
    try:
        ensure_small(file)
        imported = translate(tomllib.loads(file.read_text("utf-8-sig")), source)
        env = imported.settings["env"]
        if package:
            place = with_package({"args": {"taskset": package}})
            env |= {key: place[key] for key in ("path", "requirement") if place[key]}
        stand_in = {"entry": BRIDGE_ENTRY, "path": "."}
        Settings.model_validate(imported.settings | {"env": stand_in, "model": imported.model})
    except ValidationError as error:
        raise ConfigError(f"{file} gives settings that cannot work:\n{describe_problems(error.errors(), [])}") from None
    except (OSError, ValueError, ConfigError) as error:
        raise ConfigError(f"{file} cannot be imported: {error}") from None
    return imported


def default_name(imported: Imported) -> str:
    taskset = imported.settings["env"]["args"]["taskset"].rpartition("/")[2].partition("@")[0]
    return re.sub(r"[^\w-]", "-", f"prime-{taskset}")


def write(imported: Imported, name: str, root: Path) -> list[Path]:
    """Nothing is overwritten."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise ConfigError(f"--name {name} must be letters, digits, - and _, with a letter first.")
    settings = imported.settings | {"env": {"name": name} | imported.settings["env"]}
    defaults = {"defaults": ["/env/verifiers@env", "_self_", {"override /model": name}]}
    texts = {
        Path("conf/env", f"{name}.yaml"): "# @package _global_\n"
        + _yaml(defaults | {section: values for section, values in settings.items() if values}),
        Path("conf/model", f"{name}.yaml"): _yaml(imported.model),
    }
    if taken := [folder / file for file in texts for folder in (root, SHIPPED) if (folder / file).exists()]:
        raise ConfigError(f"{taken[0]} already exists. Choose another --name, or remove it.")
    try:
        for file, text in texts.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"The settings cannot be written: {error}") from None
    return list(texts)


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(_literal(values), sort_keys=False, allow_unicode=True)


def _literal(value: Any) -> Any:
    """Hydra would take `${…}` in a prompt for a reference to a setting."""
    if isinstance(value, dict):
        return {key: _literal(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
