"""Runs a Python step in its jailed process."""
