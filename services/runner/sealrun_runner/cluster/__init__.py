"""How runners find each other, and tell which of them are alive."""
