"""What each tenant may use, and when."""
