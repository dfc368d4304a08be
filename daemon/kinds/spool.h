/*
 * The spool of a channel or a queue (shm/spool.h), which is its deposit (model/deposit.h).
 *
 * The daemon makes it for the first handle that asks, and never maps it. It is charged at its full
 * size. After a restart it comes back as a buffer does, and it is lost if nobody has it.
 */
#pragma once

#include "daemon/kinds/kind.h"
#include "shm/spool.h"

int spool_afford(uid_t uid, const struct object *object, struct spool_plan plan,
                 struct failure *failure);

/* Whether there was one, and neither the daemon nor any open handle has it any more. */
bool spool_is_lost(const struct object *object);

/* Commits that a lost one is no more, so that the next fetch makes another. */
void spool_forget(struct object *object);

/* For the hooks of the same names. `size` is 0 while the object has no terms. */
int spool_deposit(struct handle *handle, const struct wire_request *request, int *fd,
                  struct failure *failure);
int spool_fetch(struct handle *handle, uint64_t size, int *fd, struct failure *failure);

/* Adds "limit", and the "memory" that it takes now. */
void spool_describe(cJSON *entry, const struct object *object);
