#include "client/core/members.h"

#include <string.h>

#include "client/core/backup.h"
#include "client/core/wait.h"
#include "shm/life.h"

#define DEATHS_NAMED 3

static void member_export(shmsync_member *out, const struct member_record *record)
{
    *out =
        (shmsync_member){.id = record->record.serial, .pid = record->pid, .flags = record->flags};
    memcpy(out->label, record->label, NAME_SIZE);
}

int members_next_event(const shmsync_space *space, uint64_t *next, shmsync_event *event)
{
    const struct catalog_header *catalog = space->catalog;
    struct member_record record;

    if (*next == atomic_load(&catalog->event_count))
        return atomic_load(&space->link.rejected) ? space_fail_ended(space) : WAIT_PENDING;

    /* An entry is stored before it is counted, so the oldest in the ring may be gone already. */
    uint64_t mention = atomic_load(&catalog->events[*next % EVENT_CAPACITY]);
    if (atomic_load(&catalog->event_count) - *next >= EVENT_CAPACITY ||
        !catalog_read_member(catalog, mention, &record))
        return FAIL(SHMSYNC_ERANGE,
                    "changes to the members of space '%s' were missed; watch again, then list them",
                    space->name);

    ++*next;
    event->change = mention_tag(mention);
    member_export(&event->member, &record);
    if (event->change == SHMSYNC_MEMBER_DIED || event->change == SHMSYNC_MEMBER_GONE) {
        shmsync_fault fault;
        catalog_read_blame(catalog, blame_make(mention_member(mention), SHMSYNC_EPEERDIED), &fault);
        FAIL_FAULT(space, &fault, "space '%s' lost a member", space->name);
    }
    return 0;
}

void members_describe_deaths(const shmsync_space *space, int64_t since, char *message)
{
    const struct catalog_header *catalog = space->catalog;
    int64_t wall = clock_wall() - (clock_now() - since);
    uint64_t count = atomic_load(&catalog->event_count);
    shmsync_fault fault;

    for (uint64_t age = 1, named = 0; age < MIN(count + 1, EVENT_CAPACITY); age++) {
        uint64_t mention = atomic_load(&catalog->events[(count - age) % EVENT_CAPACITY]);
        if (mention_tag(mention) != SHMSYNC_MEMBER_DIED)
            continue;
        catalog_read_blame(catalog, blame_make(mention_member(mention), SHMSYNC_EPEERDIED), &fault);
        if (fault.time_ns < wall)
            return;
        if (named == DEATHS_NAMED) {
            text_append(message, MESSAGE_SIZE, ", and more died");
            return;
        }
        text_append(message, MESSAGE_SIZE, named++ ? ", " : "; meanwhile ");
        fault_describe(&fault, message, MESSAGE_SIZE);
    }
}

static int member_compare(const void *left, const void *right)
{
    uint64_t left_id = ((const shmsync_member *)left)->id;
    uint64_t right_id = ((const shmsync_member *)right)->id;
    return (left_id > right_id) - (left_id < right_id);
}

/* The life word is ahead of the catalog, so a caller that has just reaped a peer never lists it. */
static bool member_read_live(const shmsync_space *space, uint32_t ref, struct member_record *out)
{
    const struct record *record = catalog_at(space->catalog, ref);
    uint64_t mention = mention_make(ref, atomic_load(&record->serial), 0);

    return atomic_load(&record->state) == MEMBER_LIVE &&
           catalog_read_member(space->catalog, mention, out) && !(out->flags & MEMBER_HIDDEN) &&
           life_fate(arena_at(space->arena, record), out->life) == FATE_NONE;
}

int shmsync_members(shmsync_space *space, shmsync_member *members, size_t capacity, size_t *count)
{
    int result = space_check(space);
    if (result < 0)
        return result;
    if (!count || (capacity && !members))
        return fail_null(count ? "the array" : "the place for the count");

    *count = 0;
    for (uint32_t ref = atomic_load(&space->catalog->first_member); ref;) {
        struct member_record record;
        if (member_read_live(space, ref, &record) && (*count)++ < capacity)
            member_export(&members[*count - 1], &record);
        ref = ((const struct record *)catalog_at(space->catalog, ref))->next_member;
    }

    if (*count > capacity)
        return FAIL(SHMSYNC_ERANGE, "space '%s' has %zu members, and there is room for %zu",
                    space->name, *count, capacity);
    if (*count)
        qsort(members, *count, sizeof(*members), member_compare);
    return 0;
}

int shmsync_member_id(shmsync_space *space, uint64_t *id)
{
    int result = id ? space_check(space) : fail_null("the place for the id");
    if (result == 0)
        *id = (uint32_t)space->member;
    return result;
}

static int expectation_send(shmsync_space *space, struct exchange *expect, int *pidfd)
{
    AUTO_FREE struct backup *backup = calloc(1, sizeof(*backup));
    if (!backup)
        return FAIL_ERRNO(ENOMEM, "cannot expect '%s'", expect->request.label);

    /* Read first: a reply on a later connection may be for a pidfd that an earlier daemon had. */
    backup->connection = atomic_load(&space->link.connections);
    expect->fd = *pidfd;
    int result = space_call(space, expect);
    if (result < 0 || !expect->reply.ref)
        return result;

    backup->ref = expect->reply.ref;
    backup->serial = expect->reply.serial;
    backup->fd = fd_take(pidfd);
    backup_add(space, backup);
    backup = NULL;
    return 0;
}

static int expect_as(enum wire_type type, shmsync_space *space, const char *label, int32_t pid)
{
    struct exchange expect;
    exchange_init(&expect, type);
    expect.request.pid = pid;

    int result = space_check(space);
    if (result == 0)
        result = request_set_name(expect.request.label, "the label", label);
    if (result < 0)
        return result;
    if (pid <= 0)
        return FAIL(SHMSYNC_EINVAL, "%d is not a process id", pid);

    AUTO_CLOSE int pidfd = pidfd_of(pid);
    if (pidfd < 0 && errno == ESRCH)
        return FAIL(SHMSYNC_ENOENT, "there is no process %d to expect as '%s'; was it reaped?", pid,
                    label);
    if (pidfd < 0 && errno == ENOSYS)
        return FAIL(SHMSYNC_ESYSTEM,
                    "cannot expect process %d, because this kernel or sandbox has no pidfd_open",
                    pid);
    if (pidfd < 0)
        return FAIL_ERRNO(errno, "cannot watch process %d", pid);

    space_retain(space);
    result = expectation_send(space, &expect, &pidfd);
    space_release_or_free(space);
    return result;
}

int shmsync_expect(shmsync_space *space, const char *label, int32_t pid)
{
    return expect_as(WIRE_EXPECT, space, label, pid);
}

int binding_expect_process(shmsync_space *space, const char *label, int32_t pid)
{
    return expect_as(WIRE_EXPECT_PROCESS, space, label, pid);
}
