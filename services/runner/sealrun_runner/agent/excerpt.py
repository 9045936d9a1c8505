"""The start and the end of a command's output: all that the model sees of it."""


class Excerpt:
    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = b""
        self._tail = b""
        self._size = 0

    def add(self, text: str) -> None:
        data = text.encode()
        room = self._half - len(self._head)
        self._size += len(data)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]

    def __str__(self) -> str:
        if not (missing := self._size - len(self._head) - len(self._tail)):
            return (self._head + self._tail).decode()
        head, tail = (part.decode(errors="ignore") for part in (self._head, self._tail))
        return f"{head}\n[... {missing:,} bytes are left out ...]\n{tail}"
