"""Prefect tasks: a stage or a step each, with its retry and cache policy."""
