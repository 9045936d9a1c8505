"""The grammar of one line of a spec. What passes is rewritten in a normal form that can't be a flag."""

import contextlib
import re

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

MAX_LINE = 256
MAX_PIP_LINE = 2048  # With its marker, but not its hashes.
_MAX_PARENTHESES = 32

NPM_NAME = re.compile(r"(?:@[a-z0-9][\w.-]*/[\w][\w.-]*|[a-z0-9][\w.-]*)", re.ASCII | re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(whl|zip|egg|tgz|tbz|txz|tlz|tar|tar\.\w+)$", re.IGNORECASE)
_HASH_OPTION = re.compile(r"[ \t]--hash[= \t]")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_EXACT_PIN = re.compile(r"[a-z0-9-]+(\[.*\])?==[\w.!+-]+")
_MARKER_TEXT = re.compile(r"""[\w \t.*+!<>=~,()'"-]+""", re.ASCII)
_NPM_TAG = re.compile(r"[a-z][a-z0-9._-]*", re.IGNORECASE | re.ASCII)
_NPM_BOUND = re.compile(
    r"(?:[<>]=?|=|\^|~>?)?v?(?:\d+|[xX*])(?:\.(?:\d+|[xX*])){0,2}(?:-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?",
    re.ASCII,
)
_DEBIAN = re.compile(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9][a-z0-9-]*)?(=[0-9][A-Za-z0-9.+:~-]*)?")


class BadRequirement(ValueError):
    """Says why, in words that follow a line's number."""


def _refuse_other_sources(line: str) -> None:
    if line.startswith("-"):
        raise BadRequirement("installer options aren't allowed")
    if re.search(r"(^|[@\s])(git[+:@]|hg\+|svn\+|bzr\+|github:|gitlab:|bitbucket:|gist:)", line):
        raise BadRequirement("version control references aren't allowed")
    if "://" in line:
        raise BadRequirement("URLs aren't allowed")
    if re.search(r"(^|@\s*)(\.|/|~/|~$|\\|file:|link:|workspace:)", line):
        raise BadRequirement("local paths aren't allowed")
    if re.search(r"[`$&(){}'\"\\]", line.replace("(", "").replace(")", "")) and ";" not in line:
        raise BadRequirement("shell syntax isn't allowed")
    if not (line.isascii() and line.replace("\t", " ").isprintable()):
        raise BadRequirement("only printable ASCII is allowed")


def pip_requirement(line: str) -> str:
    """In normal form: the name and versions, then any `; marker`, then any hashes."""
    line, *hashes = _HASH_OPTION.split(line)
    if len(line) > MAX_PIP_LINE:
        raise BadRequirement(f"longer than {MAX_PIP_LINE} characters")
    wanted, has_marker, marker = line.partition(";")
    normal = _pip_versions(wanted.strip())
    if hashes and not _EXACT_PIN.fullmatch(normal):
        raise BadRequirement("`--hash` needs an exact version, like `pandas==2.2.3`")
    if has_marker:
        normal += f"; {_pip_marker(marker)}"
    digests = sorted({each.strip().lower() for each in hashes})
    if not all(map(_DIGEST.fullmatch, digests)):
        raise BadRequirement("not a hash like `--hash=sha256:` and 64 hexadecimal digits")
    return " --hash=".join([normal, *digests])


def _pip_marker(text: str) -> str:
    # Nothing in a marker may read as a comment, an option or a variable in a requirements file.
    if _MARKER_TEXT.fullmatch(text) and not re.search(r"\s-", text) and text.count("(") <= _MAX_PARENTHESES:
        with contextlib.suppress(InvalidMarker):
            return str(Marker(text))
    raise BadRequirement('only an environment marker may follow `;`, like `python_version < "3.12"`')


def split_hashes(requirement: str) -> tuple[str, list[str]]:
    """A requirement in normal form without its hashes, and those."""
    plain, *hashes = requirement.split(" --hash=")
    return plain, hashes


def _pip_versions(line: str) -> str:
    _refuse_other_sources(line)
    if len(line) > MAX_LINE:
        raise BadRequirement(f"longer than {MAX_LINE} characters")
    if "@" in line:
        raise BadRequirement("`@` isn't allowed; pin with `==`")
    if "/" in line:
        raise BadRequirement("local paths aren't allowed")
    if re.search(r"\s--?[a-z]", line):
        raise BadRequirement("installer options aren't allowed")
    try:
        parsed = Requirement(line)
    except InvalidRequirement:
        raise BadRequirement("not a package name with optional versions, like `pandas>=2`") from None
    if not all(name[-1].isalnum() for name in (parsed.name, *parsed.extras)):
        raise BadRequirement("a name must end in a letter or digit")
    if _ARCHIVE.search(parsed.name):
        raise BadRequirement("local files aren't allowed")
    if not re.fullmatch(r"[\w.*+!<>=~,-]*", str(parsed.specifier)) or _ARCHIVE.search(str(parsed.specifier)):
        raise BadRequirement("not a valid version")  # `===` takes any text.
    extras = ",".join(sorted(map(canonicalize_name, parsed.extras)))
    bracketed = f"[{extras}]" if extras else ""
    return f"{canonicalize_name(parsed.name)}{bracketed}{parsed.specifier}"


def pip_name(requirement: str) -> str:
    return re.split(r"[^a-z0-9-]", requirement, maxsplit=1)[0]


def split_npm(requirement: str) -> tuple[str, str]:
    """The name and the range, which may be empty."""
    name, _, versions = requirement[1:].partition("@")
    return requirement[:1] + name, versions


def npm_name(requirement: str) -> str:
    return split_npm(requirement)[0]


def _npm_range(text: str) -> str:
    if _NPM_TAG.fullmatch(text) and not _ARCHIVE.search(text):
        return text
    choices = [re.sub(r"([<>=^~])\s+", r"\1", choice).split() for choice in text.split("||")]
    for bounds in choices:
        plain = bounds[::2] if len(bounds) == 3 and bounds[1] == "-" else bounds
        if not plain or not all(_NPM_BOUND.fullmatch(b) and not _ARCHIVE.search(b) for b in plain):
            raise BadRequirement("not a version, range or tag, like `axios@^1.6`")
    return " || ".join(" ".join(bounds) for bounds in choices)


def npm_requirement(line: str) -> str:
    if re.search(r"(^|@)\s*npm:", line):
        raise BadRequirement("npm aliases aren't allowed")
    _refuse_other_sources(line)
    name, versions = (part.strip() for part in split_npm(line))
    if "/" in versions or ("/" in name and not name.startswith("@")):
        raise BadRequirement("paths and repositories aren't allowed")
    if not NPM_NAME.fullmatch(name) or len(name) > 214 or name.lower() == "node_modules":
        raise BadRequirement("not a package name with an optional version, like `axios@^1.6`")
    if _ARCHIVE.search(name):
        raise BadRequirement("local files aren't allowed")
    versions = versions and _npm_range(versions)
    return name if versions in ("", "latest") else f"{name}@{versions}"


def debian_package(line: str) -> str:
    _refuse_other_sources(line)
    if re.search(r"[*?\[\]]", line):
        raise BadRequirement("globs aren't allowed")
    if re.search(r"[;|<>()]", line):
        raise BadRequirement("shell syntax isn't allowed")
    if re.search(r"\s", line):
        raise BadRequirement("whitespace isn't allowed: one package a line")
    if "/" in line or line.endswith(".deb"):
        raise BadRequirement("paths aren't allowed")
    # To apt, a final `-` means "remove this package".
    if not _DEBIAN.fullmatch(line) or line.endswith("-") or debian_name(line).endswith(("-", ".")):
        raise BadRequirement("not of the form `package[:architecture][=version]`")
    return line


def debian_name(package: str) -> str:
    return re.split(r"[:=]", package, maxsplit=1)[0]
