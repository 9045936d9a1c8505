"""Replaces secrets in bytes, whole or as they stream by."""

import bisect
import itertools
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from sealrun_common.secret import Secret
from sealrun_runner.masking.forms import MIN_LENGTH, forms_of

# The quickest automaton to run is the slowest to build, so only a run with much output gets one.
_SCANNED_BEFORE_DFA = 2_000_000
_MAX_DFA_PATTERN_BYTES = 100_000
_KEY_BYTES = 32  # An automaton costs far more than its text, so it holds only the start of each pattern.


class Hidden(NamedTuple):
    """A value to mask."""

    name: str  # For `secrets_in_result`; empty if no secret of that name can be passed on.
    label: str  # What stands in its place.
    value: Secret
    whole_only: bool = False


class Masker:
    """One run's secrets. Nothing is built until there is something to mask."""

    def __init__(self, hidden: Iterable[Hidden] = ()) -> None:
        self.hidden = [each for each in hidden if each.value.reveal()]
        self._scanned = 0
        self._automaton: BytesAhoCorasick | None = None

    def __bool__(self) -> bool:
        return bool(self.hidden)

    @cached_property
    def short(self) -> dict[bytes, Hidden]:
        """The values that are masked only where they are a whole string of the result."""
        return {
            each.value.reveal().encode(): each
            for each in self.hidden
            if len(each.value.reveal()) < MIN_LENGTH
        }

    @cached_property
    def _owners(self) -> dict[bytes, Hidden]:
        long = [each for each in reversed(self.hidden) if len(each.value.reveal()) >= MIN_LENGTH]
        owners = {form: each for each in long for form in forms_of(each.value.reveal())}
        # A whole value outranks the same text as a part of another.
        return owners | {each.value.reveal().encode(): each for each in long}

    @cached_property
    def _patterns(self) -> list[bytes]:
        return sorted(self._owners)

    @cached_property
    def _by_key(self) -> dict[bytes, list[bytes]]:
        groups = itertools.groupby(self._patterns, lambda pattern: pattern[:_KEY_BYTES])
        return {key: list(patterns) for key, patterns in groups}

    @cached_property
    def _keys(self) -> list[bytes]:
        return list(self._by_key)

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._patterns), default=0)

    @cached_property
    def _heads(self) -> BytesAhoCorasick:
        heads = list({pattern[:MIN_LENGTH] for pattern in self._patterns})
        return BytesAhoCorasick(heads, implementation=Implementation.NoncontiguousNFA)

    def prepare(self) -> None:
        """Do the building now; for large secrets that belongs off the event loop."""
        self.find(b" " * MIN_LENGTH)
        self.unfinished_from(b" " * MIN_LENGTH)

    def find(self, data: bytes) -> list[tuple[int, int, Hidden]]:
        """Every occurrence, overlapping ones too, by start and then longest first."""
        if len(data) < MIN_LENGTH or not self._patterns:
            return []
        before, self._scanned = self._scanned, self._scanned + len(data)
        keys = self._keys
        if self._automaton is None:
            self._automaton = BytesAhoCorasick(keys, implementation=Implementation.NoncontiguousNFA)
        if before < _SCANNED_BEFORE_DFA <= self._scanned and sum(map(len, keys)) <= _MAX_DFA_PATTERN_BYTES:
            self._automaton = BytesAhoCorasick(keys, implementation=Implementation.DFA)
        found = [
            (start, start + len(pattern), self._owners[pattern])
            for index, start, _ in self._automaton.find_matches_as_indexes(data, overlapping=True)
            for pattern in self._by_key[keys[index]]
            if data.startswith(pattern, start)
        ]
        found.sort(key=lambda match: (match[0], -match[1]))
        return found

    def unfinished_from(self, data: bytes) -> int:
        """Where the end of `data` could be the beginning of a secret; its length if nowhere."""
        if not self._patterns:
            return len(data)
        window = max(0, len(data) - self._longest + 1)
        heads = self._heads.find_matches_as_indexes(data[window:], overlapping=True)
        too_short_for_a_head = range(max(window, len(data) - MIN_LENGTH + 1), len(data))
        for start in (*(window + head[1] for head in heads), *too_short_for_a_head):
            tail = data[start:]
            after = bisect.bisect_right(self._patterns, tail)
            if after < len(self._patterns) and self._patterns[after].startswith(tail):
                return start
        return len(data)

    def excerpt(self, text: str) -> str:
        """A few characters cut from a longer text, or the label of a secret that they overlap."""
        pieces = [text[start : start + MIN_LENGTH] for start in range(len(text) - MIN_LENGTH + 1)]
        return next(
            (each.label for each in self.hidden if any(map(each.value.reveal().__contains__, pieces))), text
        )

    def text(self, text: str) -> str:
        """Mask a whole text. What can't be UTF-8 in it is replaced, so that it fits a proto."""
        data = text.encode(errors="replace")
        return (MaskingStream(self).feed(data, last=True) if self else data).decode(errors="replace")


class MaskingStream:
    """Holds back only the bytes that may be the start of a secret, so that logs stay live."""

    def __init__(self, masker: Masker, found: set[str] | None = None) -> None:
        self._masker = masker
        self._found = set() if found is None else found
        self._held = b""
        self._covered = 0  # How much of `_held` a label has already stood in for.
        self._label = ""

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        data = self._held + data
        settled = len(data) if last else self._masker.unfinished_from(data)
        parts, done = [], self._covered
        for start, end, hidden in self._masker.find(data):
            if start >= settled:
                break
            self._found.add(hidden.name)
            if end <= done:
                continue
            if start >= done or hidden.label != self._label:
                parts += [data[done:start], hidden.label.encode()]
            done, self._label = end, hidden.label
        parts.append(data[done:settled])
        self._held, self._covered = data[settled:], max(0, done - settled)
        return b"".join(parts)
