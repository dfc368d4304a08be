/* An atomic is its cell's `state`, and nothing else. */
#include "shm/kinds.h"

static size_t size_of_cell(uint32_t size)
{
    (void)size;
    return sizeof(struct object_cell);
}

const struct kind_rules atomic_rules = {.cell_size = size_of_cell};
