/* Making one space of a cluster's, so that a wait can be followed from host to host. */
#pragma once

#include "client/cli/base/json.h"

/*
 * Moves the members, objects, waits and deaths of each space's `hosts` into it, and lists in
 * `unheard` those that gave none. Members get a `host`.
 */
void hosts_merge(cJSON *status);
