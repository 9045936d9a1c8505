"""Holding large data, and working on it without stalling the event loop."""
