#!/bin/sh
# Installs the programs that sealrun needs from the system, or says how. Further packages are arguments.
set -eu

missing=""
command -v bwrap >/dev/null || missing="$missing bubblewrap"
command -v jq >/dev/null || missing="$missing jq"
for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(uname)" != Linux ]; then
    echo "sealrun's sandbox needs Linux. Use a Linux virtual machine or container." >&2
    exit 1
fi
if command -v apt-get >/dev/null; then
    install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends$missing"
elif command -v dnf >/dev/null; then
    install="dnf install -y$missing"
elif command -v pacman >/dev/null; then
    install="pacman -S --noconfirm$missing"
elif command -v apk >/dev/null; then
    install="apk add$missing"
else
    echo "Install these with your package manager, then try again:$missing" >&2
    exit 1
fi

if [ "$(id -u)" = 0 ]; then
    sh -c "$install"
elif sudo -n true 2>/dev/null; then
    sudo sh -c "$install"
else
    printf 'sealrun needs%s. Run this, then try again:\n\n  sudo sh -c "%s"\n' "$missing" "$install" >&2
    exit 1
fi
