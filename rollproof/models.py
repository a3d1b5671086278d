"""Loading a transformers model, for the trainer and the embedded engine alike."""

import asyncio
import ctypes
import platform
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig

# One thread for all torch work. A further one would bring its own OpenMP pool, and with more threads than cores OpenMP
# sleeps between operations, which halves the speed of decoding.
_TORCH_THREAD = ThreadPoolExecutor(1, "torch")


async def on_torch_thread[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.wrap_future(_TORCH_THREAD.submit(function, *arguments))


@dataclass(frozen=True)
class Checkpoint:
    """A model on disk, and how this run computes with it."""

    folder: Path
    dtype: str
    """`bfloat16` or `float32`."""
    device: str
    revision: str | None = None
    """The hub commit. None for a local folder."""

    def load(self) -> Any:
        if self.device == "cpu":
            keep_freed_memory()
        model: Any = AutoModelForCausalLM.from_pretrained(
            self.folder, dtype=getattr(torch, self.dtype), trust_remote_code=False
        )
        return model.to(self.device)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and the next then takes longer to fault in than to compute."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in ((trim_threshold, 2**31 - 1), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


def keep_residuals_in_fp32(model: Any, device: str | None = None) -> None:
    """Products stay in bf16, but the running sum between layers does not round. That lowers the noise in logprobs."""
    if model.dtype != torch.float32:
        model.get_input_embeddings().register_forward_hook(lambda _module, _ids, embedded: embedded.float())
        for module in (model.get_decoder(), model.get_output_embeddings()):
            module.forward = torch.autocast(device or model.device.type, model.dtype)(module.forward)


def sample_of(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    """About one value in a hundred, from the same places each time. The stride is prime, to fall on every column."""
    return torch.cat([tensor.detach().flatten()[::101].float() for tensor in tensors])


def attention_span(config: PreTrainedConfig) -> int:
    """The longest sequence in which every layer attends to every earlier token. 0 if a layer is not attention."""
    kinds = set(getattr(config, "layer_types", None) or ())
    recurrent = any(hasattr(config, key) for key in ("state_size", "mamba_d_state", "block_types", "rescale_every"))
    if recurrent or kinds - {"full_attention", "sliding_attention"}:
        return 0
    window = getattr(config, "sliding_window", None)
    return int(window) if window and kinds != {"full_attention"} else sys.maxsize
