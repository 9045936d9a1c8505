"""A package's document in npm's registry API, with tarballs that lead back to the mirror."""

import re
from urllib.parse import unquote

import msgspec

from sealrun_net.errors import NetworkError
from sealrun_net.registries import Registry
from sealrun_runner.egress.client import Url
from sealrun_runner.egress.mirror.registries import NotInRegistry, RegistryReader

# Nothing else is passed on: with the operator's token, the rest of the API tells of the account.
_PATH = re.compile(
    r"/(?:(?P<scope>@\w[\w.-]*)/)?(?P<name>\w[\w.-]*)(?P<tarball>/-/(?:@\w[\w.-]*/)?\w[\w.+-]*\.tgz)?",
    re.ASCII,
)
_ABBREVIATED = b"application/vnd.npm.install-v1+json"

# Most of a document is carried over unparsed.
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def locate(reader: RegistryReader, path: str) -> tuple[Registry, str, bool]:
    """The registry and URL that serve a path, and whether it is a tarball's, as a lock file names it."""
    if not (asked := _PATH.fullmatch(unquote(path))):
        raise NotInRegistry("The mirror serves only packages and their tarballs.")
    if not (registry := reader.registries.npm_scopes.get(asked["scope"], reader.registries.npm)):
        raise NetworkError("This server knows no npm registry. Set SEALRUN_NPM_REGISTRY.")
    scope = asked["scope"] + ("/" if asked["tarball"] else "%2f") if asked["scope"] else ""
    return registry, f"{registry.url}{scope}{asked['name']}{asked['tarball'] or ''}", bool(asked["tarball"])


def _redirected(reader: RegistryReader, registry: Registry, home: Url, version: msgspec.Raw) -> object:
    try:
        fields = _fields(version)
        dist = msgspec.json.decode(fields["dist"], type=dict[str, object])
        tarball = Url.parse(str(dist["tarball"]))
    except (msgspec.DecodeError, KeyError, NetworkError):
        return version
    if tarball.authority != home.authority:  # A publisher may have chosen it, so the step's policy decides.
        return version
    path = reader.tickets.issue(registry, home.origin + tarball.target, "package.tgz")
    return {**fields, "dist": {**dist, "tarball": f"http://{reader.mirror_host}{path}"}}


async def package_document(reader: RegistryReader, registry: Registry, url: str, accept: bytes) -> bytes:
    wanted = _ABBREVIATED + b", application/json;q=0.8" if _ABBREVIATED in accept else b"application/json"
    _, content = await reader.page(registry, url, wanted)
    try:
        document = _fields(content)
        versions = _fields(document.get("versions", b"{}"))
    except msgspec.DecodeError:
        raise NetworkError(f"The registry at {registry.host} sent no package document.") from None
    home = Url.parse(registry.url)
    changed = {number: _redirected(reader, registry, home, each) for number, each in versions.items()}
    return msgspec.json.encode({**document, "versions": changed})
