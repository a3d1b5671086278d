"""What goes on which GPU, whether it fits, and what to lower if it does not. Light to import."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.gpu.devices import Gpu, visible_gpus
from rollproof.gpu.estimate import GIB, Parts, engine_parts, trainer_parts, window_bytes
from rollproof.gpu.shape import FAMILIES, Shape, find_shape

SPARE_FOR_CACHE = {True: 0.5, False: 0.9}
"""Of the memory that nothing needs, beside a trainer and alone. The rest covers errors in the estimate."""


@dataclass(frozen=True)
class Role:
    """What one GPU holds."""

    engine: bool
    trainer: bool

    def __str__(self) -> str:
        return " and ".join(f"the {name}" for name, held in vars(self).items() if held)


class Needs:
    """Without a shape the parts are empty, so everything fits."""

    def __init__(self, settings: Settings, shape: Shape | None, dtype: str) -> None:
        self._settings, options = settings, settings.engine
        engines = 0 if options.base_url else options.tensor_parallel * options.replicas
        ranks = settings.train.ranks if settings.flow == "smoke" else 0
        first = ranks if options.own_gpus else 0
        count = max(ranks, first + engines)
        self.roles = [Role(first <= index < first + engines, index < ranks) for index in range(count)]
        self._share = options.gpu_memory_share if options.name == "vllm" else None
        self.engine: Parts = {}
        self.trainer: Parts = {}
        if shape and options.check_memory:
            width = 4 if dtype == "float32" else 2
            self.engine = engine_parts(settings, shape, width) if engines else {}
            self.trainer = trainer_parts(settings, shape, width) if ranks else {}
            self._full_cache = options.concurrency * window_bytes(settings, shape, width)

    def of(self, role: Role, total: int = 0) -> int:
        """The least that a GPU of this size must have free."""
        engine = max(sum(self.engine.values()), int((self._share or 0) * total))
        return role.engine * engine + role.trainer * sum(self.trainer.values())

    def assign(self, gpus: Sequence[Gpu]) -> list[Gpu] | None:
        """A GPU for each role, or None. The roles that need most get those with the most free."""
        left, chosen = sorted(map(self._capped, gpus), key=lambda gpu: -(gpu.free or 0)), {}
        for index, role in sorted(enumerate(self.roles), key=lambda pair: -self.of(pair[1])):
            if not (gpu := next((gpu for gpu in left if self._fits(role, gpu)), None)):
                return None
            chosen[index] = gpu
            left.remove(gpu)
        return [chosen[index] for index in range(len(self.roles))]

    def could_use(self, gpus: Sequence[Gpu]) -> bool:
        """If they were empty."""
        return self.assign([replace(gpu, free=gpu.total) for gpu in gpus]) is not None

    def cache_bytes(self, role: Role, gpu: Gpu) -> int | None:
        """vLLM's KV cache on this GPU. None leaves the size to vLLM."""
        if not (self.engine and gpu.total and gpu.free):
            return None
        least = self.engine["KV cache"]
        if self._share:
            return least + int(self._share * gpu.total) - sum(self.engine.values())
        return min(self._full_cache, least + int(SPARE_FOR_CACHE[role.trainer] * (gpu.free - self.of(role))))

    def ensure_room(self, gpus: Sequence[Gpu]) -> None:
        engine, train = self._settings.engine, self._settings.train
        if len(gpus) < len(self.roles):
            raise ConfigError(
                f"This run needs {len(self.roles)} GPUs, and {len(gpus)} can be seen. Lower train.ranks={train.ranks}, "
                f"engine.replicas={engine.replicas} or engine.tensor_parallel={engine.tensor_parallel}, "
                f"{'set engine.own_gpus=false, ' * engine.own_gpus}or name more in CUDA_VISIBLE_DEVICES."
            )
        if not self.could_use(gpus):
            empty = (self._capped(replace(gpu, free=gpu.total)) for gpu in gpus)
            sizes = sorted((gpu.free or 0 for gpu in empty), reverse=True)[: len(self.roles)]
            raise ConfigError(
                "\n".join(
                    [
                        f"{self._settings.model.name} does not fit in {' + '.join(map(gib, sizes))} of GPU memory.",
                        *self.describe(),
                        f"To fit, {', or '.join(self._ways_to_save(sizes[-1]))}.",
                        "This is an estimate: engine.check_memory=false tries anyway.",
                    ]
                )
            )

    def describe(self) -> Iterator[str]:
        for name, parts in (("engine", self.engine), ("trainer", self.trainer)):
            if parts:
                listed = ", ".join(f"{part} {size / GIB:.1f}" for part, size in parts.items() if size)
                yield f"the {name} needs {gib(sum(parts.values()))} on each of its GPUs: {listed}"
        for role in dict.fromkeys(self.roles):
            size = f": at least {gib(self.of(role))}" if self.of(role) else ""
            yield f"{self.roles.count(role)} x GPU for {role}{size}"

    def _capped(self, gpu: Gpu) -> Gpu:
        if not (stated := self._settings.engine.gpu_memory_gib) or gpu.total is None or gpu.free is None:
            return gpu
        return replace(gpu, free=min(gpu.free, int(stated * GIB)))

    def _fits(self, role: Role, gpu: Gpu) -> bool:
        if gpu.total is None or gpu.free is None:
            return True
        return self.of(role, gpu.total) <= gpu.free and not (role.engine and self._share_is_too_small(gpu.total))

    def _share_is_too_small(self, total: int) -> bool:
        return self._share is not None and self._share * total < sum(self.engine.values())

    def _ways_to_save(self, total: int) -> Iterator[str]:
        engine, train = self._settings.engine, self._settings.train
        window = self._settings.limits.context_tokens
        if self._share and self.engine:
            direction = "raise" if self._share_is_too_small(total) else "lower"
            yield f"{direction} engine.gpu_memory_share (now {self._share}; null chooses it)"
        if self.trainer:
            yield from ["set train.lora_rank=16"] * (not train.lora_rank)
            yield from ["set train.activation_checkpointing=true"] * (not train.activation_checkpointing)
            if train.micro_batch_tokens > window:
                yield f"lower train.micro_batch_tokens (now {train.micro_batch_tokens})"
        if engine.name == "embedded":
            yield f"lower engine.concurrency (now {engine.concurrency})"
        yield from ["set model.dtype=bfloat16"] * (self._settings.model.dtype == "float32")
        yield f"lower limits.context_tokens (now {window})"
        more = ["train.ranks"] * bool(self.trainer)
        more += ["engine.tensor_parallel"] * bool(self.engine and engine.name == "vllm")
        more += ["engine.own_gpus=true"] * (Role(True, True) in self.roles)
        yield from [f"use more GPUs ({', '.join(more)})"] * bool(more)
        yield "choose a smaller model"


def gib(size: int) -> str:
    return f"{size / GIB:.1f} GiB"


def uses_gpus(settings: Settings) -> bool:
    if settings.hardware.device != "cuda":
        return False
    return settings.flow == "smoke" or (settings.flow == "evaluate" and not settings.engine.base_url)


def check_memory(settings: Settings) -> list[str]:
    """The estimate in words. Raises `ConfigError` if it does not fit the stated size, or else this machine's GPUs."""
    if not uses_gpus(settings):
        return []
    needs = Needs(settings, shape := find_shape(settings.model), settings.model.dtype)
    stated = int((settings.engine.gpu_memory_gib or 0) * GIB)
    imagined = [Gpu(str(index), str(index), stated, stated) for index in range(len(needs.roles))]
    if gpus := imagined if stated else visible_gpus():
        needs.ensure_room(gpus)
    if not settings.engine.check_memory:
        outcome = "memory is not estimated, since engine.check_memory=false"
    elif not shape:
        outcome = f"its memory is unknown: that takes the model's config.json on this machine, of {'/'.join(FAMILIES)}"
    elif any(gpu.total for gpu in gpus):
        outcome = f"that fits {f'in {gib(stated)}' if stated else 'this machine'}"
    else:
        outcome = "no GPU's size is known here: engine.gpu_memory_gib=80 checks this against one"
    return [*needs.describe(), outcome]
