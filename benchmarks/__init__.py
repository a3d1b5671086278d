"""Timings through the interfaces that users call: `python -m benchmarks [NAME] --json`."""
