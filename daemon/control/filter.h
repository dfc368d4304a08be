/* What a caller of the control socket may see, and has asked to. */
#pragma once

#include <fnmatch.h>
#include <string.h>

#include "daemon/life/access.h"

struct filter {
    const struct caller *caller;
    char space[NAME_SIZE]; /* empty for any */
    char name[NAME_SIZE];
    char pattern[NAME_SIZE];
    enum {
        SHARED_OR_NOT,
        ONLY_SHARED,
        ONLY_PRIVATE
    } sharing;
    bool by_uid; /* of the private spaces */
    uint32_t uid;
    bool has_since;
    int64_t since; /* a date */
};

static inline bool filter_passes_space(const struct filter *filter, uint32_t owner,
                                       const char *space)
{
    bool owner_fits =
        owner == OWNER_SHARED
            ? filter->sharing == ONLY_SHARED || (!filter->sharing && !filter->by_uid)
            : filter->sharing != ONLY_SHARED && (!filter->by_uid || filter->uid == owner);
    return owner_fits && (!filter->space[0] || strcmp(filter->space, space) == 0) &&
           caller_may_see(filter->caller, owner, space);
}

static inline bool filter_passes_name(const struct filter *filter, const char *name)
{
    return (!filter->name[0] || strcmp(filter->name, name) == 0) &&
           (!filter->pattern[0] || strcmp(filter->pattern, name) == 0 ||
            (name[0] && fnmatch(filter->pattern, name, 0) == 0));
}
