#!/usr/bin/env bash
# Stores a secret and runs two steps with grpcurl and jq, against a `sealrun serve` on this machine.
set -euo pipefail

data_dir=${SEALRUN_DATA_DIR:-${XDG_DATA_HOME:-$HOME/.local/share}/sealrun}
address=$(cat "$data_dir/address")
SEALRUN_TOKEN=${SEALRUN_TOKEN:-$(cat "$data_dir/admin-token")}
export SEALRUN_TOKEN

# The request comes on stdin and grpcurl expands the token itself, so `ps` shows neither.
call() {
    # shellcheck disable=SC2016
    grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${SEALRUN_TOKEN}' -d @ "$address" "$1"
}

call sealrun.secrets.v1.SecretsService/PutSecret >/dev/null <<'JSON'
{"name": "GRPCURL_EXAMPLE_KEY", "value": "sk-example-4f9a1c77"}
JSON
trap 'call sealrun.secrets.v1.SecretsService/DeleteSecret >/dev/null <<<"{\"name\": \"GRPCURL_EXAMPLE_KEY\"}"' EXIT

# Run answers once. A value is JSON text, so it is a string inside this JSON.
call sealrun.runner.v1.RunnerService/Run <<'JSON' | jq -r '.outcome | .status, .result.json'
{"step": {"code": "return {total: params.n * 2}", "inputs": {"n": {"json": "21"}}}}
JSON

# Execute streams. The secret is masked in the logs.
call sealrun.runner.v1.RunnerService/Execute <<'JSON' | jq -j '.stdout // (.outcome // empty | .status + "\n")'
{"step": {"language": "LANGUAGE_PYTHON", "code": "print('the key is', {{GRPCURL_EXAMPLE_KEY}})"}}
JSON
