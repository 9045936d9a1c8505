"""Secrets and connections, and binding them to a run."""
