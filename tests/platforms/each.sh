#!/bin/sh
# Usage: each.sh TESTS_PROGRAM NAME...
# Runs those tests, on the platform itself, which may have no shell but busybox's.
program=$1
shift
passed=0 skipped=0 failed=0
for name; do
    output=$("$program" "$name" 2>&1)
    case $? in
    0) passed=$((passed + 1)) ;;
    77) skipped=$((skipped + 1)) && echo "SKIPPED $name: ${output##*skipped: }" ;;
    *) failed=$((failed + 1)) && printf 'FAILED %s\n%s\n' "$name" "$output" ;;
    esac
done
echo "$passed passed, $skipped skipped, $failed failed"
[ "$passed" -gt 0 ] && [ "$failed" = 0 ]
