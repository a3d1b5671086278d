name: Qwen/Qwen3-0.6B
template_args:
  enable_thinking: false  # reasoning would not fit the default sampling.max_tokens
