"""What is kept for the data that runners store: its keys, and the secrets that it may hold."""
