CREATE TABLE tools (
    tenant text NOT NULL,
    name text COLLATE "C" NOT NULL,
    etag text NOT NULL,
    search_text text NOT NULL, -- Its title, name and description, case-folded.
    summary bytea NOT NULL, -- A sealrun.runner.v1.Tool without its code, etag and times.
    code bytea NOT NULL, -- UTF-8; `text` can't hold a NUL.
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name)
);
