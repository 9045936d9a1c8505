-- Copies of the secrets that stored data may hold, since those must be masked after a rotation or a
-- deletion too. Runs with the same secrets share a row, which goes when nothing refers to it.
CREATE TABLE held_secrets (
    tenant text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,  -- A keyed hash of the plaintext.
    version integer NOT NULL DEFAULT 0,  -- Always 0. Rotation treats all encrypted rows alike.
    key_id uuid NOT NULL REFERENCES tenant_keys,
    ciphertext bytea NOT NULL,  -- A sealrun.secrets.v1.HeldSecrets.
    PRIMARY KEY (tenant, name)
);
CREATE INDEX ON held_secrets (key_id);

-- What a recent run's data may hold. Another runner may store its result, or a retry may, much later.
CREATE TABLE run_secrets (
    tenant text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,  -- Empty for data of unknown origin.
    held text COLLATE "C" NOT NULL,
    expire_time timestamptz NOT NULL,
    PRIMARY KEY (tenant, run_id),
    FOREIGN KEY (tenant, held) REFERENCES held_secrets
);
CREATE INDEX ON run_secrets (tenant, held);
CREATE INDEX ON run_secrets (expire_time);

CREATE TABLE data_keys (
    tenant text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,  -- The id of a stored value, file or table.
    version integer NOT NULL DEFAULT 0,  -- Always 0.
    key_id uuid NOT NULL REFERENCES tenant_keys,
    ciphertext bytea NOT NULL,
    held text COLLATE "C",
    PRIMARY KEY (tenant, name),
    FOREIGN KEY (tenant, held) REFERENCES held_secrets
);
CREATE INDEX ON data_keys (key_id);
CREATE INDEX ON data_keys (tenant, held) WHERE held IS NOT NULL;
