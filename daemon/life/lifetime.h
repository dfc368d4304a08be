/*
 * When an object loses its name without being unlinked.
 *
 * A fresh object of that name would be free, so one rule holds for every lifetime and every kind:
 * the name stays for as long as anyone may own something in the object. Until then the object is
 * overdue, and it keeps its space too. An open makes it an ordinary object again.
 */
#pragma once

#include "daemon/model/handle.h"

/* Stages the end of a transient object, if this handle, which is no longer counted, was its last.
 */
void lifetime_stage_close(const struct handle *handle);

/* The last member has left. This may free the object. */
void lifetime_end_epoch(struct object *object);

/* Removes an overdue object that has no owner any more, and frees it if it has no handle either. */
void lifetime_review(struct object *object);

/* Whether it lost its name for want of an owner, and so must get none beside the name's next. */
bool lifetime_is_over(const struct object *object);
