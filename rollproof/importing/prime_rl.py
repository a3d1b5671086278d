"""Which of our settings each of prime-rl's is. Where it is silent, prime-rl's default is written out."""

from dataclasses import dataclass
from typing import Any

from rollproof.errors import ConfigError
from rollproof.importing import sources
from rollproof.importing.table import Table

_MODEL, _WINDOW, _LR, _LORA_RANK, _BATCH = "Qwen/Qwen3-0.6B", 2048, 1e-6, 16, 128
_CAPS = ("max_completion_tokens", "max_tokens")
_GROUP = ("group_size", "rollouts_per_example")
_RANK = ("orchestrator.model.lora.rank", "trainer.model.lora.rank")
_SAMPLING = ("orchestrator.train.sampling", "orchestrator.sampling")
_UNLIMITED = {"turns": 100, "tool_calls": 1000, "seconds": 3600}
"""prime-rl has no such budgets, and a smoke must end."""


@dataclass(frozen=True)
class Imported:
    model: dict[str, Any]
    settings: dict[str, dict[str, Any]]
    unmapped: list[str]
    notes: list[str]


def translate(config: dict[str, Any], source_name: str | None) -> Imported:
    table, notes = Table(config), list[str]()
    trained = table.tables("orchestrator.train.source", "orchestrator.train.env", "orchestrator.env")
    source = sources.choose(trained, source_name)
    if len(trained) > 1:
        notes.append(f"It trains on {len(trained)} environments, and a smoke on one. --source NAME takes another.")
    args = sources.env_args(source, notes)

    def sampling(kind: type[Any], *names: str) -> Any:
        shared = [f"{section}.{name}" for section in _SAMPLING for name in names]
        own = source.take(kind, *(f"sampling.{name}" for name in names))
        return table.take(kind, *shared) if own is None else own

    window = _first(table.take(int, "orchestrator.seq_len", "seq_len", "trainer.model.seq_len"), _WINDOW)
    model = table.take(str, "model.name", "orchestrator.model.name", "trainer.model.name", "inference.model.name")
    settings: dict[str, dict[str, Any]] = {
        "env": {"args": args},
        "sampling": {
            "max_tokens": min(_first(sampling(int, *_CAPS), window), window - 1),
            "temperature": _first(sampling(float, "temperature"), 1.0),
        },
        "limits": {"context_tokens": window, **_UNLIMITED},
        "train": _train(table, source, notes),
        "eval": _eval(table, args, notes),
    }
    template_args = sampling(dict, "extra_body.chat_template_kwargs") or {}
    if (thinking := table.take(bool, "orchestrator.renderer.enable_thinking")) is not None:
        template_args["enable_thinking"] = thinking
    return Imported({"name": model or _MODEL, "template_args": template_args}, settings, list(table.left()), notes)


def _train(table: Table, source: Table, notes: list[str]) -> dict[str, Any]:
    lora = table.peek("trainer.model.lora") is not None
    train: dict[str, Any] = {
        "lr": _first(table.take(float, "trainer.optim.lr"), _LR),
        "max_grad_norm": _first(table.take(float, "trainer.optim.max_norm"), 1.0),
        "lora_rank": _first(table.take(int, *_RANK), _LORA_RANK) if lora else None,
    }
    group = source.take(int, *_GROUP) or table.take(int, *(f"orchestrator.{name}" for name in _GROUP)) or 1
    if group < 2:
        notes.append("Its groups have one episode, which gives no advantage here, so its batch is not taken over.")
        return train
    if table.peek("orchestrator.token_batch_size"):
        return train | {"group_size": group}
    batch = _first(table.take(int, "orchestrator.batch_size"), _BATCH)
    if batch % group:
        raise ConfigError(f"orchestrator.batch_size={batch} is not a multiple of its group size, {group}.")
    return train | {"group_size": group, "tasks_per_step": batch // group}


def _eval(table: Table, args: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    if not (evals := table.tables("orchestrator.eval.source", "orchestrator.eval.env")):
        return {}
    source = next((each for each in evals if args["taskset"] == sources.id_of(each)), evals[0])
    name, options = sources.taskset_of(source)
    if (name, options) != (args["taskset"], args["options"]):
        args |= {"eval_taskset": name, "eval_options": options}
    if name != args["taskset"]:
        notes.append(f"Eval is on {name}. Add its package to env.depends_on or env.also_install.")
    agent = source.peek("env.agent")
    for key in ("harness", "runtime"):  # eval is played as training is, so only a difference is left unmapped
        if isinstance(agent, dict) and key in agent and agent[key] == args.get(key):
            del agent[key]

    def setting(kind: type[Any], *names: str) -> Any:
        own = source.take(kind, *names)
        return table.take(kind, *(f"orchestrator.eval.{name}" for name in names)) if own is None else own

    tasks = setting(int, "num_examples")
    found = {"tasks": 100_000 if tasks == -1 else tasks, "attempts": setting(int, *_GROUP)}
    found["temperature"] = setting(float, "sampling.temperature")
    return {key: value for key, value in found.items() if value is not None}


def _first(value: Any, default: Any) -> Any:
    return default if value is None else value
