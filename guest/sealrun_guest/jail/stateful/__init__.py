"""The jail that lives as long as a stateful session."""
