"""Programs that run inside a build's jail, with only the standard library."""
