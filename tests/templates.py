"""Real chat templates, from the trl package, on SmolLM2's tokenizer."""

import functools
import importlib.metadata

from transformers import AutoTokenizer

from rollproof.rollout.renderer import Renderer

CONTROL = [
    "<|begin_of_text|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
    "<start_of_turn>",
    "<end_of_turn>",
]
MARKUP = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


def template_text(name):
    return importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()


@functools.cache
def tokenizer_for(folder, template):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if template:
        tokenizer.chat_template = template_text(template)
        tokenizer.add_tokens(CONTROL, special_tokens=True)
        tokenizer.add_tokens(MARKUP)
        if not template.startswith("qwen"):
            tokenizer.bos_token = "<|begin_of_text|>"
            tokenizer.add_bos_token = True
    return tokenizer


@functools.cache
def renderer_for(folder, template):
    return Renderer(tokenizer_for(folder, template), [], {})
