"""Runs steps on this host: in jails that are forked, ahead of time, from jailed zygotes."""
