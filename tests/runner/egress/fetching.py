"""Calls the runner's half of `fetch` as an isolate does."""

import itertools

ids = itertools.count(1)


async def fetch(network, url, body=b"", **arguments):
    """The response's head and its whole body."""
    number = next(ids)
    head, data = await network.fetch({"action": "start", "id": number, "url": url, **arguments}, body)
    parts, done = [data], head["done"]
    while not done:
        answer, data = await network.fetch({"action": "read", "id": number}, b"")
        parts.append(data)
        done = answer["done"]
    return head, b"".join(parts)
