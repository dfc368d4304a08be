#include "daemon/expect.h"

#include <string.h>

#include "daemon/ending.h"
#include "daemon/loop.h"
#include "daemon/quota.h"

static void on_child_ended(void *context, int pidfd)
{
    struct member *child = context;
    struct space *space = child->space;
    shmsync_fault fault;

    STORE_STAGE(&space->store, child->record->ending,
                process_ending(pidfd, child->record->host_pid));
    store_commit(&space->store);
    catalog_read_blame(space->store.catalog, blame_make(member_id(child), SHMSYNC_EPEERDIED),
                       &fault);
    space_end(space, &fault, NULL);
    expectation_drop(child);
    space_tidy(space);
}

int expectation_watch(struct member *child, int *pidfd, struct failure *failure)
{
    if (child->exit_source)
        return 0;

    AUTO_CLOSE int fd = pidfd_take(pidfd);
    if (fd >= 0)
        child->exit_source = source_open(fd, on_child_ended, child);
    if (!child->exit_source)
        return failure_set(failure, SHMSYNC_ESYSTEM, "the daemon cannot watch '%s' (pid %d)",
                           child->record->label, child->record->pid);
    fd_take(&fd);
    return 0;
}

static bool is_process(const struct member_record *record, int32_t pid, int32_t host_pid)
{
    return host_pid && record->host_pid ? record->host_pid == host_pid : record->pid == pid;
}

/* The child may have been quicker than its launcher, and may even have left again. */
static bool has_attached(const struct space *space, const struct wire_request *request,
                         int32_t host_pid)
{
    const struct catalog_header *catalog = space->store.catalog;

    for (uint32_t ref = catalog->first_member; ref;) {
        const struct member_record *record = catalog_at(catalog, ref);
        if (record->record.state >= MEMBER_LIVE && record->life &&
            strcmp(record->label, request->label) == 0 &&
            is_process(record, request->pid, host_pid))
            return true;
        ref = record->record.next_member;
    }
    return false;
}

int expectation_add(const struct receipt *receipt, const struct wire_request *request, int *pidfd,
                    uint32_t *ref, struct failure *failure)
{
    struct space *space = receipt->member->space;
    int32_t host_pid = process_pid(*pidfd);

    if (!member_is_keeper(receipt->member))
        return failure_set(failure, SHMSYNC_EPERM,
                           "an observer keeps no space alive to report the child's end in; attach "
                           "without SHMSYNC_OBSERVER");
    if (has_attached(space, request, host_pid))
        return 0;

    struct member *child = NULL;
    int result = quota_check(receipt->member->record->uid, QUOTA_CONNECTIONS, 1, failure);
    if (result == 0)
        result = member_allocate(space, request, &child, failure);
    if (!child)
        return result;
    result = expectation_watch(child, pidfd, failure);
    if (result < 0) {
        member_discard(child);
        return result;
    }

    *ref = member_ref(child);
    child->record->host_pid = host_pid;
    child->record->uid = receipt->member->record->uid;
    STORE_STAGE(&space->store, child->record->record.state, MEMBER_EXPECTED);
    receipt_stage(receipt, *ref);
    store_commit(&space->store);
    member_index(child);
    return 0;
}

struct member *expectation_met_by(const struct member *member)
{
    const struct member_record *record = member->record;
    struct member *oldest = NULL;
    struct member *child;

    /* The pid may be that of a wrapper, such as a shell, so the label alone can do. */
    TAILQ_FOREACH(child, &member->space->expected, link) {
        if (strcmp(child->record->label, record->label) != 0)
            continue;
        if (is_process(child->record, record->pid, record->host_pid))
            return child;
        if (!oldest)
            oldest = child;
    }
    return oldest;
}

void expectation_drop(struct member *child)
{
    TAILQ_REMOVE(&child->space->expected, child, link);
    member_free_record(child);
}
