"""Saved tools: code with a parameter schema, for a model to call."""
