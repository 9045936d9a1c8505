#!/bin/sh
# Usage: install_conda_tools.sh NAME PACKAGE...   Installs programs from conda-forge into .tools/NAME/bin.
set -eu
cd "$(dirname "$0")/.."

folder=.tools/$1
shift
[ "$(cat "$folder/.packages" 2>/dev/null)" != "$*" ] || exit 0
for installer in micromamba mamba conda; do
    if command -v $installer >/dev/null; then
        rm -rf "$folder"
        $installer create --quiet --yes --prefix "$PWD/$folder" --override-channels --channel conda-forge "$@"
        echo "$*" >"$folder/.packages"
        exit 0
    fi
done
echo "These tests need $* from conda-forge. Install micromamba, then try again." >&2
exit 1
