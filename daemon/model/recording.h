/* Reading a member's recording (shm/recording.h), which may hold any nonsense. */
#pragma once

#include "daemon/model/member.h"
#include "shm/recording.h"

/* The spans that are under way, in no order. Their texts are clean, and their peers end. */
struct open_spans {
    const struct member *member; /* NULL until they are read */
    bool recorded;               /* it has a recording */
    size_t count;
    struct open_row rows[OPEN_SPANS];
};

/* Returns false if the member has no recording. */
bool recording_read_head(const struct member *member, struct recording_head *head);

/* Does nothing if `open` has this member's already. */
void recording_read_open(const struct member *member, struct open_spans *open);

/*
 * Stores all its spans, with dates for times, and returns how many. Those that are not over are
 * marked SPAN_OPEN, and end now or with the member.
 */
size_t recording_read_all(const struct member *member, struct span spans[RECORDING_SPANS]);

/* Makes the text fit to show. */
void span_clean(struct span *span);
