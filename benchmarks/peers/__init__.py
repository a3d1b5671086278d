"""The other side of each comparison. Nothing here imports rollproof."""
