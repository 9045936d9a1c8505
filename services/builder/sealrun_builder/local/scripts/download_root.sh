# With the host's apt: downloads the packages in "$@" and all that they need, and unpacks them into $ROOT.
set -eu
mkdir -p /tmp/apt/lists/partial /tmp/apt/cache/archives/partial
: >/tmp/apt/status
apt="apt-get -qq -o Dir::State::status=/tmp/apt/status -o Debug::NoLocking=true"
$apt update
$apt install --download-only '?essential' "$@"

cd "$ROOT"
for folder in bin sbin lib lib64; do
    mkdir -p "usr/$folder"
    ln -s "usr/$folder" "$folder"
done
for package in /tmp/apt/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" >/tmp/files.tar
    tar --extract --keep-directory-symlink --no-same-owner --file /tmp/files.tar \
        --exclude './usr/share/doc/*' --exclude './usr/share/locale/*' --exclude './usr/share/man/*'
done
