"""Maps a place in a compiled program back to the code as written."""

from collections.abc import Iterable

from sealrun.compiler.v1.compiler_pb2 import Edit


def written_column(edits: Iterable[Edit], line: int, column: int) -> int:
    """A column inside generated text maps to the start of what that text replaced."""
    found = column
    for edit in edits:
        if edit.line == line and edit.column <= column:
            past = column - edit.column - edit.length
            found = edit.written_column + (edit.written_length + past if past >= 0 else 0)
    return found
