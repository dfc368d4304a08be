/* Who is calling, which only the kernel can say, and which spaces are theirs. */
#pragma once

#include <sys/socket.h>

#include "daemon/model/space.h"

struct caller {
    struct ucred peer;
    int socket; /* lent; it tells the supplementary groups */
};

/* Root, or the daemon's user. */
bool caller_is_operator(const struct caller *caller);

/* `owner` is a uid or OWNER_SHARED. */
bool caller_may_see(const struct caller *caller, uint32_t owner, const char *space);

/* The owner of the space that the caller means by this name, whether that exists or not. */
uint32_t caller_owner_of(const struct caller *caller, const char *space);

/* Fails if a reload has shut the caller out of a shared space where its user has members. */
int caller_check_split(const struct caller *caller, const char *space, struct failure *failure);
