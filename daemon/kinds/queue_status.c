/* A queue in `status`. Its slots change meanwhile, so the counts are of no single instant. */
#include "daemon/kinds/naming.h"
#include "daemon/kinds/queue.h"
#include "daemon/kinds/spool.h"

#define CAUSE_WORKER "worker"   /* the one that has the job */
#define CAUSE_WORKERS "workers" /* any of them */
#define CAUSE_CALLER "caller"   /* who has yet to read the reply so far */
#define CAUSE_FULL "full"
#define CAUSE_UNFINISHED "unfinished"

static uint64_t slot_age(struct slot *slot)
{
    int64_t since = atomic_load(&slot->moved_at);
    int64_t now = clock_now();
    return since > 0 && since < now ? (uint64_t)(now - since) : 0;
}

static const struct handle *caller_of(const struct object *object, struct slot *slot, uint64_t word)
{
    return job_is_awaited(word) ? handle_find_on(object, atomic_load(&slot->sender)) : NULL;
}

static void job_describe(cJSON *holders, const struct object *object, struct slot *slot,
                         uint64_t word)
{
    const struct handle *worker = handle_find_on(object, job_handle(word));
    const struct handle *caller = caller_of(object, slot, word);
    if (!worker)
        return;

    cJSON *entry = holder_add(holders, worker);
    json_put_count(entry, "job", atomic_load(&slot->ticket));
    json_put_count(entry, "attempt", job_attempt(word));
    json_put_count(entry, "held_ns", slot_age(slot));
    cJSON_AddBoolToObject(entry, "cancelled", (word & JOB_CANCELLED) != 0);
    if (caller)
        describe_identity(cJSON_AddObjectToObject(entry, "caller"), "member", caller->member);
}

/* The highest ticket in the order. A slow sender can set `tail` back, and this must never fall. */
static uint64_t count_sent(const struct queue *queue)
{
    uint64_t latest = 0;

    for (uint32_t i = 0; i < queue->lap; i++)
        latest = MAX(latest, atomic_load(&queue->order[i]));
    return latest >> 16;
}

void queue_describe(cJSON *entry, const struct object *object)
{
    struct queue queue = queue_view(object);
    uint64_t vacancy = atomic_load(&queue.cell->object.state);
    const struct handle *worker = NULL;
    uint64_t longest = 0;
    uint64_t oldest = 0;
    uint32_t taken = 0;
    uint32_t used = 0;

    json_put_count(entry, "slots", queue.slots);
    json_put_count(entry, "attempts", queue.attempts);
    spool_describe(entry, object);
    json_put_count(entry, "sent", count_sent(&queue));
    json_put_count(entry, "failed", atomic_load(&queue.cell->failed));
    json_put_count(entry, "retried", atomic_load(&queue.cell->retried));
    json_put_count(entry, "dropped", atomic_load(&queue.cell->dropped));
    json_put_count(entry, "queued", queue_count_waiting(&queue));

    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    for (struct slot *slot = NULL; (slot = queue_next_used(&queue, slot)); used++) {
        uint64_t word = atomic_load(&slot->word);
        if (job_is_waiting(word))
            oldest = MAX(oldest, slot_age(slot));
        if (job_phase(word) != JOB_TAKEN)
            continue;
        longest = MAX(longest, slot_age(slot));
        if (taken++ < LISTED_MAX)
            job_describe(holders, object, slot, word);
    }
    json_put_count(entry, "taken", taken);
    json_put_count(entry, "longest_held_ns", longest);
    json_put_count(entry, "longest_queued_ns", oldest);
    json_put_count(entry, "used", used);

    cJSON *workers = cJSON_AddArrayToObject(entry, "workers");
    for (size_t i = 0; i < LISTED_MAX && (worker = queue_next_worker(object, worker)); i++)
        holder_add(workers, worker);
    const struct member *last = vacancy ? member_find(object->space, vacancy) : NULL;
    if (last)
        describe_identity(cJSON_AddObjectToObject(entry, "last_worker"), "member", last);
}

uint64_t queue_job(const struct handle *handle)
{
    struct queue queue = queue_view(handle->object);

    for (struct slot *slot = NULL; (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_phase(word) == JOB_TAKEN && job_handle(word) == handle_ref(handle))
            return atomic_load(&slot->ticket);
    }
    return 0;
}

/* A lone wait has noted its own job. Of several, the oldest is the likeliest to be stuck. */
uint64_t queue_target(const struct handle *handle, uint32_t goal, uint64_t noted)
{
    struct queue queue = queue_view(handle->object);
    bool alone = atomic_load(&handle_cell(handle)->waiters) == 1;
    uint64_t oldest = UINT64_MAX;

    for (struct slot *slot = NULL; goal == GOAL_REPLY && (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        uint64_t ticket = atomic_load(&slot->ticket);
        if (!job_is_awaited(word) || atomic_load(&slot->sender) != handle_ref(handle))
            continue;
        if (alone && ticket == noted)
            return noted;
        if (job_phase(word) <= JOB_TAKEN && !slot_has_part(slot, word))
            oldest = MIN(oldest, ticket);
    }
    return oldest == UINT64_MAX ? noted : oldest;
}

static struct slot *job_find(const struct queue *queue, uint64_t ticket)
{
    for (struct slot *slot = NULL; (slot = queue_next_used(queue, slot));) {
        if (job_phase(atomic_load(&slot->word)) > JOB_HELD && atomic_load(&slot->ticket) == ticket)
            return slot;
    }
    return NULL;
}

const char *queue_cause(const struct object *object, uint32_t goal, uint64_t target)
{
    struct queue queue = queue_view(object);
    bool staffed = queue_next_worker(object, NULL);

    if (goal == GOAL_JOB)
        return queue_count_waiting(&queue) ? CAUSE_NOT_WOKEN : "no_job";
    if (goal == GOAL_ROOM || goal == GOAL_EMPTY) {
        if (!queue_next_used(&queue, NULL))
            return CAUSE_NOT_WOKEN;
        if (!staffed && queue_count_waiting(&queue))
            return "no_worker";
        return goal == GOAL_ROOM ? CAUSE_FULL : CAUSE_UNFINISHED;
    }

    struct slot *slot = job_find(&queue, target);
    if (!slot)
        return CAUSE_NOT_WOKEN;

    uint64_t word = atomic_load(&slot->word);
    if (job_is_waiting(word))
        return staffed ? CAUSE_WORKERS : "no_worker";
    if (job_phase(word) != JOB_TAKEN || !job_is_awaited(word))
        return CAUSE_NOT_WOKEN;
    if (goal == GOAL_REPLY)
        return slot_has_part(slot, word) ? CAUSE_NOT_WOKEN : CAUSE_WORKER;
    return slot_has_part(slot, word) ? CAUSE_CALLER : "replies"; /* others have the heap */
}

static void workers_add(cJSON *blockers, const struct object *object)
{
    const struct handle *worker = NULL;
    for (size_t i = 0; i < LISTED_MAX && (worker = queue_next_worker(object, worker)); i++)
        blocker_add(blockers, worker);
}

/* The next slot whose job does not wait for a worker, so that some member has it. */
static struct slot *owned_next(const struct queue *queue, struct slot *slot)
{
    do
        slot = queue_next_used(queue, slot);
    while (slot && job_is_waiting(atomic_load(&slot->word)));
    return slot;
}

static void owners_add(cJSON *blockers, const struct object *object, const struct queue *queue)
{
    struct slot *slot = NULL;

    for (size_t i = 0; i < LISTED_MAX && (slot = owned_next(queue, slot)); i++) {
        uint64_t word = atomic_load(&slot->word);
        blocker_add(blockers, job_phase(word) > JOB_TAKEN
                                  ? caller_of(object, slot, word)
                                  : handle_find_on(object, job_handle(word)));
    }
}

/* Any owner can make room. Emptying takes all of them, and then any one worker. */
static void room_stalls(cJSON *array, const struct object *object, const struct queue *queue)
{
    size_t owned = 0;

    for (struct slot *slot = NULL; (slot = owned_next(queue, slot));)
        owned++;
    cJSON *full = stall_add(array, (struct stall){.cause = CAUSE_FULL, .open = owned > LISTED_MAX});
    owners_add(full, object, queue);
    if (queue_count_waiting(queue))
        workers_add(full, object);

    cJSON *busy = stall_add(array, (struct stall){.cause = CAUSE_UNFINISHED, .all = owned > 0});
    if (owned)
        owners_add(busy, object, queue);
    else
        workers_add(busy, object);
}

void queue_stalls(cJSON *array, const struct object *object)
{
    struct queue queue = queue_view(object);
    size_t listed = 0;

    workers_add(stall_add(array, (struct stall){.cause = CAUSE_WORKERS}), object);
    room_stalls(array, object, &queue);

    for (struct slot *slot = NULL; listed < LISTED_MAX && (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_phase(word) != JOB_TAKEN || !job_is_awaited(word))
            continue;
        listed++;

        struct stall stall = {.cause = CAUSE_WORKER,
                              .target = atomic_load(&slot->ticket),
                              .detail = "held_ns",
                              .count = slot_age(slot)};
        blocker_add(stall_add(array, stall), handle_find_on(object, job_handle(word)));
        stall.cause = CAUSE_CALLER;
        if (slot_has_part(slot, word))
            blocker_add(stall_add(array, stall), caller_of(object, slot, word));
    }
}
