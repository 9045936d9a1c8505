"""JSON handled as text, so that no number loses a digit and no large value is held whole."""
