"""Steps that many tests need."""

import random


def long_sleep():
    """Bash that prints, then sleeps in a detached child and in itself; and a mark in both command lines."""
    mark = f"600.{random.getrandbits(48)}"
    return f"setsid sleep {mark} & echo began; sleep {mark}", mark


def until_output(stream):
    """Read a stream up to its first stdout, and return the events so far."""
    events = [next(stream)]
    while not events[-1].stdout:
        assert not events[-1].HasField("outcome"), events[-1]
        events.append(next(stream))
    return events
