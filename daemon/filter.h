/* What a caller of the control socket may see, and has asked to. */
#pragma once

#include <string.h>

#include "daemon/access.h"

struct filter {
    const struct caller *caller;
    char space[NAME_SIZE]; /* empty for any */
    char name[NAME_SIZE];
    bool by_owner;
    uint32_t owner;
};

static inline bool filter_passes_space(const struct filter *filter, uint32_t owner,
                                       const char *space)
{
    return (!filter->space[0] || strcmp(filter->space, space) == 0) &&
           (!filter->by_owner || filter->owner == owner) &&
           caller_may_see(filter->caller, owner, space);
}

static inline bool filter_passes_name(const struct filter *filter, const char *name)
{
    return !filter->name[0] || strcmp(filter->name, name) == 0;
}
