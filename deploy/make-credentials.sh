#!/bin/sh
# Usage: make-credentials.sh FILE   Writes a new root key, tokens and database password as NAME=VALUE lines.
set -eu

file=${1:?Name the file to write, such as deploy/.env}
if [ -e "$file" ]; then
    echo "$file exists. Replacing its root key would lose every secret." >&2
    exit 1
fi
umask 077
for name in ROOT_KEY ADMIN_TOKEN PLATFORM_TOKEN RUNNER_TOKEN BUILDER_TOKEN DATABASE_PASSWORD; do
    echo "SEALRUN_$name=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
