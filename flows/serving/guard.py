"""What a form may set. The command line acts for its own user, but a form acts with the server's files and secrets."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from flows.launch.compose import GROUPS
from rollproof.errors import ConfigError

MOST_CHARS = 4000

# Each key is named, so that a new setting is refused until someone has decided that it is safe.
_SECTIONS = {
    "run": "seed experiment traces",
    "harness": "observation_chars repl depth compact_at code_seconds code_memory_mb",
    "model": "dtype",
    "engine": "concurrency native_tools retries gpu_memory_share start_seconds request_seconds",
    "env": "load_seconds call_seconds",
    "sampling": "max_tokens temperature",
    "limits": "turns tool_calls context_tokens seconds",
    "warmup": "steps tasks_per_step lr",
    "train": "steps lr tasks_per_step group_size clip max_grad_norm micro_batch_tokens lora_rank embeddings "
    "activation_checkpointing attention truncation_penalty penalised_causes",
    "eval": "tasks attempts temperature",
    "checks": "logprob_gap packing_gap surprise moved_share error_share truncation_share truncation_causes waive.*",
    "audit": "tasks draw harnesses echo_share",
    "sweep": "seeds trend_tasks bisect deadline_hours",
}
ALLOWED = (*GROUPS, *(f"{section}.{key}" for section, keys in _SECTIONS.items() for key in keys.split()))
# By environment, since the same name may be a file in another one.
ENV_ARGS = {
    "alphabet-sort": "min_turns max_turns min_names max_names",
    "reverse-text": "unit min_words max_words",
    "terminal-bench": "names exclude categories difficulties command_seconds",
    "wikispeedia": "graph min_distance max_distance page",
}

# No `$`, braces, quotes, backslashes or brackets of a call: nothing that Hydra or OmegaConf would evaluate.
_OVERRIDE = re.compile(r"(?:\+(?=\w+\.))?(?P<key>\w[\w.-]*)=(?P<value>.*)", re.DOTALL)
_PLAIN = re.compile(r"[\w .,/*?+\[\]-]*")


def overrides_of(fields: dict[str, object], further: object, also: Sequence[str] = ()) -> list[str]:
    """The command line's words for a form's `fields` and its text of `further` overrides. `also` adds allowed keys."""
    overrides = [f"{key}={value}" for key, value in fields.items() if value not in (None, "")] + _words(further)
    given: dict[str, str] = {}
    for text in overrides:
        if not (match := _OVERRIDE.fullmatch(text)):
            raise ConfigError(
                f"Cannot read {text[:100]!r}. Write key=value, and put quotes around a value with spaces."
            )
        if match["key"] in given:
            raise ConfigError(f"{match['key']} is set twice. Set it in its own field or in the overrides.")
        given[match["key"]] = match["value"]
    allowed = [*ALLOWED, *(f"env.args.{key}" for key in ENV_ARGS.get(given.get("env", ""), "").split()), *also]
    for key, value in given.items():
        if not any(fnmatchcase(key, pattern) for pattern in allowed):
            section = key.rpartition(".")[0]
            beside = ", ".join(other for other in allowed if section and other.rpartition(".")[0] == section)
            raise ConfigError(
                f"{key} cannot be set from the form. "
                + (f"These can: {beside}. " if beside else "")
                + f"Whoever runs the server can offer it as an option in conf/, or with --allow {key}."
            )
        if not _PLAIN.fullmatch(value):
            raise ConfigError(f"In a form, the value of {key} may hold only letters, digits, spaces and _.,/*?+-[]")
    return overrides


def _words(text: object) -> list[str]:
    if not isinstance(text, str | None):
        raise ConfigError("The overrides must be text, as in train.lr=1e-5 limits.turns=4.")
    if len(text or "") > MOST_CHARS:
        raise ConfigError(f"The overrides are longer than {MOST_CHARS} characters.")
    try:
        return shlex.split((text or "").replace("\ufeff", "").replace("\xa0", " "))
    except ValueError as error:
        raise ConfigError(f"Cannot read the overrides: {error}.") from None
