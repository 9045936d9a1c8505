"""Makes images for the local backend: installers run in a jail, and their trees become layers."""
