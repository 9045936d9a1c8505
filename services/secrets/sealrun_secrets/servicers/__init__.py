"""The gRPC services: authorize, call, return."""
