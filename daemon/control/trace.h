/* The result of `trace`, written a part at a time as that of `status` is. */
#pragma once

#include "daemon/base/output.h"
#include "daemon/control/filter.h"

/* The members that are there come first, so one that goes meanwhile is found in the archive. */
struct trace {
    struct filter filter;
    uint64_t space;
    uint64_t number; /* of that space, or 0 before the first */
    uint32_t ref;    /* of its next member, or 0 */
    bool in_archive;
    uint64_t sequence;   /* of the last archived member */
    bool member_written; /* one has been, at least */

    struct span *spans; /* of the member that is being written; NULL before the first part */
    size_t count;
    size_t written;
    bool in_member;
};

/* Writes the next part, from a trace that has only its filter set. Returns true after the last. */
bool trace_write(struct trace *trace, struct output *output);

void trace_clear(struct trace *trace);
