"""Keys and tokens that come from a setting, from the operator's file, or from a file of our own."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sealrun_base.errors import StartupError
from sealrun_base.secret import Secret
from sealrun_base.settings import KIB
from sealrun_secrets.settings import SecretsSettings

_MAX_FILE_BYTES = 64 * KIB


@dataclass(frozen=True, slots=True)
class Source:
    label: str  # For messages: the variable's name or the file's path.
    value: Secret | None = None
    path: Path | None = None
    is_ours: bool = False  # We may write the file.

    def read(self) -> Secret | None:
        """None if our own file hasn't been made."""
        if self.path is None:
            return self.value
        try:
            with self.path.open("rb") as file:
                data = file.read(_MAX_FILE_BYTES)
        except OSError as error:
            if self.is_ours and isinstance(error, FileNotFoundError):
                return None
            raise StartupError(f"Can't read {self.label}: {error.strerror}.") from None
        return Secret(data.decode("utf-8-sig", errors="replace").strip())

    def write(self, text: Secret) -> None:
        """With mode 0600, whole or not at all, and on disk before the database comes to depend on it."""
        assert self.is_ours and self.path is not None
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _replace(self.path, f"{text.reveal()}\n".encode())
        except OSError as error:
            raise StartupError(f"Can't write {self.label}: {error.strerror}.") from None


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
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def source_of(settings: SecretsSettings, name: str) -> Source:
    """The setting `name`, else the file that `name_file` gives, else a file in the data folder."""
    value, path = getattr(settings, name), getattr(settings, f"{name}_file")
    variable = f"SEALRUN_{name.upper()}"
    if value is not None and path is not None:
        raise StartupError(f"Set {variable} or {variable}_FILE, not both.")
    if value is not None:
        return Source(variable, value=Secret(value.get_secret_value().strip()))
    if path is not None:
        return Source(f"{path} ({variable}_FILE)", path=path)
    own = settings.data_dir / name.replace("_", "-")
    return Source(str(own), path=own, is_ours=True)
