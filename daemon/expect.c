#include "daemon/expect.h"

#include <string.h>

#include "daemon/ending.h"
#include "daemon/loop.h"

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
    member_forget(child);
    space_tidy(space);
}

int expectation_watch(struct member *child, int *pidfd, struct failure *failure)
{
    if (child->expectation)
        return 0;
    if (*pidfd >= 0)
        child->expectation = source_open(*pidfd, on_child_ended, child);
    if (!child->expectation)
        return failure_set(failure, SHMSYNC_ESYSTEM, "the daemon cannot watch '%s' (pid %d)",
                           child->record->label, child->record->pid);
    *pidfd = -1;
    return 0;
}

/* The child may have been quicker than its launcher, and may even have left again. */
static bool has_attached(const struct space *space, const struct wire_request *request,
                         int32_t host_pid)
{
    const struct catalog_header *catalog = space->store.catalog;

    for (uint32_t ref = catalog->first_member; ref;) {
        const struct member_record *record = catalog_at(catalog, ref);
        bool same_process = host_pid ? record->host_pid == host_pid : record->pid == request->pid;

        if (record->record.state != RECORD_FREE && strcmp(record->label, request->label) == 0 &&
            (record->record.state == MEMBER_LIVE || (record->fate && same_process)))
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

    space_settle(space);
    if (has_attached(space, request, host_pid))
        return 0;

    struct member *child;
    int result = member_allocate(space, request, &child, failure);
    if (result < 0)
        return result;
    result = expectation_watch(child, pidfd, failure);
    if (result < 0) {
        member_discard(child);
        return result;
    }

    *ref = member_ref(child);
    child->record->host_pid = host_pid;
    STORE_STAGE(&space->store, child->record->record.state, MEMBER_EXPECTED);
    receipt_stage(receipt, *ref);
    store_commit(&space->store);
    member_index(child);
    return 0;
}

void expectations_drop(struct space *space, const char *label)
{
    for (struct member *child = TAILQ_FIRST(&space->expected), *next; child; child = next) {
        next = TAILQ_NEXT(child, link);
        if (!label || strcmp(child->record->label, label) == 0)
            member_forget(child);
    }
}
