#include "shm/semaphore.h"

#include "shm/gpu.h"

void semaphore_depart(struct semaphore_cell *cell, uint32_t signalers, uint64_t member)
{
    if (signalers == SHMSYNC_ANYONE || atomic_fetch_add(&cell->departed, 1) + 1 != signalers)
        return;
    mirror_import(cell);
    counter_close(&cell->object, member);
}
