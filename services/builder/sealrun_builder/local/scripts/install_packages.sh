# Inside a Debian root: brings it up to date and installs the packages in "$@".
set -eu
mkdir -p /tmp/apt/lists/partial /tmp/apt/cache/archives/partial
for architecture in $ARCHITECTURES; do
    case "$architecture" in
    all | any | native | "$(dpkg --print-architecture)") ;;
    *) dpkg --add-architecture "$architecture" ;;
    esac
done
apt-get -qq update
apt-get -qq upgrade
apt-get -q install --allow-downgrades --no-remove -- "$@"
for alias in $ALIASES; do
    ln -sf "/usr/bin/${alias#*=}" "/usr/local/bin/${alias%=*}"
done
