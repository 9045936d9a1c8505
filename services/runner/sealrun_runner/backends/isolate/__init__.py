"""Runs JavaScript that imports nothing in V8 isolates."""
