#include "shm/channel.h"
#include "daemon/kinds/naming.h"
#include "daemon/kinds/spool.h"
#include "daemon/kinds/trim.h"
#include "daemon/model/deposit.h"

static struct channel_cell *cell_of(const struct object *object)
{
    return object_cell(object);
}

static _Atomic uint32_t *end_of(const struct handle *handle)
{
    return &cell_of(handle->object)->ends[handle->record->rank];
}

static const struct handle *end_holder(const struct object *object, uint32_t rank)
{
    return handle_find_on(object, atomic_load(&cell_of(object)->ends[rank]) & REF_MASK);
}

/* ---- Opening ---- */

static uint32_t roles(uint32_t flags, uint32_t readers)
{
    (void)readers;
    return ROLE_PARTICIPANT | ROLE_RIVAL | (flags & HANDLE_SIGNALER ? ROLE_SOURCE : 0);
}

static int admit(const struct member *member, const struct object *object,
                 const struct wire_request *open, struct failure *failure)
{
    uint32_t readers = channel_readers(object->record);
    const struct handle *holder = end_holder(object, open->rank);
    uint32_t end = atomic_load(&cell_of(object)->ends[open->rank]);
    char what[32] = "";

    if (open->rank != WRITER_RANK && readers && open->rank >= readers)
        return failure_set(failure, SHMSYNC_EMISMATCH, "channel '%s' has readers 0 to %u, not %u",
                           object->name, readers - 1, open->rank);
    if (!end || ((open->flags & HANDLE_ONLOOKER) && end <= REF_MASK))
        return 0;

    text_append(what, sizeof(what), open->rank == WRITER_RANK ? "the writer" : "reader %u",
                open->rank);
    if (holder)
        return failure_set(failure, SHMSYNC_EBUSY,
                           "%s of channel '%s' is %s, and there can be no other", what,
                           object->name, member_words(holder->member, member).text);
    if (object->record->blame) {
        shmsync_fault fault;
        catalog_read_break(object->space->store.catalog, object->record, object->record->blame,
                           &fault);
        return failure_set_fault(failure, &fault,
                                 "%s of channel '%s' has been and gone, so it needs SHMSYNC_RENEW",
                                 what, object->name);
    }
    return failure_set(failure, SHMSYNC_ECLOSED,
                       "%s of channel '%s' has closed, and another would miss messages", what,
                       object->name);
}

static int afford(uid_t uid, const struct object *object, const struct wire_request *open,
                  struct failure *failure)
{
    return spool_afford(uid, object, channel_plan(open->terms), failure);
}

static bool enter(struct handle *handle)
{
    uint32_t unopened = 0;

    if (handle->record->rank > WRITER_RANK)
        return false;
    if (handle_is_open(handle) && !(handle->record->flags & HANDLE_ONLOOKER) &&
        atomic_load(&handle_cell(handle)->closure) == CLOSURE_NONE &&
        atomic_compare_exchange_strong(end_of(handle), &unopened, handle_ref(handle)))
        object_wake(handle->object);
    return true;
}

static void undo_open(struct handle *handle)
{
    uint32_t ref = handle_ref(handle);
    atomic_compare_exchange_strong(end_of(handle), &ref, 0);
}

/* ---- Ending ---- */

static void collect(struct object *object)
{
    channel_free_read(cell_of(object), channel_readers(object->record));
}

static void trim(struct object *object)
{
    trim_consider(object, &cell_of(object)->heap, channel_plan(object->record->terms), collect);
}

/* Whoever froze the cell, the catalog follows it. */
static void reconcile(struct object *object)
{
    struct channel_cell *cell = cell_of(object);

    if (!object->record->blame)
        channel_close_if_deserted(cell, channel_readers(object->record));
    if (!object->record->blame && counter_frozen(atomic_load(&cell->object.state))) {
        uint64_t blame = atomic_load(&cell->object.blame);
        object_break(object,
                     blame_make(mention_member(blame), mention_tag(blame) == -SHMSYNC_ECLOSED
                                                           ? SHMSYNC_ECLOSED
                                                           : SHMSYNC_EPEERDIED));
        object_wake(object);
    }
    if (!object->open_count && !object->record->bytes)
        deposit_drop(object); /* without a size it is charged for nothing */
    trim(object);
}

static void ended(struct handle *handle, uint64_t death)
{
    struct object *object = handle->object;

    if (channel_leave(cell_of(object), channel_readers(object->record), handle->record->rank,
                      handle_ref(handle),
                      death ?: blame_make(member_id(handle->member), SHMSYNC_ECLOSED)))
        object_wake(object);
}

static void gone(struct handle *handle, uint64_t death)
{
    ended(handle, death);
    wake_unsubscribe(&cell_of(handle->object)->room, handle_ref(handle));
}

static void review(struct handle *handle)
{
    trim(handle->object);
}

static void show_blame(struct object *object)
{
    if (object->record->blame)
        counter_freeze(object_cell(object), object->record->blame);
}

/* ---- The spool ---- */

static int deposit(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure)
{
    int result = spool_deposit(handle, request, fd, failure);
    trim(handle->object);
    return result;
}

static int fetch(struct handle *handle, const struct wire_request *request, int *fd,
                 struct failure *failure)
{
    struct object *object = handle->object;
    struct spool_plan plan = channel_plan(object->record->terms);

    (void)request;
    reconcile(object); /* every reader may have closed before the writer said how many there are */
    deposit_note_backup(handle, 0);
    if (spool_is_lost(object) && atomic_load(&cell_of(object)->sent))
        return failure_set(failure, SHMSYNC_EABORTED,
                           "the messages of channel '%s' were lost: the daemon restarted while "
                           "nobody had it open",
                           object->name);
    return spool_fetch(handle, object->record->size ? spool_size(&plan) : 0, fd, failure);
}

/* ---- Status ---- */

static uint32_t count_unopened(const struct object *object)
{
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < channel_readers(object->record); rank++)
        count += !atomic_load(&cell_of(object)->ends[rank]);
    return count;
}

static void describe(cJSON *entry, const struct object *object)
{
    struct channel_cell *cell = cell_of(object);
    uint32_t readers = channel_readers(object->record);
    uint64_t sent = atomic_load(&cell->sent);
    const struct handle *writer = end_holder(object, WRITER_RANK);

    json_put_count(entry, "readers", readers);
    json_put_count(entry, "capacity", object->record->terms[TERM_CAPACITY]);
    spool_describe(entry, object);
    json_put_count(entry, "sent", sent);
    json_put_count(entry, "backlog", channel_backlog(cell, readers, sent));
    json_put_count(entry, "unopened", count_unopened(object));
    if (writer)
        describe_identity(cJSON_AddObjectToObject(entry, "writer"), "member", writer->member);

    cJSON *closed = cJSON_AddArrayToObject(entry, "closed_ranks");
    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    for (uint32_t rank = 0; rank < (readers ?: SHMSYNC_GROUP_MAX); rank++) {
        const struct handle *reader = end_holder(object, rank);
        if (!reader && atomic_load(&cell->ends[rank]))
            json_put_count(closed, NULL, rank);
        if (!reader)
            continue;
        cJSON *holder = holder_add(holders, reader);
        json_put_count(holder, "rank", rank);
        json_put_count(holder, "behind", channel_behind(cell, rank, sent));
    }
}

/* A reader's target is the number of the message that it wants, from 1. */
static const char *cause(const struct object *object, uint32_t goal, uint64_t target)
{
    struct channel_cell *cell = cell_of(object);
    uint64_t sent = atomic_load(&cell->sent);

    if (goal == GOAL_READERS && !atomic_load(&cell->ends[WRITER_RANK]))
        return "no_writer";
    if (goal == GOAL_READERS)
        return count_unopened(object) ? "unopened" : CAUSE_NOT_WOKEN;
    if (goal == GOAL_ROOM)
        return channel_backlog(cell, channel_readers(object->record), sent) ? "readers"
                                                                            : CAUSE_NOT_WOKEN;
    if (sent >= target)
        return CAUSE_NOT_WOKEN;
    return end_holder(object, WRITER_RANK) ? "writer" : "no_writer";
}

static uint64_t target(const struct handle *handle, uint32_t goal, uint64_t noted)
{
    struct channel_cell *cell = cell_of(handle->object);
    uint64_t sent = atomic_load(&cell->sent);

    if (goal != GOAL_MESSAGE || handle->record->rank == WRITER_RANK)
        return noted;
    return sent - channel_behind(cell, handle->record->rank, sent) + 1;
}

static void stalls(cJSON *array, const struct object *object)
{
    struct channel_cell *cell = cell_of(object);
    uint32_t readers = channel_readers(object->record);
    uint64_t sent = atomic_load(&cell->sent);
    struct stall stall = {.cause = "unopened", .all = true, .absent = count_unopened(object)};

    blocker_add(stall_add(array, (struct stall){.cause = "writer"}),
                end_holder(object, WRITER_RANK));
    stall_add(array, stall);

    stall.cause = "readers";
    stall.detail = "behind";
    stall.count = channel_backlog(cell, readers, sent);
    cJSON *slowest = stall_add(array, stall);
    for (uint32_t rank = 0; rank < readers && stall.count; rank++) {
        if (channel_behind(cell, rank, sent) >= stall.count)
            blocker_add(slowest, end_holder(object, rank));
    }
}

const struct kind channel_kind = {
    .roles = roles,
    .admit = admit,
    .afford = afford,
    .undo_open = undo_open,
    .enter = enter,
    .review = review,
    .ended = ended,
    .gone = gone,
    .reconcile = reconcile,
    .show_blame = show_blame,
    .deposit = deposit,
    .fetch = fetch,
    .describe = describe,
    .target = target,
    .cause = cause,
    .stalls = stalls,
};
