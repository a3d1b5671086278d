"""Engines turn prompt ids into a reply, and take new weights."""
