"""The package registries as a step sees them: read-only, and with the operator's credentials left out."""
