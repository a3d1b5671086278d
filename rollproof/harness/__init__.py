"""Harnesses: how a model is offered an environment's tools."""
