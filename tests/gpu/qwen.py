"""A tiny random Qwen3 with Qwen3-4B-Instruct-2507's chat template. vLLM's CPU build takes no smaller heads."""

from tests.templates import tokenizer_for
from tests.tiny import tiny_model


def save_tiny_qwen(model_folder, folder, template="qwen3_instruct_2507"):
    tokenizer = tokenizer_for(model_folder, template)
    model = tiny_model(vocab_size=len(tokenizer), tie_word_embeddings=False, head_dim=32)
    model.lm_head.weight.data *= 4  # about as sure of its next token as a real model is in prose
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
