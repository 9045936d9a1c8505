"""The `sealrun` command: the one place that wires the services together."""
