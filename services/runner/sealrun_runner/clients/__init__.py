"""Typed clients of the other three services."""
