"""The jail of a stateful session, and the interpreters, files and processes in it."""
