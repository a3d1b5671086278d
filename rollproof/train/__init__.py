"""Training needs only torch, transformers, peft and the episode record."""
