"""Backends that run each step on a provider's machine."""
