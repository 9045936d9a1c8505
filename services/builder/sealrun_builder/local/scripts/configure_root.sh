# Inside a root that download_root.sh unpacked: installs the same packages properly, scripts and all.
set -eu
mkdir -p /var/lib/dpkg /etc/dpkg/dpkg.cfg.d
: >/var/lib/dpkg/status
cat >/etc/dpkg/dpkg.cfg.d/sealrun <<'END'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/*
path-exclude=/usr/share/man/*/*
END
# No package may start a service.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
ln -s mawk /usr/bin/awk

cd /tmp/apt/cache/archives
{
    dpkg --force-depends --install base-passwd_*.deb
    dpkg --force-depends --install base-files_*.deb
    rm /usr/bin/awk
    dpkg --force-depends --install mawk_*.deb
    dpkg --force-depends --unpack ./*.deb
    dpkg --force-configure-any --force-depends --configure --pending
} >/tmp/dpkg.log 2>&1 || {
    tail -n 60 /tmp/dpkg.log
    exit 1
}
echo 'man-db man-db/auto-update boolean false' | debconf-set-selections
# A step's own `pip install` can only write to its home.
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED
