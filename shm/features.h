/*
 * What has been added to layout 1 and wire 1. A bit keeps its meaning for ever.
 *
 * A daemon tells each connection which of these it has; the first release has none. A catalog lists
 * those without which its contents would be misread.
 */
#pragma once

#include "shm/base.h"

enum feature {
    FEATURE_HINTS = 1 << 0,          /* the flags in HANDLE_HINTS */
    FEATURE_EXISTING = 1 << 1,       /* the flag SHMSYNC_EXISTING */
    FEATURE_EXPECT_PROCESS = 1 << 2, /* the request WIRE_EXPECT_PROCESS */
    FEATURE_REPLACE = 1 << 3,        /* the request WIRE_REPLACE */
    FEATURE_MESSAGES = 1 << 4,       /* channels, queues and events */
    FEATURE_CLUSTER = 1 << 5,        /* the cluster's kinds, hidden members and WIRE_FOREIGN */
    FEATURE_AFTER_LAST
};

#define FEATURES_KNOWN ((uint32_t)(2 * (FEATURE_AFTER_LAST - 1) - 1))
