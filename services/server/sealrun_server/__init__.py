"""`sealrun serve`: the one place that wires the services together."""
