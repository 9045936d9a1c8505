"""Typed clients of the other three services and of other runners. Only these spell the names of RPCs."""
