"""Caps that hold for the whole installation, though each runner decides from its own memory."""
