/* The result of the `status` method; docs/programs.md lists its fields. */
#pragma once

#include <cJSON.h>
#include <sys/types.h>

/* Root and the daemon's user see every space, and other callers their own. */
cJSON *status_build(uid_t caller);
