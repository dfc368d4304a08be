#include "daemon/life/expect.h"

#include <string.h>

#include "daemon/base/loop.h"
#include "daemon/base/process.h"
#include "daemon/config/quota.h"
#include "daemon/life/ending.h"
#include "daemon/life/inquest.h"

#define WRAPPERS_MAX 8

static void on_child_ended(void *context, int pidfd)
{
    struct member *child = context;
    struct space *space = child->space;
    shmsync_fault fault;

    STORE_STAGE(&space->store, child->record->ending,
                process_ending(pidfd, child->record->outer_pid));
    store_commit(&space->store);
    catalog_read_blame(space->store.catalog, blame_make(member_id(child), SHMSYNC_EPEERDIED),
                       &fault);
    space_end(space, &fault, NULL);
    inquest_open(child, pidfd, &fault);
    expectation_free(child);
    space_tidy_or_free(space);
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

static bool may_be_equal(uint64_t one, uint64_t other)
{
    return !one || !other || one == other;
}

static bool is_same_process(const struct member_record *one, const struct member_record *other)
{
    return (one->outer_pid && other->outer_pid ? one->outer_pid == other->outer_pid
                                               : one->pid == other->pid) &&
           may_be_equal(one->birth.pidfd_inode, other->birth.pidfd_inode) &&
           may_be_equal(one->birth.ticks, other->birth.ticks);
}

/* A member's parent and theirs, which are read from /proc when they are first needed. */
struct ancestry {
    bool is_read;
    int32_t pids[WRAPPERS_MAX];
};

/* The child may be a wrapper, such as a shell, around the process that attaches. */
static bool descends_from(const struct member_record *member, struct ancestry *ancestry,
                          const struct member_record *child)
{
    int32_t pid = member->outer_pid;
    bool found = false;

    if (!child->outer_pid || (member->birth.ticks && member->birth.ticks < child->birth.ticks))
        return false;
    for (int depth = 0; pid && depth < WRAPPERS_MAX; depth++) {
        if (!ancestry->is_read)
            ancestry->pids[depth] = process_parent(pid);
        pid = ancestry->pids[depth];
        found |= pid == child->outer_pid;
    }
    ancestry->is_read = true;
    return found;
}

/* Whether `member` is the expected child for certain. */
static bool is_child(const struct member_record *member, struct ancestry *ancestry,
                     const struct member_record *child)
{
    if (child->flags & MEMBER_ANY_LABEL)
        return is_same_process(member, child) ||
               (member->record.state < MEMBER_ENDED && descends_from(member, ancestry, child));
    return strcmp(member->label, child->label) == 0 && is_same_process(member, child);
}

/* The child may have been quicker than its launcher, and may even have left again. */
static bool has_attached(const struct space *space, const struct member_record *child)
{
    const struct catalog_header *catalog = space->store.catalog;

    for (uint32_t ref = catalog->first_member; ref;) {
        const struct member_record *record = catalog_at(catalog, ref);
        if (record->record.state >= MEMBER_LIVE && record->life &&
            is_child(record, &(struct ancestry){0}, child))
            return true;
        ref = record->record.next_member;
    }
    return false;
}

int expectation_add(const struct receipt *receipt, const struct wire_request *request, int *pidfd,
                    uint32_t *ref, struct failure *failure)
{
    struct space *space = receipt->member->space;
    struct member_record wanted = {
        .flags = request->head.type == WIRE_EXPECT_PROCESS ? MEMBER_ANY_LABEL : 0,
        .pid = request->pid,
        .outer_pid = process_pid(*pidfd),
    };

    if (!member_is_keeper(receipt->member))
        return failure_set(failure, SHMSYNC_EPERM,
                           "an observer keeps no space alive to report the child's end in; attach "
                           "without SHMSYNC_OBSERVER");
    if (wanted.outer_pid)
        wanted.birth = process_birth(*pidfd, wanted.outer_pid);
    memcpy(wanted.label, request->label, NAME_SIZE);
    if (has_attached(space, &wanted))
        return 0;

    struct member *child = NULL;
    int result = quota_check(receipt->member->record->uid, QUOTA_CONNECTIONS, 1, failure);
    if (result == 0)
        result = member_allocate(space, request, &child, failure);
    if (!child)
        return result;
    child->record->flags = wanted.flags;
    result = member_hold_fence(child, failure);
    if (result == 0)
        result = expectation_watch(child, pidfd, failure);
    if (result < 0) {
        member_free(child);
        return result;
    }

    *ref = member_ref(child);
    child->record->outer_pid = wanted.outer_pid;
    child->record->birth = wanted.birth;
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
    struct ancestry ancestry = {0};
    struct member *oldest = NULL;
    struct member *child;

    /* A wrapper's own children cannot always be seen, so the label alone can do. */
    TAILQ_FOREACH(child, &member->space->expected, link) {
        if (is_child(record, &ancestry, child->record))
            return child;
        if (!oldest && !(child->record->flags & MEMBER_ANY_LABEL) &&
            strcmp(child->record->label, record->label) == 0)
            oldest = child;
    }
    return oldest;
}

void expectation_free(struct member *child)
{
    TAILQ_REMOVE(&child->space->expected, child, link);
    member_free_record(child);
}
