#!/bin/sh
# Writes the Go client's stubs to clients/go/gen. With --check, fails if the committed ones are stale.
set -eu
cd "$(dirname "$0")/.."

# Debian's generators, and not those on PATH: each version writes other text, and a newer one needs a newer gRPC.
scripts/install_system_packages.sh protoc-gen-go protoc-gen-go-grpc
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
guest/bundling/node_modules/.bin/buf generate --template clients/go/buf.gen.yaml --output "$fresh"

if [ "${1-}" != --check ]; then
    rm -rf clients/go/gen
    cp -R "$fresh/gen" clients/go/gen
elif ! diff -rq "$fresh/gen" clients/go/gen; then
    echo "The Go client's stubs are stale. Run \`make generate\`." >&2
    exit 1
fi
