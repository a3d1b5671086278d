"""Which GPUs a run takes, and whether it fits in them. Nothing here imports torch."""
