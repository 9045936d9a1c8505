"""A jail's /etc: generated, plus the few parts of the host's that programs need and that tell nothing."""

import os
from pathlib import Path

from sealrun_sandbox.images.layout import Mount
from sealrun_sandbox.jail.spec import HOSTNAME, STEP_UID, Entry, File, Symlink

STEP_HOME = "/home/step"
NAME_SERVER = "127.0.0.53"

_GENERATED = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\n"
    f"step:x:{STEP_UID}:{STEP_UID}:step:{STEP_HOME}:/bin/bash\n"
    "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
    "group": f"root:x:0:\nstep:x:{STEP_UID}:\nnogroup:x:65534:\n",
    "hostname": f"{HOSTNAME}\n",
    "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
    "resolv.conf": f"nameserver {NAME_SERVER}\n",
}
_FROM_HOST = (
    "alternatives",
    "ld.so.cache",
    "services",
    "protocols",
    "mime.types",
    "os-release",
    "debian_version",
    "fonts",
    "ImageMagick-[0-9]",
    "java-*-openjdk/security/java.security",
    # Certificate authorities, as Debian, Fedora, Arch and Alpine keep them. Never the keys beside them.
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "pki/tls/cert.pem",
    "pki/tls/certs/ca-bundle.crt",
    "pki/tls/openssl.cnf",
    "pki/ca-trust/extracted",
    "ca-certificates/extracted",
    "crypto-policies/back-ends",
)
# As deep as /etc, so that relative links out of it still hold.
_IMAGE_ETC = "/.etc"


def etc_entries(root: Path | None, host_network: bool) -> list[Entry]:
    """/etc for the default image, or for a Debian root."""
    generated = {name: text.encode() for name, text in _GENERATED.items()}
    if host_network:
        for name in ("hosts", "resolv.conf"):
            if (path := Path("/etc", name)).is_file():
                generated[name] = path.read_bytes()
    entries: list[Entry] = [File(f"/etc/{name}", content) for name, content in generated.items()]
    if root is not None:
        names = sorted(set(os.listdir(root / "etc")) - set(generated))
        links = [Symlink(f"/etc/{name}", f"{_IMAGE_ETC}/{name}") for name in names]
        return [*entries, Mount(root / "etc", _IMAGE_ETC), *links]
    for pattern in _FROM_HOST:
        for path in sorted(Path("/etc").glob(pattern)):
            if path.is_dir():
                entries.append(Mount(path.resolve(), str(path)))
            elif os.access(path, os.R_OK):
                # A copy: every mount is paid for again in each step's namespace.
                entries.append(File(str(path), path.read_bytes()))
    return entries
