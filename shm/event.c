/*
 * An event is a counter (counter.h) that never freezes, and is odd while the event is set. A wait
 * is for the next odd count, so it succeeds even if the event is cleared before it wakes.
 */
#include "shm/kinds.h"

static size_t size_of_cell(uint32_t size)
{
    (void)size;
    return sizeof(struct object_cell);
}

const struct kind_rules event_rules = {.feature = FEATURE_MESSAGES, .cell_size = size_of_cell};
