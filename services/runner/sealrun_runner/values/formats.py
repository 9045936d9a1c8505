"""Writes a result, which is valid JSON text, as a file of the type that its extension names."""

import base64
import binascii
import mimetypes
import re
from collections.abc import Iterator

from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.jsontext.paths import Text, as_text, compact, first_character
from sealrun_runner.values.rows import WrongShape, items_of, type_of
from sealrun_runner.values.spreadsheets import as_csv, as_workbook

WORKBOOK = ".xlsx"

_ANY_DEPTH = 400
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True]  # Python's own table, so that every runner agrees.
_BINARY_FAMILIES = ("image/", "audio/", "video/", "font/")
_OFFICE = {".xlsx", ".xlsm", ".xls", ".docx", ".doc", ".pptx", ".ppt", ".ods", ".odt", ".odp", ".pdf"}
_ARCHIVES = {".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".tar", ".7z", ".rar", ".epub"}
_DATA = {".parquet", ".feather", ".arrow", ".avro", ".orc", ".npy", ".npz", ".pkl", ".sqlite", ".db"}
_NEWER_MEDIA = {".webp", ".ogg", ".flac", ".m4a", ".ttf", ".otf", ".woff", ".woff2"}
_BINARY_EXTENSIONS = _OFFICE | _ARCHIVES | _DATA | _NEWER_MEDIA
# Types that may be written as text though they are usually not, by the way in which such a text starts.
_TEXT_SIGNATURES = {".pdf": b"%PDF-", ".pbm": b"P1", ".pgm": b"P2", ".ppm": b"P3"}
_SIGNATURES = {
    ".png": b"\x89PNG",
    ".jpg": b"\xff\xd8",
    ".jpeg": b"\xff\xd8",
    ".jpe": b"\xff\xd8",
    ".gif": b"GIF8",
    ".pdf": b"%PDF",
    ".gz": b"\x1f\x8b",
    ".zip": b"PK",
    ".xlsx": b"PK",
    ".docx": b"PK",
    ".pptx": b"PK",
}
_UNMISTAKABLE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"%PDF-", b"PK\x03\x04")
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*+(?:[\[{"0-9-]|true|false|null|\Z)')
# Text types that Python's table lacks, and that JSON is not an instance of.
_NOT_JSON_EXTENSIONS = frozenset({".toml", ".ini", ".env", ".sql", ".ics", ".rtf"})
_TYPES_THAT_HOLD_JSON = ("json", "yaml", "text/plain", "text/markdown", "application/octet-stream")


def _is_binary(extension: str) -> bool:
    media_type = _MEDIA_TYPES.get(extension, "")
    is_media = media_type.startswith(_BINARY_FAMILIES) and not media_type.endswith("+xml")
    return is_media or extension in _BINARY_EXTENSIONS


def _can_hold_json(extension: str) -> bool:
    if _is_binary(extension) or extension in _NOT_JSON_EXTENSIONS:
        return False
    return _MEDIA_TYPES.get(extension, "text/plain").endswith(_TYPES_THAT_HOLD_JSON)


def _not_of_type(text: Text, extension: str) -> WrongShape:
    if extension == WORKBOOK:
        remedy = "a list of objects, or the workbook's bytes"
    elif _is_binary(extension):
        remedy = "the file's bytes (decode base64 first)"
    else:
        remedy = "the file's text"
    return WrongShape(
        f"is {type_of(text)}, which makes no {extension} file. Return {remedy}, or choose another extension"
    )


def _string_as_file(text: Text, extension: str) -> bytes:
    content = as_text(text)
    if _is_binary(extension):
        signature = _TEXT_SIGNATURES.get(extension)
        if signature is None or not content.startswith(signature):
            raise _not_of_type(text, extension)
    if extension == ".json":
        try:
            check_json(content, _ANY_DEPTH)
        except BadJson:  # A .json file must be JSON, so this string keeps its quotes.
            return bytes(text)
    return content


def as_file(text: Text, extension: str) -> Iterator[bytes]:
    if first_character(text) == b'"':
        yield _string_as_file(text, extension)
    elif extension in _DELIMITERS:
        yield from as_csv(text, _DELIMITERS[extension])
    elif extension == WORKBOOK:
        yield as_workbook(text)
    elif extension in _JSON_LINES:
        for item in items_of(text):
            yield compact(item) + b"\n"
    elif _can_hold_json(extension):
        yield bytes(text)
    else:
        raise _not_of_type(text, extension)


def as_bytes(text: Text) -> bytes:
    """The bytes that a guest sent as a string of base64."""
    try:
        return base64.b64decode(as_text(text), validate=True)
    except binascii.Error:
        raise WrongShape("was announced as bytes, but isn't base64") from None


def contradicts_extension(start: bytes, extension: str) -> bool:
    """Whether a file that starts with these bytes is plainly not what its extension says."""
    if extension in _SIGNATURES:
        return not start.startswith(_SIGNATURES[extension])
    media_type = _MEDIA_TYPES.get(extension, "")
    if media_type.endswith("json"):
        return not _JSON_START.match(start)
    is_known_binary = start.startswith(_UNMISTAKABLE_SIGNATURES)
    return is_known_binary and (
        media_type.startswith(("text/", *_BINARY_FAMILIES)) or media_type.endswith("xml")
    )
