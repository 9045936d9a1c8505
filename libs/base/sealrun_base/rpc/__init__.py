"""Serving and calling over gRPC. Domain code stays out of this package."""
