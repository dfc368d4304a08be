/*
 * Giving back the memory of large messages (shm/spool.h).
 *
 * While a heap has a free chunk with pages, the daemon looks at it every second. A chunk that
 * nobody has taken since the last look becomes the daemon's, is emptied off the loop, and is freed.
 * A member that frees chunks while the heap is not `attended` asks for a review.
 */
#pragma once

#include "daemon/kinds/kind.h"
#include "shm/spool.h"

/* Starts to look at the object's heaps, if that is called for. `collect` runs before each look. */
void trim_consider(struct object *object, struct heap *heaps, struct spool_plan plan,
                   void (*collect)(struct object *object));
