"""Measurements that are taken only for the checks, on the live engine and trainer."""
