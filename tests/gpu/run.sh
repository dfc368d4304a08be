#!/usr/bin/env bash
# Runs the GPU scenarios and the latency table on the real driver, from a bundle that ./dev made.
# Exits with 77 if there is no GPU.
set -euo pipefail
cd "$(dirname "$0")"
export LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

status=0
gpu=$(tests/gpu-probe) || status=$?
if ((status == 77)); then
    echo "SKIPPED, nothing was run: $gpu"
fi
((status == 0)) || exit "$status"
echo "GPU: $gpu"

passed=0 failed=0 skipped=0

# attempt NAME COMMAND...
attempt() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    case $status in
    0) passed=$((passed + 1)) && echo "passed   $1" ;;
    77) skipped=$((skipped + 1)) && echo "skipped  $1" ;;
    *) failed=$((failed + 1)) && printf 'FAILED   %s\n%s\n' "$1" "$output" ;;
    esac
}

# A parked stream that is never released should not take minutes to show.
export CK_TIMEOUT_MULTIPLIER=${CK_TIMEOUT_MULTIPLIER:-0.15}
names=$(tests/shmsync-gpu-tests --list)
for name in ${names:?}; do
    attempt "$name" tests/shmsync-gpu-tests "$name"
done
attempt example_gpu_ping_pong timeout 60 ./shmsync run -- examples/gpu_ping_pong

echo
timeout 240 tests/shmsync-gpu-bench || failed=$((failed + 1))
echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0))
