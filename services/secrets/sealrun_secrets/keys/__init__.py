"""Envelope encryption: a root key wraps the tenant keys, and those encrypt the values."""
