"""The types that the runner's layers share."""
