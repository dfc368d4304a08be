#include "client/core/held.h"

#include <fcntl.h>
#include <string.h>

#include "client/base/thread.h"
#include "shm/wake.h"

static void expectation_free(struct deposit *deposit)
{
    LIST_REMOVE(deposit, link);
    fd_close(&deposit->fd);
    free(deposit);
}

static void expectations_prune(shmsync_space *space)
{
    LIST_EACH_SAFE(deposit, &space->deposits, link) {
        const struct record *record = catalog_at(space->catalog, deposit->ref);
        if (!deposit->cell &&
            (record->state != MEMBER_EXPECTED || record->serial != deposit->serial))
            expectation_free(deposit);
    }
}

void deposits_free(shmsync_space *space)
{
    LIST_EACH_SAFE(deposit, &space->deposits, link)
        expectation_free(deposit);
}

void deposit_add(shmsync_space *space, struct deposit *deposit)
{
    LOCKED(&space->mutex);
    if (!deposit->cell)
        expectations_prune(space);
    LIST_INSERT_HEAD(&space->deposits, deposit, link);
    if (deposit->connection != atomic_load(&space->link.connections))
        link_alert_keeper(&space->link);
}

void deposit_remove(shmsync_space *space, struct deposit *deposit)
{
    if (!space_is_forked(space)) {
        LOCKED(&space->mutex);
        LIST_REMOVE(deposit, link);
    }
    fd_close(&deposit->fd);
}

static void transfer_init(struct exchange *transfer, enum wire_type type,
                          const struct deposit *deposit, uint64_t generation)
{
    exchange_init(transfer, type);
    transfer->request.ref = deposit->ref;
    transfer->request.serial = deposit->serial;
    transfer->request.generation = generation;
    transfer->fds_wanted = type == WIRE_FETCH;
}

static void deposit_swap(struct deposit *deposit, uint64_t generation, int *fd)
{
    int old = deposit->fd;
    deposit->fd = *fd;
    deposit->generation = generation;
    *fd = old;
}

int deposit_send(shmsync_space *space, struct deposit *deposit, uint64_t generation,
                 const struct mapping *mapping, int *fd)
{
    struct exchange transfer;
    transfer_init(&transfer, WIRE_DEPOSIT, deposit, generation);
    transfer.fd = *fd;
    transfer.request.bytes = mapping->size;
    memcpy(transfer.request.device, mapping->device, UUID_SIZE);

    LOCKED(&space->transfer_mutex);
    int result = space_call(space, &transfer);
    if (result < 0)
        return result;

    pthread_mutex_lock(&space->mutex);
    deposit_swap(deposit, generation, fd);
    pthread_mutex_unlock(&space->mutex);
    fd_close(fd);
    return 0;
}

static void deposit_want(shmsync_space *space, struct deposit *deposit, uint64_t generation,
                         bool lost)
{
    deposit->wanted = generation;
    deposit->lost = lost;
    atomic_store(&deposit->wanted_since, clock_now());
    link_alert_keeper(&space->link);
}

void deposit_report_lost(shmsync_space *space, struct deposit *deposit)
{
    AUTO_CLOSE int fd = -1;
    LOCKED(&space->mutex);

    if (deposit->generation)
        deposit_want(space, deposit, deposit->generation, true);
    deposit_swap(deposit, 0, &fd);
}

int deposit_obtain(shmsync_space *space, struct deposit *deposit, uint64_t generation, bool fetch)
{
    LOCKED(&space->mutex);
    int error = deposit->error;

    if (deposit->generation == generation)
        return 1;
    if (error) {
        *last_failure() = deposit->failure;
        deposit->error = 0;
    } else if (fetch && deposit->wanted != generation) {
        deposit_want(space, deposit, generation, false);
    }
    return error;
}

/*
 * A handle without a descriptor has something to say too, if the catalog lists it as a holder: the
 * reply to its fetch was lost, and others must not wait for it to bring the buffer back.
 */
static bool needs_restoring(const shmsync_space *space, const struct deposit *deposit)
{
    const struct handle_record *record = catalog_at(space->catalog, deposit->ref);
    return deposit->connection != atomic_load(&space->link.connections) &&
           (deposit->fd >= 0 || atomic_load(&record->generation));
}

/* Copies what the next transfer needs, because the deposit may be removed while that runs. */
static int transfer_next(shmsync_space *space, struct exchange *transfer)
{
    LOCKED(&space->mutex);
    struct deposit *deposit;

    LIST_FOREACH(deposit, &space->deposits, link) {
        if (needs_restoring(space, deposit)) {
            transfer_init(transfer, WIRE_DEPOSIT, deposit, deposit->generation);
            transfer->fd = deposit->fd < 0 ? -1 : fcntl(deposit->fd, F_DUPFD_CLOEXEC, 0);
            return deposit->fd >= 0 && transfer->fd < 0 ? SHMSYNC_ESYSTEM : 1;
        }
        if (deposit->wanted) {
            transfer_init(transfer, WIRE_FETCH, deposit, deposit->wanted);
            transfer->request.flags = deposit->lost ? WIRE_FETCH_LOST : 0;
            return 1;
        }
    }
    return 0;
}

static void fetch_complete(shmsync_space *space, struct deposit *deposit, int result, int *fd)
{
    if (result == 0) {
        deposit_swap(deposit, deposit->wanted, fd);
    } else if (result != SHMSYNC_EAGAIN) {
        deposit->error = result;
        deposit->failure = *last_failure();
    }
    deposit->wanted = 0;
    /* The change is under a mutex, and the waiter's step takes it; wake.h needs a full barrier. */
    atomic_thread_fence(memory_order_seq_cst);
    wake_notify(space->arena, deposit->cell);
}

/* Returns false if the transfer has to be tried again later. */
static bool transfer_run(shmsync_space *space, struct exchange *transfer)
{
    uint32_t connection = atomic_load(&space->link.connections);
    bool fetch = transfer->request.head.type == WIRE_FETCH;
    int result = link_call(&space->link, transfer);
    AUTO_CLOSE int fd = fetch && result == 0 ? transfer->fds[0] : transfer->fd;

    if (result == SHMSYNC_ENODAEMON || (result == SHMSYNC_ESYSTEM && !fetch) ||
        atomic_load(&space->link.stopped) || atomic_load(&space->link.rejected))
        return false;

    LOCKED(&space->mutex);
    struct deposit *deposit;
    LIST_FOREACH(deposit, &space->deposits, link) {
        if (deposit->ref != transfer->request.ref || deposit->serial != transfer->request.serial)
            continue;
        if (!fetch)
            deposit->connection = connection;
        else if (deposit->wanted == transfer->request.generation)
            fetch_complete(space, deposit, result, &fd);
    }
    return true;
}

bool deposits_serve(shmsync_space *space)
{
    struct exchange transfer;
    int found;
    LOCKED(&space->transfer_mutex);

    while ((found = transfer_next(space, &transfer)) > 0) {
        if (!transfer_run(space, &transfer))
            return false;
    }
    return found == 0;
}
