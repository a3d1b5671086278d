"""A run's folder is the source of truth: Parquet for episodes, validated when written and when read."""

FORMAT_VERSION = 2
