"""Our own vault as a secret source."""

from collections.abc import Sequence

from sealrun_base.errors import DataLoss
from sealrun_base.secret import Secret
from sealrun_secrets.keys.envelope import Purpose
from sealrun_secrets.keys.tenant import Decryptor, TenantKeys
from sealrun_secrets.sources import Entry, Role


class VaultSource:
    """An entry brings its ciphertext and its wrapped key along, so fetching needs no further query."""

    NAME = "vault"  # This is the `source` of its entries in binding/catalog.sql.

    def __init__(self, keys: TenantKeys) -> None:
        self._keys = keys

    async def fetch(self, tenant: str, entries: Sequence[Entry]) -> list[Secret | None]:
        decrypt = Decryptor(self._keys, tenant)
        values: list[Secret | None] = []
        for entry in entries:
            purpose = Purpose.CONNECTION if entry.role is Role.CONNECTION else Purpose.SECRET
            try:
                values.append(Secret(decrypt(purpose, entry.row).decode()))
            except DataLoss:
                # If a damaged earlier version failed the bind, putting the secret again wouldn't mend it.
                if entry.role is not Role.EARLIER:
                    raise
                values.append(None)
        return values
