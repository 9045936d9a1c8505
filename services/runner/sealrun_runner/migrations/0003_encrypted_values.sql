-- An encrypted value's blob is `values/v2/TENANT/ID`, and its data key is in the secrets service.
-- A value is whole once it has either kind of checksum; `sha256` is null for an encrypted one.
ALTER TABLE stored_values
    -- Encrypted, since a short secret could be guessed from its plain checksum.
    ADD COLUMN encrypted_sha256 bytea,
    -- Whether the unencrypted `values/v1/TENANT/ID` may still exist.
    ADD COLUMN has_plain_blob boolean NOT NULL DEFAULT true,
    -- Whether that blob no longer matched its checksum when it was encrypted.
    ADD COLUMN is_damaged boolean NOT NULL DEFAULT false;
CREATE INDEX ON stored_values (tenant, id) WHERE has_plain_blob;
