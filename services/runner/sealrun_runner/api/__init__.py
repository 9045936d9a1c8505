"""The runner's gRPC servicers."""
