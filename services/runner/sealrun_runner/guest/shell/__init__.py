"""Runs a Bash step."""
