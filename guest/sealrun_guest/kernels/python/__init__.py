"""The Python kernel, which behaves as a notebook does."""
