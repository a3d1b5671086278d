"""A model's sizes, from its config alone. This needs neither the network nor torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollproof.config import ModelSettings
from rollproof.paths import expand

FAMILIES = ("llama", "mistral", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe")
"""Those whose count is tested against the real model. A guess at another could refuse a run that fits."""


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    feed_forward: int
    """In a mixture, of one expert."""
    vocabulary: int
    tied: bool
    norms_heads: bool = False
    """Queries and keys pass through a norm."""
    experts: int = 0
    active_experts: int = 1

    @property
    def queries(self) -> int:
        return self.heads * self.head_dim

    @property
    def keys(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def layer_parameters(self) -> int:
        """Biases and the norms of queries and keys are left out."""
        attention = 2 * (self.queries + self.keys)
        return self.hidden * (attention + 3 * self.feed_forward * (self.experts or 1) + self.experts + 2)

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.hidden * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        return self.layers * self.layer_parameters + self.embedding_parameters + self.hidden

    def lora_parameters(self, rank: int, on_experts: bool = False) -> int:
        feed_forwards = self.experts * on_experts if self.experts else 1
        attention = 4 * self.hidden + 2 * (self.queries + self.keys)
        return self.layers * rank * (attention + feed_forwards * 3 * (self.hidden + self.feed_forward))


# By name rather than in conf/model, where a shape would outlive an override of `model.name`.
SHIPPED_SHAPES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(30, 576, 9, 3, 64, 1536, 49152, tied=True),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Shape(32, 960, 15, 5, 64, 2560, 49152, tied=True),
    "Qwen/Qwen3-0.6B": Shape(28, 1024, 16, 8, 128, 3072, 151936, tied=True, norms_heads=True),
    "Qwen/Qwen3-4B-Instruct-2507": Shape(36, 2560, 32, 8, 128, 9728, 151936, tied=True, norms_heads=True),
}


def find_shape(model: ModelSettings) -> Shape | None:
    """From the model's folder, the hub's cache, or the shipped models."""
    from huggingface_hub import try_to_load_from_cache

    if (folder := expand(model.name)).is_dir():
        return read_shape(folder)
    try:
        cached = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
    except ValueError:  # not a hub id, which the download will say
        return None
    return read_shape(Path(cached).parent) if isinstance(cached, str) else SHIPPED_SHAPES.get(model.name)


def read_shape(folder: Path) -> Shape | None:
    try:
        return _shape_of(json.loads((folder / "config.json").read_bytes()))
    except OSError, ValueError, LookupError, TypeError, ZeroDivisionError:  # transformers will name the fault
        return None


def _shape_of(config: dict[str, Any]) -> Shape | None:
    if config["model_type"] not in FAMILIES or config.get("quantization_config"):
        return None
    if config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1:
        return None
    hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
    experts = int(config.get("num_experts") or config.get("num_local_experts") or 0)
    return Shape(
        layers=int(config["num_hidden_layers"]),
        hidden=hidden,
        heads=heads,
        kv_heads=int(config.get("num_key_value_heads") or heads),
        head_dim=int(config.get("head_dim") or hidden // heads),
        feed_forward=int((experts and config.get("moe_intermediate_size")) or config["intermediate_size"]),
        vocabulary=int(config["vocab_size"]),
        tied=bool(config.get("tie_word_embeddings")),
        norms_heads=config["model_type"].startswith("qwen3"),
        experts=experts,
        active_experts=int(config["num_experts_per_tok"]) if experts else 1,
    )
