"""The work behind `TextDecoder`, by Python's codecs."""

import codecs

# Where Python's name, or the table that the web means by a name, differs.
_CODECS = {
    "windows-874": "cp874",
    "macintosh": "mac-roman",
    "shift_jis": "cp932",
    "euc-kr": "cp949",
    "gbk": "gb18030",
    "big5": "big5hkscs",
}
# The web gives the five bytes that Windows leaves out their Latin-1 meaning.
_WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def decode(data: bytes, encoding: str, fatal: bool, final: bool) -> tuple[str, int]:
    """The text, and how many bytes at the end are the start of a character that is still to come."""
    if encoding == "windows-1252":
        return data.decode("latin-1").translate(_WINDOWS_1252), 0
    decoder = codecs.getincrementaldecoder(_CODECS.get(encoding, encoding))("strict" if fatal else "replace")
    return decoder.decode(data, final), len(decoder.getstate()[0])
