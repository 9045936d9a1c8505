"""The agent step, and the model behind it."""
