#!/usr/bin/env bash
# Usage: pythons.sh VERSION...
# Installs the wheel in dist/ into each Python, and tests it in a root whose glibc is 2.28.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/build-platforms
sysroot=$work/wheel-tools/$(uname -m)-conda-linux-gnu/sysroot
read -ra files <<<"${FILES:-objects once buffers channels queues interpreters}"
files=("${files[@]/#/tests/python/test_}")

if ! unshare --map-root-user --mount true 2>/dev/null; then
    echo "dev: SKIPPED: this user may not create namespaces" >&2
    exit 77
fi

in_old_root() {
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --map-root-user --mount sh -ec '
        root=$1 && shift
        for folder in /proc /dev /tmp "$PWD"; do
            mkdir -p "$root$folder" && mount --rbind "$folder" "$root$folder"
        done
        exec unshare --root "$root" --wd "$PWD" "$@"' sh "$sysroot" "$@"
}

for version; do
    python=$work/python$version/bin/python
    tests/platforms/conda.sh "$work/python$version" "python=$version" pip libstdcxx
    pip=("$python" -m pip install --quiet --root-user-action ignore)
    "${pip[@]}" pytest pytest-timeout numpy ml_dtypes uvloop
    "${pip[@]}" --force-reinstall --no-deps dist/*manylinux*.whl
    in_old_root "$python" -c 'import os, sys; print(sys.version.split()[0], "on", os.confstr("CS_GNU_LIBC_VERSION"))' |
        grep 'on glibc 2\.28$'
    in_old_root "$python" -m pytest -q -m 'not heavy and not exhaustive' "${files[@]/%/.py}"
done
