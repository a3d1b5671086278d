"""LoRA on every linear layer. Engines are sent merged weights, so they need not know of it."""

from typing import Any

import torch
from torch import Tensor


def add_lora(model: Any, rank: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # a second to import, which full fine-tuning is spared

    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), model)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


@torch.no_grad()
def merged_weights(model: Any) -> dict[str, Tensor]:
    """The model itself is not merged: merging and unmerging in bf16 would wear down its base weights."""
    weights = {
        name.replace(".base_layer", ""): value for name, value in model.state_dict().items() if ".lora_" not in name
    }
    for name, layer in model.named_modules():
        if hasattr(layer, "lora_A"):
            base = layer.base_layer.weight
            weights[f"{name}.weight"] = (base.float() + layer.get_delta_weight("default")).to(base.dtype)
    return weights
