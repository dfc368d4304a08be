/* What every kind of object's cell has to answer. */
#pragma once

#include "shm/arena.h"

/* The bytes that an object needs. `size` is its permits or ranks. */
uint32_t cell_size(enum object_kind kind, uint32_t size);

/*
 * Gives up whatever `handle` owns in an object, and wakes its waiters. This is the one path for a
 * close (`blame` 0, by the member) and for a death (by the daemon, once the member is gone).
 * Repeating it is harmless.
 */
void cell_release(struct arena_header *arena, const struct object_record *object, uint32_t handle,
                  uint64_t blame);
