-- Each runner's part in a cap on what runs at once. It counts only while its runner is live.
CREATE TABLE cap_shares (
    key text NOT NULL, -- TENANT for its steps, or TENANT/TOOL for a tool's calls.
    runner_id text NOT NULL,
    held integer NOT NULL,
    wanted integer NOT NULL, -- 0 unless something waits for a slot there.
    waiting_since double precision, -- In seconds since 1970, as are the times below.
    PRIMARY KEY (key, runner_id)
);

-- The token bucket of each tenant that has a rate limit. A missing one is full.
CREATE TABLE rate_buckets (
    tenant text PRIMARY KEY,
    tokens double precision NOT NULL,
    update_time double precision NOT NULL,
    loans jsonb NOT NULL -- {RUNNER_ID: [TOKENS, EXPIRE_TIME]}
);

ALTER TABLE requests
    -- A claim that doesn't say, such as an older runner's, must be taken to have run.
    ADD COLUMN code_began boolean NOT NULL DEFAULT true,
    ADD COLUMN size_bytes bigint NOT NULL DEFAULT 0, -- What it counts against its tenant's storage.
    ADD COLUMN unkept_run_id text; -- Set if the run ended, but its outcome didn't fit that storage.
UPDATE requests SET size_bytes = parts.size_bytes
FROM (SELECT tenant, request_id, sum(length(ciphertext)) AS size_bytes FROM request_parts GROUP BY 1, 2) parts
WHERE (requests.tenant, requests.id) = (parts.tenant, parts.request_id);
