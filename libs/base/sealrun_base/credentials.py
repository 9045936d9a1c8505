"""The one reader of keys, tokens and URLs that come from a setting or from a file.

Editors, `echo` and secret stores add a line end or a byte order mark, which is no part of the credential.
"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sealrun_base.errors import StartupError
from sealrun_base.files import sync_folder
from sealrun_base.secret import Secret
from sealrun_base.settings import KIB, Settings

_MAX_FILE_BYTES = 64 * KIB


@dataclass(frozen=True, slots=True)
class Credential:
    """Where a credential is. A file is read anew each time, since a rotation may replace it."""

    label: str  # The variable's name or the file's path, for messages.
    value: Secret | None = None
    path: Path | None = None
    is_ours: bool = False  # The file is in the data folder, and the server may write it.

    def read(self) -> Secret | None:
        """Returns None only if a file of our own hasn't been made yet. Raises StartupError."""
        if self.path is None:
            return None if self.value is None else _trimmed(self.value.reveal())
        try:
            with self.path.open("rb") as file:
                data = file.read(_MAX_FILE_BYTES)
        except OSError as error:
            if self.is_ours and isinstance(error, FileNotFoundError):
                return None
            raise StartupError(f"Can't read {self.label}: {error.strerror}.") from None
        return _trimmed(data.decode(errors="replace"))

    def write(self, text: Secret) -> None:
        """Write with mode 0600, whole or not at all, and to disk before the database depends on it."""
        assert self.is_ours and self.path is not None
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _replace(self.path, f"{text.reveal()}\n".encode())
        except OSError as error:
            raise StartupError(f"Can't write {self.label}: {error.strerror}.") from None


def given_credential(settings: Settings, name: str) -> Credential | None:
    """The setting `name`, or else the file that the setting `name_file` names, if either is set."""
    variable = f"SEALRUN_{name.upper()}"
    if (value := getattr(settings, name)) is not None:
        return Credential(variable, value=Secret(value.get_secret_value()))
    if (path := getattr(settings, f"{name}_file")) is not None:
        return Credential(f"{path} ({variable}_FILE)", path=path)
    return None


def given_or_own_credential(settings: Settings, name: str) -> Credential:
    """What the operator gave, or else the file of that name in the data folder."""
    own = settings.data_dir / name.replace("_", "-")
    return given_credential(settings, name) or Credential(str(own), path=own, is_ours=True)


def _trimmed(text: str) -> Secret:
    return Secret(text.removeprefix("\N{BYTE ORDER MARK}").strip())


def _replace(path: Path, data: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)
