"""Runs JavaScript: in a V8 isolate (`worker`), or on Node when it imports something (`node`)."""
