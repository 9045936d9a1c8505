"""Bash's result line, however its output is cut into pieces."""

import itertools
import random

import pytest

from sealrun_runner.buffers.spool import Spools
from sealrun_runner.output.result_lines import MarkerLine

WRITES = "echo __SIM_RESULT__=1; echo __SIM_RESULT__=2"


def read(pieces, source, folder):
    spools = Spools(folder)
    reader = MarkerLine(spools, 1 << 20, source)
    log = b"".join(map(reader.feed, pieces)) + reader.feed(b"", last=True)
    text = reader.text.read() if reader.found else None
    spools.close()
    return text, log


def marked(text):
    return None if text is None else text.replace("@", "__SIM_RESULT__=").encode()


@pytest.mark.parametrize(
    ("output", "source", "result", "log"),
    [
        ("a\n@1\n@2\nb_", "", "2", "a\nb_"),
        ("@\n{}\n", "", "", "{}\n"),
        ('@{\n "a": [\n  "}\\"\\\\",\n 1]\n}\nafter\n', "", '{\n "a": [\n  "}\\"\\\\",\n 1]\n}', "after\n"),
        ("@[\n1\n]\nx\n@ {\n}", WRITES, " {\n}", "x\n"),
        ("@[INFO\n1\n", "", "[INFO", "1\n"),
        ("@[\n1\n2 words\nmore\n", WRITES, "[", "1\n2 words\nmore\n"),
        ("@[\n1\n", "", "[", "1\n"),
        ("@[\n1\n@3\n", "", "3", "1\n"),
        ('@{"a\n"}\n', "", '{"a', '"}\n'),
        ("note: @7\n", "", None, "note: @7\n"),
        ("note: @7\n", "# prints no __SIM_RESULT__=", None, "note: @7\n"),
        ("reply@7\n", WRITES, "7", "reply"),
        ("reply_@7", WRITES, "7", "reply_"),
        ('@1\nreply@{\n"a": "@2"\n}\n\n', WRITES, '{\n"a": "@2"\n}', "reply"),
        (".@1\n.@2\n", WRITES, "2", ".@1\n."),
        ("x@7\nmore\n", WRITES, None, "x@7\nmore\n"),
        ("x@7\n@8\n", WRITES, "8", "x@7\n"),
        ('{"note":"@7"}', WRITES, None, '{"note":"@7"}'),
        ('{"note":"@7"}@1\n', WRITES, "1", '{"note":"@7"}'),
        ("data@7@1\n", WRITES, "1", "data@7"),
    ],
)
def test_the_result_and_the_log_do_not_depend_on_the_pieces(output, source, result, log, tmp_path):
    data, chance = marked(output), random.Random(1)
    ways = [[data], [bytes([byte]) for byte in data]]
    for _ in range(100):
        cuts = [0, *sorted(chance.choices(range(len(data)), k=3)), len(data)]
        ways.append([data[start:end] for start, end in itertools.pairwise(cuts)])
    for pieces in ways:
        assert read(pieces, source, tmp_path) == (marked(result), marked(log)), pieces
