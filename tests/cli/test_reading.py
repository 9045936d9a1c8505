"""Files as people save them, and arguments as they type them."""

from datetime import timedelta
from pathlib import Path

import pytest
import typer

from sealrun import Json
from sealrun.errors import InvalidArgument
from sealrun_cli.failure import BadInput
from sealrun_cli.package_lists import read_dependencies
from sealrun_cli.quantities import parse_duration, parse_size
from sealrun_cli.reading import open_as_utf8
from sealrun_cli.secret_input import read_env_file, read_secret
from sealrun_cli.source import Source
from sealrun_cli.step_inputs import read_values
from sealrun_cli.transfers import place_in

saved_any_way = pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)


def save(name, text, encoding="utf-8", line_end="\n"):
    Path(name).write_text(text, encoding=encoding, newline=line_end)
    return Path(name)


@saved_any_way
def test_a_dotenv_file(encoding, line_end):
    text = """FIRST=é
# A comment

export TOKEN = abc#def # why
DOLLAR=pa$$w0rd${FIRST}$HOME
QUOTED="a b # $FIRST"
SINGLE='x"y'
EMPTY=
PEM="-----BEGIN-----
AA==
-----END-----"
"""
    assert read_env_file(save(".env", text, encoding, line_end)) == {
        "FIRST": "é",
        "TOKEN": "abc#def",
        "DOLLAR": "pa$$w0rd${FIRST}$HOME",
        "QUOTED": "a b # $FIRST",
        "SINGLE": 'x"y',
        "EMPTY": "",
        "PEM": "-----BEGIN-----\nAA==\n-----END-----",
    }


def test_a_bad_dotenv_file_is_refused_by_line_number_alone():
    with pytest.raises(BadInput) as caught:
        read_env_file(save(".env", 'A=1\n\n\nhunter2\nhunter2+/==\nB="hunter2\n'))
    assert "hunter2" not in str(caught.value)
    assert all(f"line {number}:" in str(caught.value) for number in (4, 5, 6))


@saved_any_way
def test_a_one_line_secret_loses_its_line_end(encoding, line_end):
    assert read_secret("K", save("k", " sé cret \n", encoding, line_end)) == " sé cret "
    assert read_secret("K", save("k", "a\nb\n", encoding, line_end)) == f"a{line_end}b{line_end}"


@saved_any_way
def test_json_keeps_every_digit(encoding, line_end):
    path = save("in.json", '{"id": 18446744073709551617,\n "p": 0.10, "n": "é"}', encoding, line_end)
    assert read_values(["in.json"], "--input") == {
        "id": Json("18446744073709551617"),
        "p": Json("0.10"),
        "n": Json('"é"'),
    }
    with open_as_utf8(path) as file:
        assert file.read().decode() == read_values(["x=@in.json"], "--input")["x"].text


@saved_any_way
def test_package_lists(encoding, line_end):
    pip = save("requirements.txt", "# Data\npandas >= 2\n\nrich\n", encoding, line_end)
    assert read_dependencies(['{"six": "1.16"}'], [pip], "python") == [
        "# Data\npandas >= 2\n\nrich",
        "six==1.16",
    ]
    npm = save("package.json", '{"name": "x",\n"dependencies": {"@a/b": "^1"}}', encoding, line_end)
    assert read_dependencies(["ms"], [npm], "javascript") == ["@a/b@^1", "ms"]
    for path, language in ((pip, "javascript"), (npm, "python")):
        with pytest.raises(BadInput, match="but the language is"):
            read_dependencies([], [path], language)


def test_a_value_is_json_if_it_can_be_and_otherwise_text():
    given = ["n=5", "zip=01234", "s=a=b", 'q="5"', "e=", "nan=NaN", '{"k": "a=b"}']
    assert read_values(given, "--input") == {
        "n": Json("5"),
        "zip": "01234",
        "s": "a=b",
        "q": Json('"5"'),
        "e": "",
        "nan": "NaN",
        "k": Json('"a=b"'),
    }


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("x={'a': 1}", "looks like JSON"),
        ("x=@bad.json", "bad.json isn't valid JSON: line 2"),
        ("x=@latin.txt", "latin.txt, line 2: this isn't UTF-8"),
        ("x=@gone.json", "Can't read gone.json"),
        ("x", "takes NAME=VALUE"),
        ("list.json", "takes a JSON object"),
    ],
)
def test_a_bad_value_names_its_cause(argument, words):
    save("bad.json", '{"a": 1,\n}')
    save("list.json", "[]")
    save("latin.txt", "tea\ncafé", "cp1252")
    with pytest.raises(BadInput, match=words):
        read_values([argument], "--input")


def test_the_language_comes_from_the_extension_or_the_shebang():
    assert Source.read(save("A.PY", ""), None).language == "python"
    assert Source.read(save("job", "#!/usr/bin/env bash\n"), None).language == "shell"
    with pytest.raises(BadInput, match="--language"):
        Source.read(save("job.rb", "#!/bin/zsh\n"), None)


def test_quantities():
    assert [parse_size(each) for each in ("5", "2kB", "1.5 MiB", "1g")] == [5, 2000, 1_572_864, 2**30]
    assert [parse_duration(each) for each in ("90", "1.5m")] == [timedelta(seconds=90)] * 2
    for parse in (parse_size, parse_duration):
        for text in ("", "-1", "5 parsecs", "9" * 40):
            with pytest.raises(typer.BadParameter):
                parse(text)


def test_a_steps_file_never_lands_outside_the_folder(tmp_path):
    out = tmp_path / "out"
    assert place_in(out, "a/b.txt") == out / "a" / "b.txt"
    (out / "link").symlink_to(tmp_path)
    for name in ("../x", str(tmp_path / "x"), "a/../../x", "link/x", "", "."):
        with pytest.raises(InvalidArgument):
            place_in(out, name)
