#!/usr/bin/env bash
# Runs a copy of build-gpu/ on the test driver, with no network, and with neither the checkout nor
# the libraries that a GPU machine may lack. Exits with 77 where it cannot make namespaces.
# Usage, from the checkout: rehearse.sh DRIVER_DIR VENV [NAME...]
set -euo pipefail

if [[ $1 != --inside ]]; then
    isolate=(unshare --mount --net)
    ((EUID == 0)) || isolate+=(--map-root-user)
    "${isolate[@]}" true || exit 77
    away=$(mktemp -d)
    trap 'rmdir "$away"' EXIT
    "${isolate[@]}" "$0" --inside "$away" "$@"
    exit
fi

away=$2 checkout=$PWD
mount -t tmpfs tmpfs "$away"
mkdir "$away"/{driver,venv}
cp -a build-gpu "$away"
cp -L "$3/libcuda.so.1" "$away/driver"
mount --bind "$4" "$away/venv"
cd "$away"
mount -t tmpfs tmpfs "$checkout"

# The programs that hide the libraries may need them, so they are hidden by one that is running.
venv/bin/python - <<'END'
import ctypes, fcntl, re, socket, struct, subprocess

SIOCSIFFLAGS, UP, MS_BIND = 0x8914, 1, 4096
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
known = subprocess.check_output(["/sbin/ldconfig", "-p"])
for path in re.findall(rb"=> (\S+/lib(?:systemd|uv|cjson|check|subunit)\.so\.\d+)", known):
    assert ctypes.CDLL(None).mount(b"/dev/null", path, None, MS_BIND, None) == 0
END
LD_LIBRARY_PATH=$away/driver PYTHON=$away/venv/bin/python exec build-gpu/run.sh "${@:5}"
