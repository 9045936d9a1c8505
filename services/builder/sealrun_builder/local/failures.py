"""Reads the end of a failed installer's output, to find the kind of failure and the package at fault."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from sealrun_builder.import_table import package_meant_by
from sealrun_builder.recipe import BuildFailed, FailureKind, PackageSource

_NAME = r"(?P<package>[A-Za-z0-9][\w.-]*[A-Za-z0-9]|[A-Za-z0-9])"
_NPM_NAME = r"(?P<package>(?:@[\w.-]+(?:/|%2[fF]))?[\w.-]+)"
_DEBIAN_NAME = r"(?P<package>[a-z0-9][a-z0-9+.-]+)"
_RATE_LIMITED = r"\b429 +Too Many Requests|\bE429\b|HTTP Error 429"

# The first that matches holds.
_RULES: dict[PackageSource, Sequence[tuple[FailureKind, str]]] = {
    PackageSource.PIP: (
        (FailureKind.OTHER, rf"Hash mismatch for `{_NAME}"),
        (FailureKind.OTHER, rf"Failed to (?:download and )?build `{_NAME}"),
        (FailureKind.TIMED_OUT, r"operation timed out|network timeout"),
        (FailureKind.OTHER, r"could not be queried due to|returned a 403"),
        (FailureKind.NO_SUCH_PACKAGE, rf"{_NAME}(?:\[\S*\])? was not found in the package registry"),
        (FailureKind.NO_SUCH_PACKAGE, rf"there are no versions of {_NAME}(?:\[\S*\])? "),
        (FailureKind.NO_MATCHING_VERSION, rf"there (?:is no version|are no versions) of {_NAME}"),
        (FailureKind.NO_MATCHING_VERSION, rf"{_NAME}\S* (?:has|have) no (?:usable )?wheels"),
        (FailureKind.NO_MATCHING_VERSION, rf"does not satisfy Python\S* and (?:all versions of )?{_NAME}"),
        (
            FailureKind.NO_MATCHING_VERSION,
            rf"only {_NAME}\S* is available and (?:you require|\S+ depends on) (?P=package)[^ ]*, we",
        ),
        (FailureKind.CONFLICT, rf"depends? on {_NAME}.* (?:depends? on|you require) (?P=package)[<>=!~]"),
        (FailureKind.CONFLICT, rf"you require {_NAME}\S* and (?P=package)[<>=!~]"),
        (FailureKind.CONFLICT, r"No solution found"),
    ),
    PackageSource.NPM: (
        (FailureKind.NO_SUCH_PACKAGE, rf"404 +(?:The requested resource )?'{_NPM_NAME}@"),
        (FailureKind.NO_MATCHING_VERSION, rf"No matching version found for {_NPM_NAME}@"),
        (
            FailureKind.NO_MATCHING_VERSION,
            rf"(?:No versions available for|Unsupported platform for) {_NPM_NAME}",
        ),
        (FailureKind.CONFLICT, rf"code ERESOLVE.*?Found: {_NPM_NAME}@"),
        (FailureKind.CONFLICT, r"code ERESOLVE"),
        (FailureKind.OTHER, rf"(?:error|ERR!) path \S*node_modules/{_NPM_NAME} "),
        (FailureKind.TIMED_OUT, r"code (?:ETIMEDOUT|ERR_SOCKET_TIMEOUT|EIDLETIMEOUT)|network timeout"),
    ),
    PackageSource.APT: (
        (FailureKind.NO_SUCH_PACKAGE, rf"Unable to locate package {_DEBIAN_NAME}"),
        (FailureKind.NO_MATCHING_VERSION, rf"Version '[^']*' for '{_DEBIAN_NAME}\S*' was not found"),
        (FailureKind.NO_SUCH_PACKAGE, rf"Package '{_DEBIAN_NAME}\S*' has no installation candidate"),
        (FailureKind.CONFLICT, rf"have unmet dependencies: {_DEBIAN_NAME}"),
        (FailureKind.CONFLICT, r"Packages need to be removed but remove is disabled"),
        (FailureKind.OTHER, rf"dpkg: error processing package {_DEBIAN_NAME}"),
        (FailureKind.TIMED_OUT, r"Connection timed out"),
    ),
    PackageSource.CONDA: (
        (FailureKind.NO_MATCHING_VERSION, r"Cannot solve|No candidates were found"),
        (FailureKind.TIMED_OUT, r"timed out"),
    ),
    PackageSource.MANAGED_CLI: ((FailureKind.TIMED_OUT, r"timed out"),),
}
_HEADLINES = {
    FailureKind.NO_SUCH_PACKAGE: "The registry has no package {}.",
    FailureKind.NO_MATCHING_VERSION: "No version of {} matches.",
    FailureKind.CONFLICT: "The requirements on {} conflict.",
    FailureKind.RATE_LIMITED: "The registry is limiting requests for {}.",
    FailureKind.TIMED_OUT: "The download of {} timed out.",
    FailureKind.OTHER: "Installing {} failed.",
}
_NOISE = re.compile(
    r"^npm (?:error|ERR!) ?|A complete log of this run.*|^npm warn.*|[\u00d7\u2500-\u257f\u25b6]+", re.M
)
_FIRST_INDEX = re.compile(r"`(\S+)` was found on \S+ but not at the requested version")
_QUOTED = 500


def explain(source: PackageSource, output_tail: str, package: str = "") -> BuildFailed:
    text = " ".join(output_tail[-16_000:].split())
    rules = [(FailureKind.RATE_LIMITED, _RATE_LIMITED), *_RULES[source]]
    kind = FailureKind.OTHER
    for candidate, pattern in rules:
        if found := re.search(pattern, text):
            kind = candidate
            package = found.groupdict().get("package") or package
            break
    if not package and (
        url := re.search(rf"(?:Failed to fetch:? `?|GET )https?://\S*?/{_NPM_NAME}/?[` ]", text)
    ):
        package = url["package"] if source is not PackageSource.APT else ""
        if source is PackageSource.PIP and re.search(r"\.(whl|metadata|tar\.gz|zip)$", package):
            package = canonicalize_name(re.split(r"-\d", package)[0])
    package = re.sub("%2f", "/", package, flags=re.I)
    headline = _HEADLINES[kind].format(package or "the packages")
    if source is PackageSource.PIP and (meant := package_meant_by(package)):
        headline += f" Did you mean {meant}, which is imported by that name?"
    if kind is FailureKind.NO_SUCH_PACKAGE:
        return BuildFailed(headline, kind, package)
    if source is PackageSource.PIP and (first := _FIRST_INDEX.search(text)):
        # uv's own hint recommends an option that would let the public index replace private packages.
        reason = f"{first[1]} comes only from the first index that has it, and that one lacks the version."
        return BuildFailed(f"{headline} {reason}", kind, package)
    if source is PackageSource.PIP and "Hash mismatch for" in text:
        return BuildFailed(f"{headline} Its file has none of the hashes that were given.", kind, package)
    quoted = " ".join(_NOISE.sub("", output_tail).split())
    # The proxy's own line says more than the status that the installer reports.
    from_proxy = re.search(r"Can't reach \S+: .*|Installers may .*", output_tail)
    if from_proxy and kind is FailureKind.OTHER:
        quoted = from_proxy[0]
    elif len(quoted) > _QUOTED:
        quoted = "..." + quoted[-_QUOTED:]
    return BuildFailed(f"{headline} {quoted}", kind, package)
