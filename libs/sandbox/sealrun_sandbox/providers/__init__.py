"""What the runner and the builder both need of E2B and Daytona. Only `e2b` and `daytona` import an SDK."""
