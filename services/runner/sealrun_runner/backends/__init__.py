"""The places where a step can run. Each takes a `Job` and runs the same guest code."""
