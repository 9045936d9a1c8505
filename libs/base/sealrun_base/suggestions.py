"""Finds the name that was probably meant, for a message about one that doesn't exist."""

import difflib
import itertools
from collections.abc import Iterable

# Comparing two names takes quadratic time, and both the names and their number may be a tenant's data.
MAX_CANDIDATES = 2000
_MAX_LENGTH = 128
_MAX_COMPARED = 50


def nearest_name(name: str, candidates: Iterable[str], similarity: float = 0.65) -> str | None:
    """The candidate that is most like `name`, whatever its case, if any is at least that similar."""
    if len(name) > _MAX_LENGTH:
        return None
    wanted = name.casefold()
    by_folded = {
        each.casefold(): each
        for each in itertools.islice(candidates, MAX_CANDIDATES)
        if len(each) <= _MAX_LENGTH
    }
    matcher = difflib.SequenceMatcher(b=wanted)

    def shared_letters(candidate: str) -> float:
        matcher.set_seq1(candidate)
        return matcher.quick_ratio()

    likely = sorted(by_folded, key=shared_letters, reverse=True)[:_MAX_COMPARED]
    found = difflib.get_close_matches(wanted, likely, n=1, cutoff=similarity)
    return by_folded[found[0]] if found else None
