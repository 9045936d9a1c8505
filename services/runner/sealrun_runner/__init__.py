"""The runner: admission, backends, streaming and masking."""
