/* Becoming a member: a slot first, and the membership once a death would be heard of. */
#pragma once

#include "daemon/model/member.h"

/* Gives a process a slot and a lock file. */
int member_reserve(struct space *space, const struct wire_request *request,
                   const struct ucred *peer, struct member **out, struct failure *failure);

/* Commits the membership, once the process has armed its life word and holds its lock. */
int member_join(struct member *member, const struct wire_request *request, struct failure *failure);

/* Fails unless a process with these flags may join. `space` is NULL if it does not exist. */
int member_check_admission(struct space *space, uint32_t owner, const char *name, uint32_t flags,
                           struct failure *failure);

/* The daemon is a cluster by itself, so its members open the cluster's objects as plain ones. */
extern bool is_one_host;
