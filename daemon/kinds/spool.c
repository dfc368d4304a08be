#include "daemon/kinds/spool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/config/quota.h"
#include "daemon/model/deposit.h"

#define MEMFD_NAME_SIZE 250

int spool_afford(uid_t uid, const struct object *object, struct spool_plan plan,
                 struct failure *failure)
{
    bool counted = object && object->deposit_fd >= 0 && object->record->depositor == uid;
    int result = counted ? 0 : quota_check(uid, QUOTA_BUFFERS, 1, failure);
    if (result == 0 &&
        (result = quota_check(uid, QUOTA_BUFFER_BYTES, spool_size(&plan), failure)) < 0)
        text_append(failure->message, MESSAGE_SIZE, ", or state a lower limit for messages");
    return result;
}

bool spool_is_lost(const struct object *object)
{
    return object->deposit_fd < 0 && object->record->bytes &&
           !deposit_has_backup(object, object->record->deposited);
}

void spool_forget(struct object *object)
{
    STORE_STAGE(&object->space->store, object->record->bytes, 0);
    store_commit(&object->space->store);
}

int spool_deposit(struct handle *handle, const struct wire_request *request, int *fd,
                  struct failure *failure)
{
    struct object *object = handle->object;
    uint64_t bytes = object->record->bytes;
    struct stat status;

    if (*fd < 0 || !request->generation || request->generation != object->record->deposited) {
        deposit_note_backup(handle, 0);
        return 0;
    }
    int seals = fcntl(*fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(*fd, &status) < 0 ||
        (bytes && (!(seals & F_SEAL_GROW) || (uint64_t)status.st_size != bytes)))
        return failure_set(failure, SHMSYNC_EPROTO, "that is not the memory of %s '%s'",
                           kind_name(object->record->kind), object->name);
    deposit_note_backup(handle, request->generation);
    if (object->deposit_fd < 0)
        deposit_keep(object, fd_take(fd));
    return 0;
}

/* Commits what the deposit is charged as, and the handle's backup of it. */
static void spool_keep(struct handle *handle, int fd, uint64_t generation, uint64_t size)
{
    struct object *object = handle->object;
    struct store *store = &object->space->store;

    deposit_drop(object);
    STORE_STAGE(store, object->record->deposited, generation);
    STORE_STAGE(store, object->record->bytes, size);
    STORE_STAGE(store, object->record->depositor, handle->member->record->uid);
    deposit_note_backup(handle, generation);
    deposit_keep(object, fd);
}

/* A reader may come before the writer, so a spool may get its size only at a later fetch. */
static int spool_make(struct handle *handle, uint64_t size, struct failure *failure)
{
    const struct object *object = handle->object;
    char label[MEMFD_NAME_SIZE] = "";
    bool fresh = object->deposit_fd < 0;

    text_append(label, sizeof(label), "shmsync:%s", object->name);
    AUTO_CLOSE int fd = fresh ? memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING)
                              : fcntl(object->deposit_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | (size ? F_SEAL_GROW : 0)) < 0)
        return failure_set_errno(failure, errno, "the daemon cannot make the memory of %s '%s'",
                                 kind_name(object->record->kind), object->name);
    spool_keep(handle, fd_take(&fd), object->record->deposited + fresh, size);
    return 0;
}

int spool_fetch(struct handle *handle, uint64_t size, int *fd, struct failure *failure)
{
    struct object *object = handle->object;
    const struct object_record *record = object->record;
    int result = 0;

    if (object->deposit_fd < 0 && record->deposited &&
        deposit_has_backup(object, record->deposited))
        return failure_set(failure, SHMSYNC_EAGAIN,
                           "the daemon has restarted, and waits for a member that has %s '%s' open "
                           "to send its memory; see whether they are stopped",
                           kind_name(record->kind), object->name);
    if (object->deposit_fd < 0 && !size)
        result = quota_check(handle->member->record->uid, QUOTA_BUFFERS, 1, failure);
    if (result == 0 && (object->deposit_fd < 0 || record->bytes != size))
        result = spool_make(handle, size, failure);
    else if (result == 0)
        deposit_note_backup(handle, record->deposited);
    *fd = object->deposit_fd;
    return result;
}

void spool_describe(cJSON *entry, const struct object *object)
{
    struct stat status = {0};

    json_put_count(entry, "limit", object->record->terms[TERM_LIMIT]);
    bool known = fstat(object->deposit_fd, &status) == 0;
    json_put_count_or_null(entry, "memory", known, (uint64_t)status.st_blocks * S_BLKSIZE);
}
