#!/usr/bin/env bash
# Both libraries define exactly the functions that the headers declare, and a plug-in that holds
# the static one exports none of them.
# Usage: exports.sh INCLUDE_DIR SHARED_LIBRARY STATIC_LIBRARY
set -euo pipefail

declared=$(grep -h '^SHMSYNC_API' "$1"/*.h | grep -oE 'shmsync_[a-z_]+\(' | tr -d '(' | sort)

defined() {
    nm --defined-only --extern-only "$@" | awk 'NF == 3 && $2 != "A" { sub(/@.*/, "", $3); print $3 }' |
        sort
}

diff <(echo "$declared") <(defined --dynamic "$2")
diff <(echo "$declared") <(defined "$3")

plugin=$(mktemp)
trap 'rm -f "$plugin"' EXIT
cc -shared -fPIC -I "$1" -o "$plugin" -x c - -x none "$3" <<'END'
#include <shmsync.h>
const char *plugin_version(void) { return shmsync_version(); }
END
diff <(echo plugin_version) <(defined --dynamic "$plugin")

c++ -shared -fPIC -fvisibility=hidden -I "$1" -o "$plugin" -x c++ - -x none "$3" <<'END'
#include <shmsync.hpp>
extern "C" __attribute__((visibility("default"))) void plugin_run() { shmsync::Space().check(); }
END
diff <(echo plugin_run) <(defined --dynamic "$plugin" | grep 'plugin\|shmsync')
