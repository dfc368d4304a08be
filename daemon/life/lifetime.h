/*
 * When an object loses its name.
 *
 * An unlink takes it at once. Otherwise, since a fresh object of that name would be free, one rule
 * holds for every lifetime and every kind: the name stays for as long as anyone may own something
 * in the object. Until then the object is overdue, and it keeps its space too. An open makes it an
 * ordinary object again.
 */
#pragma once

#include "daemon/model/handle.h"

/* Takes the name away, and frees the object if nobody has it open. `receipt` may be NULL. */
void object_unname_or_free(struct object *object, enum object_state state,
                           const struct receipt *receipt);

/* The same at a user's request, which may be refused. */
int object_unlink_or_free(struct object *object, const struct receipt *receipt,
                          struct failure *failure);

/* Stages the end of a transient object if this handle, no longer counted, was its last. */
void lifetime_stage_close(const struct handle *handle);

/* The last member has left. */
void lifetime_end_epoch_or_free(struct object *object);

/* Removes an overdue object that has no owner any more, and frees it if it has no handle either. */
void lifetime_apply_or_free(struct object *object);

/* Whether it lost its name for want of an owner. A new one would rival the name's next holder. */
bool lifetime_is_over(const struct object *object);
