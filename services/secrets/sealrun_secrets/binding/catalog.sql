-- The catalog: what exists, and which source holds each value. The policy reads nothing else about a secret.
-- It passes `source`, `key_id` and `ciphertext` on without looking into them, apart from counting their bytes.
-- PostgreSQL inlines these views, so each use of one is a look-up by key.
secret_entries AS NOT MATERIALIZED (
    SELECT tenant, name, version, allowed_hosts, allow_in_url, expire_time,
        'vault' AS source, key_id, ciphertext
    FROM secrets JOIN secret_versions USING (tenant, name, version)
), secret_names AS NOT MATERIALIZED (
    SELECT tenant, name FROM secrets
), version_entries AS NOT MATERIALIZED (
    SELECT tenant, name, version, 'vault' AS source, key_id, ciphertext FROM secret_versions
), connection_entries AS NOT MATERIALIZED (
    SELECT tenant, name, version, settings, token_key, token_scheme, private, sandbox_disabled, governed,
        'vault' AS source, key_id, ciphertext
    FROM connections
)
