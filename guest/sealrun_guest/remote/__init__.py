"""The inside of a provider's machine: a launcher that runs one step and reports through files."""
