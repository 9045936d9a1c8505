"""Finds many forms at once, whole or in long runs, in time that is linear in the text.

An Aho-Corasick automaton looks for *anchors*: short pieces, taken from each form so densely that every run
holds one. Where it finds one (a *hit*), `_Candidates` says whether a whole form or run is there, and the
match is then stretched in both directions. For a stream, `unfinished_form` and `unfinished_run` say how much
of a text's end could still become a match.
"""

import bisect
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from sealrun_runner.masking.forms import Form

MAX_HELD_BYTES = 8192  # The longest beginning of a form that a stream waits to see the end of.

_HEAD_BYTES = 12  # A form up to this length is its own anchor.
_TAIL_BYTES = 24  # The longest anchor of a form that matches only whole.
_MAX_HITS_TRIED = 32  # Of the first, and of the last, for where an unfinished form began.
_LONGEST_RUN_HELD = 32
# Building an automaton holds the interpreter's lock, so very many anchors are shared out among several.
_ANCHORS_PER_AUTOMATON = 8000
# The quickest automaton to run is the slowest to build, so only a run with much output gets one.
_SCANNED_BEFORE_DFA = 2_000_000

# These are plain tuples because the automaton gives them so, by the million.
Hit = tuple[int, int, int]  # An anchor's number, its start and its end.
FormOffset = tuple[Form, int]  # A form, and an offset in it.


class Match(NamedTuple):
    start: int
    end: int
    form: Form


def _common_length(one: bytes, at: int, other: bytes, other_at: int, *, backwards: bool = False) -> int:
    """For how many bytes the two agree from these positions on. It compares ever larger blocks."""
    limit = min(at, other_at) if backwards else min(len(one) - at, len(other) - other_at)
    length, size = 0, 64
    while size := min(size, limit - length):
        offset = -length - size if backwards else length
        left = one[at + offset : at + offset + size]
        right = other[other_at + offset : other_at + offset + size]
        if left != right:
            # Read as numbers with the nearest byte highest, they first differ at the top bit of their XOR.
            difference = (
                int.from_bytes(left, "little") ^ int.from_bytes(right, "little")
                if backwards
                else int.from_bytes(left) ^ int.from_bytes(right)
            )
            return length + size - (difference.bit_length() + 7) // 8
        length, size = length + size, size * 2
    return length


class _Candidates:
    """The forms that one anchor is in."""

    def __init__(self, size: int, places: list[FormOffset]) -> None:
        self.wholes = [(form, offset) for form, offset in places if form.run == len(form.text)]
        self.wholes.sort(key=lambda place: -len(place[0].text))
        # Each run that holds the anchor, by how far before it the run starts, and by the run's length.
        # However many forms share a run, it costs one look-up.
        self._runs: dict[tuple[int, int], dict[bytes, FormOffset]] = {}
        for form, offset in places:
            if form.run < len(form.text):
                for start in range(
                    max(0, offset + size - form.run), min(offset, len(form.text) - form.run) + 1
                ):
                    runs = self._runs.setdefault((offset - start, form.run), {})
                    runs.setdefault(form.text[start : start + form.run], (form, offset))

    def matches(self, text: bytes, at: int) -> Iterator[Match]:
        """The matches that hold the anchor, which was found at `at`."""
        for form, offset in self.wholes:
            if at >= offset and text.startswith(form.text, at - offset):
                yield Match(at - offset, at - offset + len(form.text), form)
        tried = None
        for (lead, length), runs in self._runs.items():
            place = runs.get(text[at - lead : at - lead + length]) if at >= lead else None
            if place is not None and place != tried:
                form, offset = tried = place
                start = at - _common_length(text, at, form.text, offset, backwards=True)
                yield Match(start, at + _common_length(text, at, form.text, offset), form)


def _anchors(form: Form) -> tuple[int, Iterable[int]]:
    """The size of a form's anchors, and their offsets.

    One is always at its very end, so that a form is found even when it begins inside another's match.
    """
    length = len(form.text)
    if form.run == length:
        size = min(length, _TAIL_BYTES)
        return size, (length - size,)
    size = min(form.run // 2, _HEAD_BYTES)
    return size, (*range(0, length - size, form.run - size + 1), length - size)


class Index:
    def __init__(self, forms: Iterable[Form]) -> None:
        self._forms: dict[bytes, Form] = {}
        for form in forms:
            known = self._forms.setdefault(form.text, form)
            if form.run < known.run or form.is_awaited > known.is_awaited:
                self._forms[form.text] = form
        self._places: dict[bytes, list[FormOffset]] = {}
        self._heads: set[bytes] = set()  # The anchors that a form begins with.
        for form in self._forms.values():
            size, offsets = _anchors(form)
            for offset in offsets:
                self._places.setdefault(form.text[offset : offset + size], []).append((form, offset))
            if form.is_awaited:
                head = form.text[: size if form.run < len(form.text) else _HEAD_BYTES]
                self._places.setdefault(head, [])
                self._heads.add(head)
        self._anchors = list(self._places)
        self._candidates: dict[int, _Candidates] = {}
        self._automata = self._build(Implementation.NoncontiguousNFA)
        self._scanned = 0

    def __bool__(self) -> bool:
        return bool(self._forms)

    def _build(self, kind: Implementation) -> dict[int, BytesAhoCorasick]:
        """The automata, by the number of the first anchor in each."""
        return {
            first: BytesAhoCorasick(
                self._anchors[first : first + _ANCHORS_PER_AUTOMATON], implementation=kind
            )
            for first in range(0, len(self._anchors), _ANCHORS_PER_AUTOMATON)
        }

    def hits(self, text: bytes) -> list[Hit]:
        """Every anchor in the text, in the order of their ends."""
        if len(self._automata) != 1:
            found = [
                (first + number, start, end)
                for first, automaton in self._automata.items()
                for number, start, end in automaton.find_matches_as_indexes(text, overlapping=True)
            ]
            return sorted(found, key=itemgetter(2))
        before = self._scanned
        self._scanned = self._scanned + len(text)
        if before < _SCANNED_BEFORE_DFA <= self._scanned:
            self._automata = self._build(Implementation.DFA)
        return self._automata[0].find_matches_as_indexes(text, overlapping=True)

    def matches(self, text: bytes, hits: list[Hit]) -> list[Match]:
        """Matches that cover every occurrence between them. One that lies inside another may be left out."""
        found: list[Match] = []
        covered = 0  # The end of the furthest match so far. Hits that end before it are skipped.
        position = 0
        while position < len(hits):
            number, at, end = hits[position]
            position += 1
            if end < covered:
                position = bisect.bisect_left(hits, covered, position, key=itemgetter(2))
                continue
            if number not in self._candidates:
                anchor = self._anchors[number]
                self._candidates[number] = _Candidates(len(anchor), self._places[anchor])
            candidates = self._candidates[number]
            if end == covered and not candidates.wholes:  # A run that goes on has a later anchor too.
                continue
            for match in candidates.matches(text, at):
                if match.end > covered or (match.end == covered and match.start < found[-1].start):
                    found.append(self._completed(text, match, found[-1] if found else None))
                    covered = found[-1].end
                elif match.start < found[-1].start:
                    found.insert(-1, match)
        return found

    def _completed(self, text: bytes, match: Match, previous: Match | None) -> Match:
        """Credit a match to the form that it spells whole, and join it with its own repeats."""
        start, end, form = match
        if end - start < len(form.text):  # A run of one secret may be the whole of another.
            form = self._forms.get(text[start:end], form)
        if previous and previous.form is form and previous.start < start < previous.end < end:
            # The form overlaps itself, as `000000` does in a row of zeros: take all the repeats at once.
            period = start - previous.start
            if end - previous.end == period:
                end += _common_length(text, end, text, end - period) // period * period
                return Match(previous.start, end, form)
        return Match(start, end, form)

    @cached_property
    def _awaited_texts(self) -> list[bytes]:
        return sorted(text for text, form in self._forms.items() if form.is_awaited)

    @cached_property
    def _texts_with_runs(self) -> bytes:
        return b"\xff".join(form.text for form in self._forms.values() if form.run < len(form.text))

    def _form_begun(self, tail: bytes) -> Form | None:
        """A longer form that starts with `tail`. In sorted order, it would come right after it."""
        after = bisect.bisect_right(self._awaited_texts, tail)
        if after < len(self._awaited_texts) and self._awaited_texts[after].startswith(tail):
            return self._forms[self._awaited_texts[after]]
        return None

    def unfinished_form(self, text: bytes, hits: list[Hit]) -> tuple[int, Form | None]:
        """How many bytes at the end of the text are the beginning of a form, and of which."""
        near = hits[bisect.bisect_left(hits, len(text) - MAX_HELD_BYTES, key=itemgetter(2)) :]
        if len(near) > 2 * _MAX_HITS_TRIED:
            del near[_MAX_HITS_TRIED:-_MAX_HITS_TRIED]
        heads = [start for number, start, _ in near if self._anchors[number] in self._heads]
        for start in sorted({*heads, *range(max(0, len(text) - _HEAD_BYTES), len(text))}):
            if form := self._form_begun(text[start:]):
                return len(text) - start, form
        return 0, None

    def unfinished_run(self, text: bytes, at_least: int) -> int:
        """How many bytes at the end of the text are from anywhere in a credential; 0 if under `at_least`."""
        if len(text) < at_least or text[-at_least:] not in self._texts_with_runs:
            return 0
        longer = range(at_least + 1, min(len(text), _LONGEST_RUN_HELD) + 1)
        return at_least + bisect.bisect_left(
            longer, True, key=lambda size: text[-size:] not in self._texts_with_runs
        )
