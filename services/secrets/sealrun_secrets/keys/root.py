"""The root keys that this replica holds. The database says which one is current, so replicas agree."""

import base64
import contextlib
import os
import re

from sealrun_base.credentials import Credential
from sealrun_base.database import Connection
from sealrun_base.errors import StartupError, Unavailable
from sealrun_base.secret import Secret
from sealrun_secrets.keys.envelope import KEY_BYTES, Key, fingerprint

_HEX = re.compile(r"[0-9a-fA-F]{64}")
_BASE64 = re.compile(r"[\w+/-]{43}=?", re.ASCII)


def _parse(text: Secret, label: str) -> dict[str, Key]:
    keys = {}
    for word in re.sub(r"#.*", "", text.reveal()).replace(",", " ").split():
        if _HEX.fullmatch(word):
            material = bytes.fromhex(word)
        elif _BASE64.fullmatch(word):
            material = base64.urlsafe_b64decode(word + "=")
        else:
            raise StartupError(
                f"{label} must hold root keys of 32 bytes in base64 or hex: `openssl rand -base64 32`."
            )
        key = Key(fingerprint(material), material)
        keys[key.id.hex()] = key
    if not keys:
        raise StartupError(f"{label} holds no root key.")
    return keys


class RootKeys:
    def __init__(self, source: Credential) -> None:
        self._source = source
        self._keys: dict[str, Key] = {}

    def _load(self) -> list[str]:
        """The ids that the source has now. Keys that it no longer has stay usable until a restart."""
        text = self._source.read()
        found = {} if text is None else _parse(text, self._source.label)
        self._keys |= found
        return list(found)

    def _add_one(self) -> None:
        """The earlier keys stay in the file: backups of the database need them."""
        new = base64.b64encode(os.urandom(KEY_BYTES)).decode()
        earlier = self._source.read()
        self._source.write(Secret(f"{new}\n{earlier.reveal()}" if earlier else new))

    def get(self, key_id: str) -> Key:
        if key_id not in self._keys:  # Another replica may have rotated to a key that is new in the file.
            with contextlib.suppress(StartupError):
                self._load()
        if key_id not in self._keys:
            raise Unavailable(
                "ROOT_KEY_MISSING", f"This replica of the secrets service lacks the root key {key_id}."
            )
        return self._keys[key_id]

    async def current(self, connection: Connection) -> Key:
        """It stays current until the transaction ends, so a rotation can't miss what it wraps."""
        return self.get(await connection.fetchval("SELECT id FROM root_key FOR SHARE"))

    def next_id(self) -> str:
        """The key to rotate to. Blocks on the disk."""
        if self._source.is_ours:
            self._add_one()
        return self._load()[0]

    async def adopt(self, connection: Connection) -> None:
        """Make the first key of a new database, or prove that we hold those of an existing one."""
        rows = await connection.fetch("SELECT id FROM root_key UNION SELECT root_key_id FROM tenant_keys")
        held = self._load()
        label = self._source.label
        if not rows:
            await connection.execute(
                "INSERT INTO root_key (id) VALUES ($1)", held[0] if held else self.next_id()
            )
        elif missing := sorted({row["id"] for row in rows} - set(held)):
            found = f"{label} has only {', '.join(held)}" if held else f"{label} doesn't exist"
            raise StartupError(
                f"Wrong root key: this database's secrets need the root key {' and '.join(missing)}, and"
                f" {found}. Restore that key there, or give it in SEALRUN_ROOT_KEY or SEALRUN_ROOT_KEY_FILE."
                " Nothing was changed."
            )
