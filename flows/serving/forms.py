"""The fields of each form in Prefect's UI, and the settings that a filled form stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

from flows.launch.compose import GROUPS, compose, expand, options_of
from flows.launch.sweeps import compose_sweep
from flows.serving.guard import overrides_of
from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.sweep.settings import SweepSettings

FIELDS = {
    "sweep": ("sweep", "Sweep", "A file in conf/sweep/."),
    "env": ("env", "Environment", "Shipped, or from the server's conf/env/."),
    "harness": ("harness", "Harness", "Empty takes the plain tool loop."),
    "model": ("model", "Model", "Empty takes the one that suits the server's hardware."),
    "engine": ("engine", "Engine", "Empty takes the one that suits the server's hardware."),
    "train_steps": ("train.steps", "Training steps", "train.steps. 0 samples and checks a batch, with no update."),
    "group_size": ("train.group_size", "Episodes for each task", "train.group_size"),
    "eval_tasks": ("eval.tasks", "Eval tasks", "eval.tasks"),
    "eval_attempts": ("eval.attempts", "Attempts at each task", "eval.attempts"),
    "seed": ("run.seed", "Seed", "run.seed"),
}
"""A flow's parameter: its key on the command line, its label and its help."""


def schema_of(name: str) -> dict[str, Any]:
    """One parameter's JSON schema, from which the UI draws its field."""
    if name == "overrides":
        hint = "key=value, as on the command line, such as train.lr=1e-5 limits.turns=4. Code, paths and addresses "
        return {"title": "Further overrides", "description": hint + "cannot be set here.", "type": "string"}
    key, title, description = FIELDS[name]
    kind = {"type": "string", "enum": options_of(key)} if key in (*GROUPS, "sweep") else {"type": "integer"}
    return {"title": title, "description": description, **kind}


def settings_of(flow: str, form: Mapping[str, object], also: Sequence[str] = ()) -> Settings | SweepSettings:
    fields = {FIELDS[name][0]: value for name, value in form.items() if name not in ("sweep", "overrides")}
    overrides = overrides_of(fields, form.get("overrides"), also)
    if flow != "sweep":
        return compose(expand(overrides, multirun=False, advice="Start a run for each")[0], flow)
    if not isinstance(name := form.get("sweep"), str):
        raise ConfigError("Choose a sweep.")
    return compose_sweep(name, overrides)
