"""LoRA on every linear layer but the output head. In a mixture of experts, only on those of attention."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rollproof.train.shards import whole

SCALING = 2


def add_lora(model: Any, rank: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # a second to import, which full fine-tuning is spared

    # Experts are fused into 3-D weights, and peft would take a linear layer of the same name to mean them too.
    mixture = any(".experts." in name for name, _ in model.named_parameters())
    names = {
        name.rpartition(".")[2]
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and layer is not model.get_output_embeddings()
        and (not mixture or "attn" in name or "attention" in name)
    }
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=SCALING * rank, target_modules=sorted(names)), model)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def adapter_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Under the names of peft's `adapter_model.safetensors`."""
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            yield f"base_model.model.{name.replace('.default.', '.')}", whole(parameter)


def adapter_config(model: Any) -> dict[str, Any]:
    config = model.peft_config["default"]
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(model.name_or_path),
        "r": config.r,
        "lora_alpha": config.lora_alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": config.fan_in_fan_out,
        "inference_mode": True,
        "target_modules": sorted({name.rpartition(".")[2] for name in _adapted(model)}),
    }


def merged_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """The model itself is not merged: merging and unmerging in bf16 would wear down its base weights."""
    adapted = {f"{name}.base_layer.weight": layer for name, layer in _adapted(model).items()}
    for name, value in model.state_dict().items():
        if ".lora_" in name:
            continue
        value = whole(value)
        if layer := adapted.get(name):
            change = SCALING * whole(layer.lora_B["default"].weight) @ whole(layer.lora_A["default"].weight)
            value = (value.float() + (change.T if layer.fan_in_fan_out else change)).to(value.dtype)
        yield name.replace(".base_layer", ""), value


def _adapted(model: Any) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if hasattr(layer, "lora_A")}
