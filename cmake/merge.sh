#!/bin/sh
# Usage: merge.sh OUTPUT OBJECT...
# Makes the one object of the static library. Its internal names become local, so that they cannot
# clash with a program's. Its interface becomes hidden, so that a plug-in does not export it.
set -eu
output=$1
shift
"$LD" -r -o "$output.all" "$@"
"$OBJCOPY" --localize-hidden "$output.all"
"$NM" --defined-only --extern-only "$output.all" |
    awk '{ printf "__asm__(\".globl %s; .hidden %s\");\n", $3, $3 }' |
    "$CC" -c -x c -o "$output.hidden" -
"$LD" -r -o "$output" "$output.all" "$output.hidden"
