"""Where the REPL takes an entry to end."""

import io

import pytest

from sealrun_cli.commands.repl import _entries


@pytest.mark.parametrize(
    "entry",
    [r'"(".replace(/\(/, "x")', "const r = /[(/`]/", r"/\{/.test(a)", "f(a / 2, (b / 3\n))", "f( // a/b\n)"],
)
def test_a_javascript_entry_ends_with_its_brackets_and_exit_leaves(monkeypatch, entry):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{entry}\n1\nexit\n2\n"))
    assert list(_entries("javascript")) == [entry, "1"]
