-- The live runners, so that any of them can pass a call on to the one that holds a run or a session.
CREATE TABLE runners (
    address text PRIMARY KEY,
    id text NOT NULL,
    seen_time timestamptz NOT NULL DEFAULT now()
);
CREATE VIEW live_runners AS SELECT id, address FROM runners WHERE seen_time > now() - interval '15 seconds';

-- A row is written before its blob, `values/v1/TENANT/ID`, so that no blob is ever without one.
CREATE TABLE stored_values (
    tenant text NOT NULL,
    id text NOT NULL,
    is_file boolean NOT NULL,
    name text NOT NULL,
    content_type text NOT NULL,
    url text NOT NULL,
    size_bytes bigint NOT NULL DEFAULT 0,
    sha256 text, -- Null until the blob is whole.
    expire_time timestamptz, -- Null while a table's rows are in it.
    PRIMARY KEY (tenant, id)
);
CREATE INDEX ON stored_values (expire_time);

CREATE TABLE named_tables (
    tenant text NOT NULL,
    name text COLLATE "C" NOT NULL,
    value_id text NOT NULL,
    row_count bigint NOT NULL,
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name),
    FOREIGN KEY (tenant, value_id) REFERENCES stored_values ON DELETE CASCADE
);
CREATE INDEX ON named_tables (tenant, value_id);

CREATE TABLE sessions (
    id text PRIMARY KEY,
    tenant text NOT NULL,
    runner_id text NOT NULL,
    turn bigint GENERATED ALWAYS AS IDENTITY,
    state text NOT NULL CHECK (state IN ('waiting', 'open', 'closed', 'expired')),
    update_time timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON sessions (tenant, state);

CREATE TABLE runs (
    id text PRIMARY KEY,
    tenant text NOT NULL,
    runner_id text NOT NULL,
    create_time timestamptz NOT NULL,
    status smallint, -- A sealrun.runner.v1.Status; null while it runs.
    record bytea NOT NULL -- A sealrun.runner.v1.RunRecord.
);
CREATE INDEX ON runs (tenant, create_time, id);

CREATE TABLE monthly_usage (
    tenant text NOT NULL,
    month text NOT NULL,
    run_count bigint NOT NULL,
    wall_microseconds bigint NOT NULL,
    cpu_microseconds bigint NOT NULL,
    peak_memory_bytes bigint NOT NULL,
    PRIMARY KEY (tenant, month)
);

CREATE TABLE requests (
    tenant text NOT NULL,
    id text NOT NULL,
    digest bytea NOT NULL, -- Of the step.
    token_id text NOT NULL,
    runner_id text NOT NULL,
    part_count integer, -- Null until all its events are kept.
    expire_time timestamptz NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX ON requests (expire_time);

-- Decrypted and joined, the parts are ExecuteResponse messages, each after its size in 4 big-endian bytes.
CREATE TABLE request_parts (
    tenant text NOT NULL,
    request_id text NOT NULL,
    number integer NOT NULL,
    ciphertext bytea NOT NULL,
    PRIMARY KEY (tenant, request_id, number),
    FOREIGN KEY (tenant, request_id) REFERENCES requests ON DELETE CASCADE
);
