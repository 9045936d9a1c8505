"""Hides a run's secrets in its logs, errors and results.

A program can print a secret escaped in too many ways to list, so escapes are undone instead: the output and
the secrets are brought to one normal form, and compared there.

- `parts` says which parts of a secret are credentials, such as the password in a URL.
- `forms` lists what to look for: each of those in normal form, in base64, in hex and so on.
- `catalog` holds all the forms of a run's secrets, in an `index` that finds them.
- `normal` normalizes output, and maps a match back to it. `dumps` reads hex dumps.
- `masker` replaces the matches in text or in a stream, and `results` does so inside JSON.

To *squeeze* text is to drop its white space, quotes and backslashes. A *run* is a stretch of a credential
that is long enough to be masked without the rest. A *label* is what takes a secret's place, such as
`{{KEY}}`.
"""
