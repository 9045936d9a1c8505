"""Stored values, files and tables, and how they and plain JSON reach a step."""
