"""Hides bound secrets in logs, errors and results.

Escapings are too many to list, so they are undone instead: output and secrets are both brought to one normal
form (`normal`), and compared there (`index`). `parts` says what in a secret is a credential, and `forms` adds
base64 and hex. `catalog` holds a run's forms, and `masker` replaces them.
"""
