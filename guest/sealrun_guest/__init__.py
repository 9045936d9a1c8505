"""Code that runs inside a sandbox.

It is mounted there by itself, so it uses only the standard library and relative imports.
"""
