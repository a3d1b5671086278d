"""The bytes that the trainer and the engine need on one GPU, part by part."""

from rollproof.config import Settings
from rollproof.gpu.shape import Shape

GIB = 2**30
TRAINER_ALLOWANCE = GIB + GIB // 2
"""CUDA's context, a chunk of logits with its gradient, and the allocator's slack."""
ENGINE_ALLOWANCES = {"vllm": 3 * GIB, "embedded": GIB}
"""A forward pass and its logits. For vLLM, also a context of its own, CUDA graphs and NCCL."""

Parts = dict[str, int]


def trainer_parts(settings: Settings, shape: Shape, width: int) -> Parts:
    """For each rank. `width` is the bytes of a value in the model's dtype."""
    train = settings.train
    ranks = train.ranks * train.nodes
    if train.lora_rank:
        weights, trained = shape.parameters * width, shape.lora_parameters(train.lora_rank)
        masters = 4 * trained
    else:
        trained = shape.parameters - (0 if train.embeddings else shape.embedding_parameters)
        apart = width != 4 and not train.sharded  # otherwise the masters are the only copy
        weights, masters = (shape.parameters - (0 if apart else trained)) * width, 4 * trained
    gathered = (shape.embedding_parameters + 2 * shape.layer_parameters) * width if train.sharded else 0
    parts = {
        "weights": weights // ranks + gathered,
        "master weights": masters // ranks,
        "gradients": 4 * trained // ranks * settings.changes_weights,
        "optimiser": 8 * trained // ranks * settings.changes_weights,
        "activations": activation_bytes(settings, shape, width),
    }
    if settings.changes_weights and not train.sharded:
        # The sync probe's copy, or LoRA merged for an engine. Neither is there during an update. Nor are gradients.
        parts["a passing copy"] = max(0, shape.parameters * width - parts["activations"] - parts["gradients"])
    return parts | {"allowance": TRAINER_ALLOWANCE}


def activation_bytes(settings: Settings, shape: Shape, width: int) -> int:
    """Of the longest row. A sequence is never cut, so that may be a whole window."""
    train = settings.train
    tokens = max(train.micro_batch_tokens, settings.limits.context_tokens)
    norms = 8 * (2 * shape.hidden + shape.norms_heads * (shape.queries + shape.keys))  # two fp32 tensors each
    inputs = 5 * shape.hidden + 3 * shape.queries + 2 * shape.keys
    routed = 2 * shape.hidden * shape.active_experts if shape.experts else 0
    layer = norms + width * (inputs + 4 * shape.feed_forward * shape.active_experts + routed)
    if not settings.changes_weights:
        kept = layer
    elif train.activation_checkpointing:  # each layer's input in fp32, and one layer with its gradients
        kept = 4 * shape.hidden * shape.layers + 2 * layer
    else:
        kept = layer * (shape.layers + 1)
    return tokens * kept + (tokens**2 * (width + 2) if train.attention == "dense" else 0)


def engine_parts(settings: Settings, shape: Shape, width: int) -> Parts:
    """With the smallest KV cache that works: one window for vLLM, and one for each slot of the embedded engine."""
    engine = settings.engine
    adapter = shape.lora_parameters(engine.adapter_rank(settings.train) or 0, on_experts=True)
    windows = 1 if engine.name == "vllm" else engine.concurrency
    return {
        "weights": (shape.parameters // engine.tensor_parallel + adapter) * width,
        "KV cache": windows * window_bytes(settings, shape, width),
        "allowance": ENGINE_ALLOWANCES[engine.name],
    }


def window_bytes(settings: Settings, shape: Shape, width: int) -> int:
    """The keys and values of one whole window, and of the 256 tokens by which either engine may round it up."""
    heads = max(1, shape.kv_heads // settings.engine.tensor_parallel)
    return (settings.limits.context_tokens + 256) * 2 * shape.layers * heads * shape.head_dim * width
