#!/usr/bin/env bash
# Puts in build-gpu/ what run.sh needs on a machine with a driver, Python and as new a C library.
# Usage, from the checkout: bundle.sh BUILD_DIR PYTHON
set -euo pipefail
build=$1 python=$2 bundle=build-gpu

rm -rf $bundle
mkdir -p $bundle/{lib,tests,examples}
cp tests/gpu/run.sh "$build"/{shmsyncd,shmsync} $bundle
cp "$build"/tests/{gpu-probe,shmsync-gpu-tests,shmsync-gpu-bench,kernels.fatbin} $bundle/tests
cp "$build"/examples/gpu_ping_pong $bundle/examples
ldd "$build"/{shmsyncd,shmsync,tests/shmsync-gpu-tests} |
    awk '$1 ~ /^lib(uv|cjson|shmsync|check|subunit)\./ { print $3 }' | sort -u |
    xargs cp -L -t $bundle/lib

"$python" -m pip wheel --quiet --no-deps --wheel-dir $bundle --config-settings build-dir="$build/wheel" .
# Its extensions are for this Python alone, and it works without them.
"$python" -m pip install --quiet --no-compile --target $bundle/packages aiohttp
find $bundle/packages -name '*.so' -delete

tests=(tests/python/test_gpu*.py tests/python/test_inference_server.py)
cp --parents pyproject.toml tests/{conftest.py,support/rig.py,gpu/stage.cu} "${tests[@]}" \
    examples/inference_server/*.py $bundle
PYTHONPATH=$build/python "$python" -m pytest --collect-only -q "${tests[@]}" \
    -k 'test_gpu or on_their_device' | grep -F :: >$bundle/python-tests
