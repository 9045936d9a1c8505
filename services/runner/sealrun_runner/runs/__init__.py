"""Runs: those in progress, their history, and retries under a `request_id`."""
