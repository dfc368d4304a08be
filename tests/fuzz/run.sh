#!/usr/bin/env bash
# Usage: run.sh DIR [SECONDS]
#
# Runs each fuzzer in DIR from its seeds: for SECONDS, or else for a fixed number of runs from a
# fixed random seed. An input that fails is left in DIR, and the fuzzer replays it as its argument.
# $FUZZERS names those to run, if not all.
set -euo pipefail
dir=$1
declare -A runs=([adoption]=1500 [config]=50000 [control]=20000 [decoder]=200000 [requests]=1500)

# A fuzzer that crashes cannot remove its regions. Its state file says which they are.
sweep() {
    local state
    for state in "$scratch"/*/shmsyncd.state; do
        [[ -s $state ]] || continue
        rm -f "/dev/shm/shmsync.$(od -An -tx8 -j16 -N8 "$state" | tr -d ' ')".*
    done
    rm -rf "$scratch"
}
scratch=$(mktemp -d)
trap sweep EXIT

for name in ${FUZZERS:-${!runs[@]}}; do
    limits=(-seed=1 -runs="${runs[$name]}")
    [[ -z ${2:-} ]] || limits=(-max_total_time="$2")
    corpus=$scratch/$name
    mkdir "$corpus"

    # Leaks are looked for at the exit. After each run it would cost more than the run does.
    if ! TMPDIR=$scratch SHMSYNC_FUZZ_SEEDS=$corpus "$dir/fuzz-$name" "${limits[@]}" -max_len=4096 \
        -detect_leaks=0 -timeout=30 -artifact_prefix="$dir/$name-" "$corpus" 2>"$scratch/log"; then
        grep -v '^#[0-9]*\s*\(NEW\|REDUCE\|pulse\)\|NEW_FUNC' "$scratch/log" >&2
        exit 1
    fi
    echo "$name: $(grep '^#.*DONE' "$scratch/log")"
done
