"""What the runner and the builder share of the network: hosts, TLS, HTTP, the proxy and registries."""
