"""The spellings in which a secret commonly reaches a log."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote

MIN_LENGTH = 6  # In characters. Masking anything shorter would shred ordinary text.
_MAX_ENCODED_PARTS = 50

_PLAIN = re.compile(r"[A-Za-z0-9_.-]*")
_PERCENT_ESCAPE = re.compile(r"%[0-9A-F]{2}")
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_PEM_ARMOR = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]+-----")
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_HTML_SAFE_JSON = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
_BASH_BACKSLASHED = {ord(character): f"\\{character}" for character in " !\"$&'()*,;<>?[\\]^`{|}"}
_BASH_DOUBLE_QUOTED = {ord(character): f"\\{character}" for character in '"$\\`'}
_BASH_ANSI_C = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {
    ord(character): f"\\{letter}"
    for character, letter in zip("\a\b\t\n\v\f\r\x1b\\'", "abtnvfrE\\'", strict=True)
}


def _literals(text: str) -> Iterator[str]:
    # Which quote a literal escapes depends on the text around the secret.
    for literal in (repr(text + '"')[1:-2], ascii(text + '"')[1:-2], repr(text.encode() + b'"')[2:-2]):
        yield from (literal, literal.replace("\\'", "'"))


def _escaped(text: str) -> Iterator[str]:
    """As JSON, and as Python's and JavaScript's own string literals."""
    for ascii_only in (False, True):
        once = json.dumps(text, ensure_ascii=ascii_only)[1:-1]
        yield from (once, once.replace("/", "\\/"), once.translate(_HTML_SAFE_JSON))
        # JSON text that is itself logged as a string, in JSON or by `repr`.
        yield from (json.dumps(once, ensure_ascii=again)[1:-1] for again in (False, True))
        yield from _literals(once)
    yield _UNICODE_ESCAPE.sub(lambda match: f"\\u{match[1].upper()}", once)
    yield from _literals(text)


def _url_encoded(text: str) -> Iterator[str]:
    # Python's two defaults, encodeURIComponent, encodeURI, a form, and what URL parsers leave alone.
    for safe in ("", "/", "!'()*", "!'()*#$&+,/:;=?@", "*", "!()*#$&+,/:;=?@%[\\]^`{|}"):
        encoded = quote(text, safe=safe)
        encoded = encoded.replace("~", "%7E") if safe == "*" else encoded
        yield from (encoded, encoded.replace("%20", "+"))
        if not safe:
            lower = _PERCENT_ESCAPE.sub(lambda match: match[0].lower(), encoded)
            yield from (lower, lower.replace("%20", "+"))


def _shell_quoted(text: str) -> Iterator[str]:
    yield from (text.replace("'", "'\\''"), text.replace("'", "'\"'\"'"))
    yield from (text.translate(table) for table in (_BASH_BACKSLASHED, _BASH_DOUBLE_QUOTED, _BASH_ANSI_C))


def _wrapped(data: bytes, width: int) -> bytes:
    return b"\n".join(data[start : start + width] for start in range(0, len(data), width))


def _base64(data: bytes) -> Iterator[bytes]:
    whole, echoed = base64.b64encode(data), base64.b64encode(data + b"\n")
    found = [whole, whole.rstrip(b"="), echoed]
    # Inside longer data, such as Basic auth, only the characters that no neighbour shares are known.
    for lead, first in enumerate((0, 2, 3)):
        found.append(base64.b64encode(bytes(lead) + data)[first : (lead + len(data)) * 4 // 3])
    for form in found:
        yield from (form, form.translate(_URL_SAFE))
    for width in (64, 76):  # openssl's and coreutils' line lengths.
        yield from (_wrapped(form, width) for form in (whole, echoed, found[3]))


def _hex(data: bytes) -> Iterator[bytes]:
    digits = data.hex().encode()
    yield from (digits, digits.upper(), _wrapped(digits, 60), data.hex(" ").encode())


def _spellings(text: str) -> Iterator[bytes]:
    data = text.encode(errors="replace")
    yield from (data, *_base64(data), *_hex(data))
    if not _PLAIN.fullmatch(text):
        text = data.decode()
        yield from (form.encode() for kind in (_escaped, _url_encoded, _shell_quoted) for form in kind(text))


def _json_strings(text: str) -> list[str]:
    if text[:1] not in ("{", "[", '"'):
        return []
    try:
        pending = [json.loads(text, parse_int=float)]
    except (ValueError, RecursionError):
        return []
    found = []
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, list | dict):
            pending.extend(value.values() if isinstance(value, dict) else value)
    return found


def _is_substantial(part: str) -> bool:
    if len(part) < MIN_LENGTH or _PEM_ARMOR.fullmatch(part) or part.endswith((": {", ": [", ":{", ":[")):
        return False
    return sum(map(str.isalnum, part[:1000])) >= MIN_LENGTH // 2


def _parts(value: str) -> list[str]:
    """The pieces of a multi-line or JSON secret that are secrets by themselves, longest first."""
    texts = [value.strip(), *_json_strings(value.strip())]
    lines = [line.strip() for text in texts for line in text.splitlines()]
    return sorted(filter(_is_substantial, {*texts, *lines} - {value}), key=lambda part: (-len(part), part))


def forms_of(value: str) -> set[bytes]:
    """Every byte string to mask for a value of at least MIN_LENGTH characters."""
    forms = set(_spellings(value))
    for index, part in enumerate(_parts(value)):
        if index < _MAX_ENCODED_PARTS:
            forms.update(_spellings(part))
        else:
            forms.add(part.encode(errors="replace"))
    return forms
