"""Runs steps on this host: in cells that are forked, ahead of time, from jailed templates."""
