"""The one format of everything encrypted: a format byte, the key's id, a nonce, AES-256-GCM's output."""

import hmac
import json
import os
from enum import StrEnum
from typing import NoReturn

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES = 32
_FORMAT = b"\x01"
_ID_BYTES = 16
_NONCE_BYTES = 12
_TAG_BYTES = 16
_HEADER_BYTES = len(_FORMAT) + _ID_BYTES
OVERHEAD_BYTES = _HEADER_BYTES + _NONCE_BYTES + _TAG_BYTES


class Purpose(StrEnum):
    """Part of the associated data, so that nothing decrypts as something else. These are stored."""

    TENANT_KEY = "tenant key"
    SECRET = "secret"
    CONNECTION = "connection"
    RUN_DATA = "run data"
    DATA_KEY = "data key"
    HELD_SECRETS = "held secrets"
    SESSION_TOKEN = "session token"


# What a ciphertext is, whose, and under which name and version. It decrypts in no other place.
Place = tuple[Purpose, str, str, int]


class Undecryptable(Exception):
    """Damaged, or made with another key or for another place."""


def key_id_of(ciphertext: bytes) -> bytes:
    if len(ciphertext) < OVERHEAD_BYTES or not ciphertext.startswith(_FORMAT):
        raise Undecryptable
    return ciphertext[len(_FORMAT) : _HEADER_BYTES]


def fingerprint(material: bytes) -> bytes:
    return hmac.digest(material, b"sealrun root key id", "sha256")[:_ID_BYTES]


class Key:
    __slots__ = ("_cipher", "_material", "id")

    def __init__(self, id: bytes, material: bytes) -> None:
        self.id = id
        self._cipher = AESGCM(material)
        self._material = material

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Key can't be pickled or copied")

    def keyed_hash(self, data: bytes) -> bytes:
        """Tells equal plaintexts apart from others, without letting anyone test a guess."""
        subkey = hmac.digest(self._material, b"sealrun keyed hash", "sha256")
        return hmac.digest(subkey, data, "sha256")

    def encrypt(self, plaintext: bytes, place: Place) -> bytes:
        header = _FORMAT + self.id
        nonce = os.urandom(_NONCE_BYTES)
        return header + nonce + self._cipher.encrypt(nonce, plaintext, header + json.dumps(place).encode())

    def decrypt(self, ciphertext: bytes, place: Place) -> bytes:
        if key_id_of(ciphertext) != self.id:
            raise Undecryptable
        body = _HEADER_BYTES + _NONCE_BYTES
        header = ciphertext[:_HEADER_BYTES]
        nonce = ciphertext[_HEADER_BYTES:body]
        try:
            return self._cipher.decrypt(nonce, ciphertext[body:], header + json.dumps(place).encode())
        except InvalidTag:
            raise Undecryptable from None
