"""The HTTP gateway. It holds no state or rights of its own, and calls the services as its caller."""
