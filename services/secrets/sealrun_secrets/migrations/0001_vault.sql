-- One row. It holds the root key's fingerprint; the key itself is never in the database.
CREATE TABLE root_key (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    id text NOT NULL,
    rotate_time timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tenants (
    name text COLLATE "C" PRIMARY KEY,
    settings jsonb NOT NULL DEFAULT '{}',  -- A TenantSettings, with the fields' own names.
    pending_purges text[],  -- Null unless the tenant is being deleted.
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tenant_keys (
    id uuid PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL REFERENCES tenants,
    root_key_id text NOT NULL,
    wrapped bytea NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    retire_time timestamptz
);
CREATE UNIQUE INDEX current_tenant_key ON tenant_keys (tenant) WHERE retire_time IS NULL;
CREATE INDEX ON tenant_keys (tenant);

CREATE TABLE secrets (
    tenant text COLLATE "C" NOT NULL REFERENCES tenants,
    name text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    description text NOT NULL,
    allowed_hosts text[] NOT NULL,
    allow_in_url boolean NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name)
);

CREATE TABLE secret_versions (
    tenant text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    key_id uuid NOT NULL REFERENCES tenant_keys,
    ciphertext bytea NOT NULL,
    creator_token_id text NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    expire_time timestamptz,
    PRIMARY KEY (tenant, name, version),
    FOREIGN KEY (tenant, name) REFERENCES secrets ON DELETE CASCADE
);
CREATE INDEX ON secret_versions (key_id);

CREATE TABLE connections (
    tenant text COLLATE "C" NOT NULL REFERENCES tenants,
    name text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    key_id uuid NOT NULL REFERENCES tenant_keys,
    ciphertext bytea NOT NULL,  -- The secret values, as one JSON object.
    value_keys text[] NOT NULL,
    settings jsonb NOT NULL,
    description text NOT NULL,
    token_key text NOT NULL,
    token_scheme text NOT NULL,
    private boolean NOT NULL,
    sandbox_disabled boolean NOT NULL,
    governed boolean NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name)
);
CREATE INDEX ON connections (key_id);

CREATE TABLE tokens (
    id text PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    hash bytea NOT NULL UNIQUE,  -- SHA-256: a token is random, so a slow hash would add nothing.
    tenant text COLLATE "C" REFERENCES tenants,
    description text NOT NULL,
    scopes text[] NOT NULL,
    secrets text[],  -- Null means all, as for tools.
    tools text[],
    -- Read at each start. Its row outlives a revocation, or a restart would bring it back.
    configured boolean NOT NULL DEFAULT false,
    create_time timestamptz NOT NULL DEFAULT now(),
    expire_time timestamptz,
    revoke_time timestamptz
);
CREATE INDEX ON tokens (tenant, position);

-- No foreign key: checking one would make every bind lock its tenant's row.
CREATE TABLE audit_events (
    tenant text COLLATE "C" NOT NULL,  -- Empty for the platform's own events.
    id bigint GENERATED ALWAYS AS IDENTITY,
    create_time timestamptz NOT NULL DEFAULT now(),
    actor_token_id text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    detail text NOT NULL DEFAULT '',
    secrets jsonb,  -- Versions by name.
    masked_secrets text[],
    connections text[],
    PRIMARY KEY (tenant, id)
);
CREATE INDEX ON audit_events (create_time);
