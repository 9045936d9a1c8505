"""JSON handled as text, so that no number loses a digit and no large value is built in memory.

- `strings` tells strings from what lies between them.
- `check` says whether text is JSON, whole or in chunks.
- `paths` selects a part of valid text.
- `extent` finds the line on which a value ends in a step's output.

A loop over bytes or tokens in Python would be far too slow, so these modules work with `bytes` methods,
regular expressions and msgspec, which each pass over a whole chunk in C.
"""
