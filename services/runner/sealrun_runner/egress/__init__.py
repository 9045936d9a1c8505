"""The one policy point that every connection of a local step passes. `main` is its interface."""
