"""Runs episodes: rendering, budgets and recording. Every model call passes through `recorder.Recorder`."""
