/* A tally is its cell's `state`. The cell has a size that no other kind's has. */
#include "shm/kinds.h"

static size_t size_of_cell(uint32_t size)
{
    (void)size;
    return 7 * (size_t)CELL_ALIGN;
}

const struct kind_rules tally_rules = {.feature = FEATURE_TALLY, .cell_size = size_of_cell};
