-- A build is its own queue entry, so its state and its place in the queue can never disagree.
CREATE TABLE builds (
    id text PRIMARY KEY,
    tenant text NOT NULL,
    key text NOT NULL,  -- Equal for equal recipes on equal parents. A rebuild is a newer row with the same.
    summary text NOT NULL,
    recipe jsonb NOT NULL,
    parent jsonb,  -- The product that it adds to.
    shared_on text,  -- For base packages on first use: the parent's image, whose other steps may use this too.
    state text NOT NULL CHECK (state IN ('queued', 'building', 'ready', 'failed')),
    attempts integer NOT NULL DEFAULT 0,  -- Also tells the builder that holds it from one that lost it.
    failures integer NOT NULL DEFAULT 0,
    failure jsonb,
    product jsonb,
    layers text[] NOT NULL DEFAULT '{}',  -- The digests that it keeps from being collected.
    create_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    start_time timestamptz,
    end_time timestamptz,
    due_time timestamptz,  -- Queued: since when. Building: the end of its lease. Failed: its retry.
    use_time timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX builds_by_key ON builds (tenant, key);
CREATE INDEX builds_by_age ON builds (tenant, create_time, id);
CREATE INDEX builds_by_start ON builds (tenant, start_time);
CREATE INDEX builds_unfinished ON builds (tenant, due_time) WHERE state <> 'ready';
CREATE INDEX builds_shared ON builds (tenant, shared_on) WHERE shared_on IS NOT NULL;
CREATE INDEX builds_by_layer ON builds USING gin (layers);

CREATE TABLE build_logs (
    build_id text NOT NULL REFERENCES builds ON DELETE CASCADE,
    attempt integer NOT NULL,
    position integer NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (build_id, attempt, position)
);

-- The row with the empty name is the tenant's Function base.
CREATE TABLE sandboxes (
    tenant text NOT NULL,
    name text COLLATE "C" NOT NULL,
    ecosystem text NOT NULL,
    spec jsonb NOT NULL,
    etag text NOT NULL,
    build_id text NOT NULL REFERENCES builds,
    previous_id text REFERENCES builds,  -- A ready build that serves until a rebuild is ready.
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name)
);
CREATE INDEX sandboxes_by_build ON sandboxes (build_id);
CREATE INDEX sandboxes_by_previous ON sandboxes (previous_id);

-- A row is written before its blob and removed after it, so no blob is ever forgotten.
CREATE TABLE layers (
    tenant text NOT NULL,
    digest text NOT NULL,
    use_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, digest)
);
