"""What the services share. Private: only the `sealrun` package is a Python API."""
