#!/bin/sh
# Install what Dropline and its tests need: the missing system packages, then the project in .venv.
# Safe to run again. PYTHON names the interpreter to use. --real and --panel add what `make test-real`
# and `make test-panel` need.
set -eu
cd "$(dirname "$0")"

has() { command -v "$1" >/dev/null 2>&1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Debian ships Python without ensurepip, which `venv` needs.
find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    return 1
}

missing=""
has git || missing="$missing git"
has make || missing="$missing make"
has bwrap || [ "$(uname)" != Linux ] || missing="$missing bubblewrap"
has strace || [ "$(uname)" != Linux ] || missing="$missing strace"   # tells what a cached install depends on
has nsenter || [ "$(uname)" != Linux ] || missing="$missing util-linux"
has ssh-keygen || if has apt-get; then missing="$missing openssh-client"; else missing="$missing openssh"; fi
has git-lfs || missing="$missing git-lfs"
has vim || missing="$missing vim"   # the tests save files with it
has systemd-analyze || [ "$(uname)" != Linux ] || missing="$missing systemd"   # the tests check units with it
has ps || missing="$missing procps"
has tmux || missing="$missing tmux"   # the tests drive `review` in it
[ "${1:-}" != --real ] || has npm || missing="$missing nodejs npm"
[ "${1:-}" != --real ] || has sshd || [ -x /usr/sbin/sshd ] || missing="$missing openssh-server"
[ "${1:-}" != --real ] || has dovecot || [ -x /usr/sbin/dovecot ] ||
    if has apt-get; then missing="$missing dovecot-imapd"; else missing="$missing dovecot"; fi
[ "${1:-}" != --real ] || has redis-server ||
    if has apt-get; then missing="$missing redis-server"; else missing="$missing redis"; fi
[ "${1:-}" != --real ] || has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ||
    if has apt-get; then missing="$missing postgresql"; else missing="$missing postgresql-server"; fi
[ "${1:-}" != --panel ] || has chromium || has chromium-browser || missing="$missing chromium"
find_python || missing="$missing python3"

if [ -n "$missing" ]; then
    echo "Installing:$missing"
    if has apt-get; then
        case $missing in *python3) missing="$missing python3-venv" ;; esac
        as_root apt-get update -q
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ca-certificates $missing
    elif has dnf; then
        as_root dnf install -y $missing
    else
        echo "setup.sh knows only apt-get and dnf. Install these yourself, and run it again:$missing" >&2
        exit 1
    fi
fi

if ! find_python; then
    echo "Dropline needs Python 3.11 or newer, with venv. Install one, then run: PYTHON=/path/to/python ./setup.sh" >&2
    exit 1
fi

.venv/bin/python -m pip --version >/dev/null 2>&1 || "$python" -m venv --clear .venv
.venv/bin/python -m pip install -q -c constraints.txt -e '.[dev]'
touch .venv/installed
echo "Dropline is installed in .venv. Next: . .venv/bin/activate"
