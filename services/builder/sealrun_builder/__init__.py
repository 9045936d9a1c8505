"""The builder: sandbox specs and their images."""
