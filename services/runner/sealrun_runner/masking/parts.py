"""Says which parts of a secret are credentials: a URL's password is one, but its host is ordinary text.

A program may print one part of a secret, so parts must be masked by themselves; but masking a host or a word
would shred the log. `_fields` recognizes a structure, such as JSON, dotenv, a URL or a connection string, and
gives its keys and values. `_field` takes each value apart in turn, and `_is_credential` judges one that has
no structure, by its key and by whether it reads as words. The whole value is masked in any case.
"""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

MIN_LENGTH = 6  # In characters. Masking anything shorter would shred ordinary text.
RUN_LENGTH = 16  # Any run of this many characters of a credential is masked.

_LONG_NAME = 12  # With its punctuation, such a name is nearly a run by itself.
_MAX_DEPTH = 5  # Such as a URL, in dotenv text, in a JSON string.

# The structures that a secret may have.
_PEM = re.compile(r"-----BEGIN [A-Z0-9 ]{1,60}-----((?:[^-]|-(?!----))*+)(?:-----END [A-Z0-9 ]{1,60}-----)?")
_URL = re.compile(
    r"[A-Za-z][\w+.:-]{0,40}://(?:(?P<user>[^:/?#\s]*)(?::(?![0-9]{1,5}[/?;])(?P<password>\S*))?@)?"
    r"[^/?#;\s]*(?P<path>[^?#;\s]*)(?P<query>\S*)"
)
_AUTHORIZATION = re.compile(r"(bearer|basic|token|bot|api-?key|key|oauth|ssws) +(\S+)", re.IGNORECASE)
# Logins that are no URL: Go's MySQL driver, Oracle's `user/password@host`, and a line of `.pgpass`.
_BARE_LOGIN = re.compile(r"[\w.-]{1,64}[:/](\S+)@((?:tcp|unix)\(\S*|(?://)?[\w.-]+(?::[0-9]+)?[/:]\w\S*)")
_PGPASS = re.compile(r"[\w.*-]{1,253}:(?:[0-9]{1,5}|\*):[\w*-]{1,63}:[\w.@*-]{1,63}:(.+)")
_OPTION = re.compile(r"""(?<!\S)--([a-z][\w-]{0,40})[ =](?!--)("[^"]*"|'[^']*'|\S+)""")
_QUOTED_PAIR = re.compile(r"""(["'])([\w.-]{1,60})\1 ?(?::|=>) ?("[^"]*"|'[^']*')""")
_LIST = re.compile(r"[\w+/=.-]{8,}+(?:[,;] ?[\w+/=.-]{8,}+)+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{11,}+={0,2}")
_ASCII_STRETCH = re.compile(r"[ -~]{8,}")
_LOGIN = re.compile(r"([\w.@+/\\-]*):(\S+)")
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^']|'')*+'"""
_ASSIGNMENT = re.compile(
    r"""(?:export +)?["']?([\w./@:-]{1,200}?)["']?(?:[ \t]*=(?!=|$)|:(?=\s|$)|(?<=["']):)[ \t]*(.*)"""
)
_SETTING = re.compile(rf"(?<![\w.-])([A-Za-z][\w.-]{{0,60}})(?:=|: )({_QUOTED}|\{{[^{{}}]*\}}|[^;&,\s}}]+)")
_ELEMENT = re.compile(r"<([\w:.-]{1,60})[^<>]{0,200}>([^<>]+)</")
_PASSWORD_WORD = re.compile(r"\bpassword +(\S+)")  # As in a netrc file.
_LEADING_QUOTED = re.compile(_QUOTED)
_NO_VALUE = re.compile(r"\[[\w .\"-]*\]|[\W_]*")  # A section's heading, or only punctuation.

# What a key says of its value, and the shapes of ordinary text.
_SECRET_KEY = re.compile(
    r"(pass|passphrase|passcode|pwd?|key|credential|sig|signature|salt|\bpin|_pin)s?[_0-9]*$"
    r"|password|passwd|secret|token"
)
_LIKELY_SECRET_KEY = re.compile(r"(auth|authorization|cookie|code)s?$")
_PUBLIC_KEY = re.compile(
    r"(host|server|domain|region|zone|project(.?id)?|user|name|database|db|schema|bucket|env|environment"
    r"|type|version|port|timeout|path|file|dir|model|namespace|cluster|context|description|scopes?|mode"
    r"|method|algorithm|endpoint|ur[il]|(partition|sort|primary).?key)$"
)
_WORD_AND_NUMBER = re.compile(r"[A-Za-z]{4,}[0-9]{2,}")  # The commonest shape of a weak password.
_BLOCK_SCALAR = re.compile(r": [|>][+-]?\r?\n[ \t]+")
_HOST = r"(?:(?:[a-z0-9-]{1,63}\.){1,10}[a-z]{2,12}|[0-9]{1,3}(?:\.[0-9]{1,3}){3}|localhost)(?::[0-9]{1,5})?"
_ADDRESS = re.compile(rf"(?:[\w.+%-]{{1,64}}@)?{_HOST}(?:,{_HOST})*")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9:.+Z-]{5,21})?")
_WORD = re.compile(
    r"(?:[a-z]{1,15}+(?:[A-Z][a-z]{2,15}+){0,4}|(?:[A-Z][a-z]{2,15}+){1,4}|[A-Z]{1,15})?[0-9]{0,3}"
)
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}|q[b-df-hjkm-np-tv-z]", re.IGNORECASE)
_SEPARATORS = re.compile(r"[-_./ ,:]+")

Field = tuple[str, str]  # A key and its value. Where a structure has no keys, the key names the value's role.


def _is_word(text: str) -> bool:
    if not text.isascii():
        return text.isalpha() and len(text) < RUN_LENGTH
    return bool(_WORD.fullmatch(text)) and not _UNSPEAKABLE.search(text)


def _is_ordinary(text: str) -> bool:
    """Whether it is an address, a date or words, which a log may well hold for other reasons."""
    if _ADDRESS.fullmatch(text) or _DATE.fullmatch(text):
        return True
    return all(map(_is_word, _SEPARATORS.split(text)))


def _names_a_secret(key: str) -> bool:
    """`db_password` does, but `token_type` doesn't."""
    return bool(_SECRET_KEY.search(key.lower())) and not _PUBLIC_KEY.search(key.lower())


def _is_credential(key: str, value: str) -> bool:
    key = key.lower()
    if _names_a_secret(key):
        return True
    if _LIKELY_SECRET_KEY.search(key):
        return not (value.isalpha() and _is_word(value))
    if _is_ordinary(value):
        return bool(_WORD_AND_NUMBER.fullmatch(value)) and not _PUBLIC_KEY.search(key)
    if _PUBLIC_KEY.search(key):
        # `shop-482113` is a project's name, unless something in it is long and random.
        return any(len(each) >= 12 and not _is_word(each) for each in _SEPARATORS.split(value))
    return True


def _field(key: str, value: str, depth: int) -> Iterator[str]:
    """The credentials in one value of a structure."""
    value = value.strip()
    if len(value) < MIN_LENGTH:
        return
    parts = _parts(value, depth + 1)
    # A password may only look as if it had a structure.
    is_password = _names_a_secret(key) and not re.search(r"\n|://|^-----BEGIN |^\{\s*\"", value)
    yield from parts or ()
    if is_password or (parts is None and _is_credential(key, value)):
        yield value


def _json_fields(document: object) -> Iterator[Field]:
    pending = [("", document)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, list):
            pending.extend((key, each) for each in value)
        elif isinstance(value, dict):
            pending.extend((f"{key[-40:]}.{name}", inner) for name, inner in value.items())
            # A key may be a token too, as in a table of tokens and their users.
            yield from (("name", name) for name in value)


def _unquoted(value: str) -> str:
    if not (quoted := _LEADING_QUOTED.match(value)):
        return value.partition(" #")[0].lstrip("\"'")
    inner = quoted[0][1:-1]
    return inner.replace("''", "'") if value[0] == "'" else re.sub(r"\\([\"\\$`])", r"\1", inner)


def _settings(text: str) -> list[Field]:
    """The pairs of a query, a connection string, a cookie, or YAML's braces."""
    return [
        (key, _unquoted(value.removeprefix("{").removesuffix("}"))) for key, value in _SETTING.findall(text)
    ]


def _url_fields(url: re.Match[str]) -> Iterator[Field]:
    password = url["password"] or ""
    yield "password", password
    yield "password", unquote(password)
    # Without a real password, the user may be the token.
    yield "user" if len(password) >= MIN_LENGTH else "", unquote(url["user"] or "")
    *folders, last = url["path"].rstrip("/").split("/")
    yield from (("path", unquote(folder)) for folder in folders)
    yield "" if url[0].startswith(("http", "ws")) else "database", unquote(last)
    for pair in re.split(r"[?#&;]", url["query"]):
        key, equals, value = pair.partition("=")
        yield (key, unquote(value)) if equals and value.strip("=") else ("", unquote(pair))


def _line_fields(line: str) -> Iterator[Field]:
    """One line of dotenv, YAML, INI, TOML, XML or plain text."""
    line = line.strip().removeprefix("- ")
    is_comment = line.startswith(("# ", "; "))
    if login := _PGPASS.fullmatch(line):
        yield "password", login[1]
    elif not _URL.fullmatch(line) and (assignment := _ASSIGNMENT.fullmatch(line.lstrip("#; "))):
        key, value = assignment.groups()
        yield "name", key
        yield key, _unquoted(value)
    elif line.startswith("<") and line.endswith(">"):
        yield from _ELEMENT.findall(line)
        yield from _settings(line)
    elif is_comment:
        return
    elif passwords := _PASSWORD_WORD.findall(line):
        yield from (("password", each) for each in passwords)
    elif not _NO_VALUE.fullmatch(line):
        yield "code", _unquoted(line) if _LEADING_QUOTED.fullmatch(line.rstrip(",")) else line


def _authorization_fields(scheme: str, token: str) -> Iterator[Field]:
    yield "token", token
    if scheme.lower() == "basic":
        try:
            user, _, password = base64.b64decode(token, validate=True).decode().partition(":")
        except (binascii.Error, ValueError):
            return
        yield "user", user
        yield "password", password


def _fields(text: str) -> list[Field] | None:
    """The keys and values of text that has a structure."""
    if text.startswith(("{", "[", '"')):
        try:
            return list(_json_fields(json.loads(text, parse_int=str, strict=False)))
        except (ValueError, RecursionError):
            pass  # It may still be YAML or INI.
    if "\n" in text:
        lines = _BLOCK_SCALAR.sub(": ", text).splitlines()
        return [field for line in lines for field in _line_fields(line)]
    if url := _URL.fullmatch(text):
        return list(_url_fields(url))
    if authorization := _AUTHORIZATION.fullmatch(text):
        return list(_authorization_fields(*authorization.groups()))
    login = _PGPASS.fullmatch(text) or _BARE_LOGIN.fullmatch(text)
    if login and len(login[1]) >= MIN_LENGTH:
        return [("password", login[1])]
    if text.startswith("machine ") and (passwords := _PASSWORD_WORD.findall(text)):
        return [("password", each) for each in passwords]
    if text.startswith("<") and (elements := _ELEMENT.findall(text)):
        return [*elements, *_settings(text)]
    if text.startswith("--") and (options := _OPTION.findall(text)):
        rest = _OPTION.sub("", text).split()
        return [*((key, _unquoted(value)) for key, value in options), *(("", word) for word in rest)]
    if text.startswith(("{", "[")) and (pairs := _QUOTED_PAIR.findall(text)):  # A Python or Ruby literal.
        rest = re.findall(r"[^\s,:{}\[\]\"']+", _QUOTED_PAIR.sub("", text))
        return [*((key, _unquoted(value)) for _, key, value in pairs), *(("", word) for word in rest)]
    settings = _settings(text)
    if len(settings) > 1 and all(_is_ordinary(key) for key, _ in settings):
        # In a connection string, only a semicolon ends a password.
        whole = [pair.partition("=") for pair in text.split(";")] if ";" in text else []
        return settings + [(key, _unquoted(value)) for key, _, value in whole if _names_a_secret(key)]
    return None


def _pair(text: str, depth: int) -> list[str] | None:
    """`user:password` or `NAME=value`. Either may as well be one password that holds such a character."""
    if _ADDRESS.fullmatch(text) or _DATE.fullmatch(text):
        return None
    if assignment := _ASSIGNMENT.fullmatch(text):
        name = assignment[1]
        key = assignment[1]
        value = _unquoted(assignment[2])
    elif login := _LOGIN.fullmatch(text):
        name = login[1]
        key = "password" if depth == 0 else ""
        value = login[2]
    else:
        return None
    parts = list(_field(key, value, depth))
    if not parts:
        return None
    is_only_a_name = _is_ordinary(name) and (len(name) >= _LONG_NAME or value not in parts or " " in text)
    return parts if is_only_a_name else [*parts, text, *_field("user", name, depth)]


def _parts(text: str, depth: int) -> list[str] | None:
    """The credentials in text that has a structure; None for text that has none."""
    if depth > _MAX_DEPTH:
        return None
    is_document = text.startswith(("{", "["))
    if not is_document and (bodies := _PEM.findall(text)):
        bodies = [re.sub(r"(?:\\[rn]|\s)+", "\n", body).strip() for body in bodies]
        last_lines = [line for body in bodies for line in body.split() if len(line) < RUN_LENGTH]
        rest = _PEM.sub("\n", text).replace("\\n", "\n")
        return [*bodies, *last_lines, *(_parts(rest, depth + 1) or ())]
    if (fields := _fields(text)) is None:
        return _pair(text, depth)
    return [part for key, value in dict.fromkeys(fields) for part in _field(key, value, depth)]


def _decoded_credentials(credential: str) -> list[str]:
    """Those of text that is kept in base64, such as a service account's file or a Kubernetes secret."""
    if not _BASE64.fullmatch(credential):
        return []
    try:
        text = base64.b64decode(credential.rstrip("=") + "==").decode().strip()
    except ValueError:
        return []
    if not "".join(text.split()).isprintable():
        return []
    parts = _parts(text, 0)
    if parts is None:
        return [text] if _is_credential("", text) else []
    return parts


def _pieces(credential: str) -> list[str]:
    """What is left whole when a list of keys is split, or when a tool garbles all that isn't ASCII."""
    if _LIST.fullmatch(credential):
        pieces = re.split(r"[,;] ?", credential)
    else:
        pieces = [] if credential.isascii() else _ASCII_STRETCH.findall(credential)
    return [piece.strip() for piece in pieces if not _is_ordinary(piece)]


def credentials_in(value: str) -> list[str]:
    """What is masked by itself, and in any long run. For a value with no structure, that is all of it."""
    text = value.strip()
    parts = _parts(text, 0)
    if parts is None:
        parts = [] if _ADDRESS.fullmatch(text) else [text]
    parts += [inner for part in parts for inner in _decoded_credentials(part)]
    parts += [piece for part in parts for piece in _pieces(part)]
    return [part for part in dict.fromkeys(parts) if len(part) >= MIN_LENGTH]
