"""Hosts, addresses, certificates and package registries."""
