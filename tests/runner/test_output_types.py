"""Bytes are never stored under a type that they plainly aren't."""

import pytest

from sealrun_runner.values.formats import contradicts_extension


@pytest.mark.parametrize(
    ("start", "fitting", "unfitting"),
    [
        (b"\x89PNG\r\n", ".png .bin", ".jpg .csv .html .svg .bmp .json .xml"),
        (b"PK\x03\x04", ".zip .xlsx .epub", ".csv .txt"),
        (b"PK,name", ".csv", ".json .png"),
        (b' {"a": 1}', ".json .txt", ".pdf"),
    ],
)
def test_bytes_keep_only_a_type_that_fits(start, fitting, unfitting):
    contradicted = [each for each in f"{fitting} {unfitting}".split() if contradicts_extension(start, each)]
    assert contradicted == unfitting.split()
