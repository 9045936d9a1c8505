"""Chat with a language model, over each vendor's API."""
