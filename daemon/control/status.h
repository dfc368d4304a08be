/*
 * The result of `status`, written a part at a time. So a large one neither holds up the news of a
 * death nor has to fit in memory.
 *
 * Between the parts anything may change. The place is kept as a space's id and a record's
 * reference, which stay meaningful because records never move.
 */
#pragma once

#include "daemon/base/output.h"
#include "daemon/control/filter.h"

#define STATUS_PART_SIZE ((size_t)64 << 10)

struct status {
    struct filter filter;
    bool begun;
    bool in_space;
    bool space_written; /* one has been, at least */
    uint64_t space;
    uint64_t number; /* of that space, or 0 before the first */
    unsigned section;
    bool section_empty;
    uint32_t ref; /* the last that was visited in this section, or 0 */
};

/* Writes the next part, from a status that has only its filter set. Returns true after the last. */
bool status_write(struct status *status, struct output *output);
