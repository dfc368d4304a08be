#include "shm/semaphore.h"

#include "shm/gpu.h"
#include "shm/kinds.h"

static size_t size_of_cell(uint32_t signalers)
{
    (void)signalers;
    return sizeof(struct semaphore_cell);
}

static int check(const struct wire_request *open, struct failure *failure)
{
    bool signaler = open->flags & HANDLE_SIGNALER;

    if (signaler && (open->flags & SHMSYNC_BOUND))
        return wire_refuse_flags(open, SHMSYNC_BOUND, failure);
    if ((open->flags & SHMSYNC_RENEW) && !signaler && !(open->flags & SHMSYNC_BOUND))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "a plain waiter may not open '%s' with SHMSYNC_RENEW, as it would skip "
                           "signals; add SHMSYNC_BOUND, or call shmsync_sem_renew after the fault",
                           open->name);
    if (signaler != (open->size != 0))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "a signaler of '%s' must declare 1 or more signalers, or SHMSYNC_ANYONE",
                           open->name);
    return 0;
}

static bool is_watched(uint32_t flags, uint32_t signalers)
{
    return flags & HANDLE_SIGNALER ? signalers != SHMSYNC_ANYONE : flags & SHMSYNC_BOUND;
}

static bool is_passive(uint32_t flags)
{
    return !(flags & HANDLE_SIGNALER);
}

static bool close_signaler(void *cell, uint32_t signalers, const struct handle_record *handle,
                           uint32_t ref, uint64_t member)
{
    struct semaphore_cell *semaphore = cell;

    (void)ref;
    if (!(handle->flags & HANDLE_SIGNALER) || signalers == SHMSYNC_ANYONE ||
        atomic_fetch_add(&semaphore->departed, 1) + 1 != signalers)
        return false;
    mirror_import(semaphore);
    counter_end(&semaphore->object, blame_make(member, SHMSYNC_ECLOSED));
    return true;
}

const struct kind_rules semaphore_rules = {
    .flags = SHMSYNC_RENEW | SHMSYNC_BOUND | HANDLE_SIGNALER,
    .unit = "signaler",
    .cell_size = size_of_cell,
    .check = check,
    .is_watched = is_watched,
    .is_passive = is_passive,
    .close = close_signaler,
};
