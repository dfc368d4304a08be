#!/usr/bin/env bash
# Searches every state of a Spin model.
#
#   check.sh MODEL EXPECTED [SWITCH...]
#
# EXPECTED is "sound", or what must be found wrong: "hang", or the name of a property. Each SWITCH,
# such as MEMBERS=2, is defined for the preprocessor. An unexpected error is replayed step by step.
set -euo pipefail

model=$(realpath "$1")
expected=$2
switches=("${@:3}")
switches=("${switches[@]/#/-D}")

if ! command -v spin >/dev/null; then
    echo "skipped: spin is not installed" >&2
    exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# A kill is a rendezvous in an `unless`, for which partial order reduction is not valid.
spin "${switches[@]}" -a "$model"
# Most broken variants are found in less time than it takes to optimise their verifier.
level=$([[ $expected == sound ]] && echo 1 || echo 0)
cc -O"$level" -w -DSAFETY -DNOREDUCE -DMEMLIM=1024 -o pan pan.c
./pan -n -w23 -m10000 | tee report

# The verifier exits with 0 whatever it found, and counts no error when it runs into a limit.
verdict() {
    if grep -q '^pan:1: invalid end state' report; then
        echo hang
    elif grep -q '^pan:1: assertion violated' report; then
        sed -n 's/^pan:1: assertion violated \(.*\) (at depth.*/\1/p' report
    elif grep -qiE 'too small|not completed|out of memory|MEMLIM' report; then
        echo incomplete
    elif grep -q '^Full statespace search' report && grep -q 'errors: 0$' report; then
        echo sound
    else
        echo unknown
    fi
}

found=$(verdict)
[[ $found == "$expected" ]] && exit 0
if [[ -e ${model##*/}.trail ]]; then
    spin "${switches[@]}" -p -k "${model##*/}.trail" "$model"
fi
echo "expected: $expected; found: $found" >&2
exit 1
