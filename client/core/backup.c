#include "client/core/backup.h"

#include <fcntl.h>
#include <string.h>

#include "client/base/thread.h"
#include "shm/wake.h"

static void expectation_free(struct backup *backup)
{
    LIST_REMOVE(backup, link);
    fd_close(&backup->fd);
    free(backup);
}

static void expectations_prune(shmsync_space *space)
{
    LIST_EACH_SAFE(backup, &space->backups, link) {
        const struct record *record = catalog_at(space->catalog, backup->ref);
        if (!backup->cell && (record->state != MEMBER_EXPECTED || record->serial != backup->serial))
            expectation_free(backup);
    }
}

void backups_free(shmsync_space *space)
{
    LIST_EACH_SAFE(backup, &space->backups, link)
        expectation_free(backup);
}

void backup_add(shmsync_space *space, struct backup *backup)
{
    LOCKED(&space->mutex);
    if (!backup->cell)
        expectations_prune(space);
    LIST_INSERT_HEAD(&space->backups, backup, link);
    if (backup->connection != atomic_load(&space->link.connections))
        link_alert(&space->link);
}

void backup_remove(shmsync_space *space, struct backup *backup)
{
    if (!space_is_forked(space)) {
        LOCKED(&space->mutex);
        LIST_REMOVE(backup, link);
    }
    fd_close(&backup->fd);
}

static void transfer_init(struct exchange *transfer, enum wire_type type,
                          const struct backup *backup, uint64_t generation)
{
    exchange_init(transfer, type);
    transfer->request.ref = backup->ref;
    transfer->request.serial = backup->serial;
    transfer->request.generation = generation;
    transfer->fds_wanted = type == WIRE_FETCH;
}

static void backup_swap(struct backup *backup, uint64_t generation, int *fd)
{
    int old = backup->fd;
    backup->fd = *fd;
    backup->generation = generation;
    *fd = old;
}

int backup_send(shmsync_space *space, struct backup *backup, uint64_t generation, uint64_t bytes,
                const uint8_t device[UUID_SIZE], int *fd)
{
    struct exchange transfer;
    transfer_init(&transfer, WIRE_DEPOSIT, backup, generation);
    transfer.fd = *fd;
    transfer.request.bytes = bytes;
    memcpy(transfer.request.device, device, UUID_SIZE);

    LOCKED(&space->transfer_mutex);
    int result = space_call(space, &transfer);
    if (result < 0)
        return result;

    pthread_mutex_lock(&space->mutex);
    backup_swap(backup, generation, fd);
    pthread_mutex_unlock(&space->mutex);
    fd_close(fd);
    return 0;
}

static void backup_want(shmsync_space *space, struct backup *backup, uint64_t generation, bool lost)
{
    backup->wanted = generation;
    backup->lost = lost;
    atomic_store(&backup->wanted_since, clock_now());
    link_alert(&space->link);
}

void backup_report_lost(shmsync_space *space, struct backup *backup)
{
    AUTO_CLOSE int fd = -1;
    LOCKED(&space->mutex);

    if (backup->generation)
        backup_want(space, backup, backup->generation, true);
    backup_swap(backup, 0, &fd);
}

int backup_obtain(shmsync_space *space, struct backup *backup, uint64_t generation, bool fetch)
{
    LOCKED(&space->mutex);
    int error = backup->error;

    if (backup->generation == generation)
        return 1;
    if (error) {
        *last_failure() = backup->failure;
        backup->error = 0;
    } else if (fetch && backup->wanted != generation) {
        backup_want(space, backup, generation, false);
    }
    return error;
}

/*
 * A handle without a descriptor has something to say too, if the catalog lists it as a holder: the
 * reply to its fetch was lost, and others must not wait for it to bring the buffer back.
 */
static bool needs_restoring(const shmsync_space *space, const struct backup *backup)
{
    const struct handle_record *record = catalog_at(space->catalog, backup->ref);
    return backup->connection != atomic_load(&space->link.connections) &&
           (backup->fd >= 0 || atomic_load(&record->generation));
}

/* Copies what the next transfer needs, because the backup may be removed while that runs. */
static int transfer_next(shmsync_space *space, struct exchange *transfer)
{
    LOCKED(&space->mutex);
    struct backup *backup;

    LIST_FOREACH(backup, &space->backups, link) {
        if (needs_restoring(space, backup)) {
            transfer_init(transfer, WIRE_DEPOSIT, backup, backup->generation);
            transfer->fd = backup->fd < 0 ? -1 : fcntl(backup->fd, F_DUPFD_CLOEXEC, 0);
            return backup->fd >= 0 && transfer->fd < 0 ? SHMSYNC_ESYSTEM : 1;
        }
        if (backup->wanted) {
            transfer_init(transfer, WIRE_FETCH, backup, backup->wanted);
            transfer->request.flags = backup->lost ? WIRE_FETCH_LOST : 0;
            return 1;
        }
    }
    return 0;
}

static void fetch_complete(shmsync_space *space, struct backup *backup, int result, int *fd)
{
    if (result == 0) {
        backup_swap(backup, backup->wanted, fd);
    } else if (result != SHMSYNC_EAGAIN) {
        backup->error = result;
        backup->failure = *last_failure();
    }
    backup->wanted = 0;
    /* The change is under a mutex, and the waiter's step takes it; wake.h needs a full barrier. */
    atomic_thread_fence(memory_order_seq_cst);
    wake_notify(space->catalog, space->arena, backup->cell);
}

/* Returns false if the transfer has to be tried again later. */
static bool transfer_run(shmsync_space *space, struct exchange *transfer)
{
    uint32_t connection = atomic_load(&space->link.connections);
    bool fetch = transfer->request.head.type == WIRE_FETCH;
    int result = link_try_call(&space->link, transfer);
    AUTO_CLOSE int fd = fetch && result == 0 ? transfer->fds[0] : transfer->fd;

    if (result == SHMSYNC_ENODAEMON || (result == SHMSYNC_ESYSTEM && !fetch) ||
        atomic_load(&space->link.stopped) || atomic_load(&space->link.rejected))
        return false;

    LOCKED(&space->mutex);
    struct backup *backup;
    LIST_FOREACH(backup, &space->backups, link) {
        if (backup->ref != transfer->request.ref || backup->serial != transfer->request.serial)
            continue;
        if (!fetch)
            backup->connection = connection;
        else if (backup->wanted == transfer->request.generation)
            fetch_complete(space, backup, result, &fd);
    }
    return true;
}

bool backups_serve(shmsync_space *space)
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
