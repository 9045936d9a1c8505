#!/bin/sh
# Writes TypeScript, Go and Java stubs to stubs/, with the generators on PATH or else Debian's.
set -eu
cd "$(dirname "$0")/.."

missing=""
command -v protoc >/dev/null || missing="$missing protobuf-compiler"
command -v protoc-gen-go >/dev/null || missing="$missing protoc-gen-go"
command -v protoc-gen-go-grpc >/dev/null || missing="$missing protoc-gen-go-grpc"
command -v grpc_java_plugin >/dev/null || missing="$missing protobuf-compiler-grpc-java-plugin"
# shellcheck disable=SC2086
[ -z "$missing" ] || scripts/install_system_packages.sh $missing

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
cp -R protos/sealrun "$source"
case $(protoc --version) in
"libprotoc 3."*) # It predates this option, on which its Java generator aborts.
    find "$source" -name '*.proto' -exec sed -i 's/ \[debug_redact = true\]//' {} +
    ;;
esac
guest/bundling/node_modules/.bin/buf generate "$source"
