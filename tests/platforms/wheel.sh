#!/usr/bin/env bash
# Builds dist/*manylinux_2_28*.whl against that release of glibc, with the pinned libuv and cJSON.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/build-platforms/wheel-tools raw=$PWD/build-platforms/wheel machine=$(uname -m)
target=linux-${machine/x86_64/64}

# A new Python's headers are the harder case for an old Python.
tests/platforms/conda.sh "$tools" "gcc_impl_$target=13" "sysroot_$target=2.28" python=3.13 pip patchelf
"$tools/bin/python" -m pip install --quiet --root-user-action ignore auditwheel scikit-build-core
export PATH=$PATH:$tools/bin CC=$machine-conda-linux-gnu-gcc

# That compiler's own specs would have every program search its folder for libraries.
mkdir -p "$raw"
"$CC" -dumpspecs >"$raw/specs"
rm -f "$raw"/*.whl dist/*manylinux*.whl
LDFLAGS=-specs=$raw/specs "$tools/bin/python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$raw" \
    --config-settings build-dir="$raw/build" --config-settings cmake.define.CMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON .
auditwheel repair --only-plat --plat "manylinux_2_28_$machine" --wheel-dir dist "$raw"/*.whl
