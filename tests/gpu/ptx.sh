#!/usr/bin/env bash
# The device header compiles for an architecture, and its accesses have the right scope and order.
# Usage: ptx.sh NVCC ARCHITECTURE
set -euo pipefail
cd "$(dirname "$0")"

ptx=$(mktemp)
trap 'rm -f "$ptx"' EXIT
"$1" -I../../include -arch="sm_$2" -Werror all-warnings -ptx kernels.cu -o "$ptx"

kernel() {
    awk -v start=".entry $1(" 'index($0, start) { on = 1 } on { print } on && /^}/ { exit }' "$ptx"
}

# expect KERNEL PATTERN
expect() {
    grep -qE "$2" <<<"$(kernel "$1")" || { echo "$1 lacks $2" && exit 1; }
}

# forbid KERNEL PATTERN
forbid() {
    ! grep -E "$2" <<<"$(kernel "$1")" || { echo "$1 must not have $2" && exit 1; }
}

expect take 'ld\.acquire\.sys\.global\.u64'
forbid take 'ld\.relaxed|st\.(release|relaxed)'
expect peek 'ld\.relaxed\.sys\.global\.u64'
expect give 'st\.release\.sys\.global\.u64'
expect give 'st\.relaxed\.sys\.global\.u64'
expect relay 'st\.release\.sys\.global\.u64'
forbid relay '\.relaxed'
expect crash 'trap'
for name in take peek give relay; do
    forbid "$name" '\.nc\b|\.(gpu|cta|cluster)\b|\batom\.|\bred\.|\btrap\b'
done
