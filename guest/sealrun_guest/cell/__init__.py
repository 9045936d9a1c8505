"""The inside of the local jail: a template process, and the single-use cells that it forks."""
