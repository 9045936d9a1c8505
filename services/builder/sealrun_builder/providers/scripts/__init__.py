"""Scripts that run at a provider, with only the standard library."""
