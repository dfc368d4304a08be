/* A queue in `status`. Its slots change meanwhile, so the counts are of no single instant. */
#include "daemon/kinds/naming.h"
#include "daemon/kinds/queue.h"
#include "daemon/kinds/spool.h"

#define CAUSE_WORKER "worker"   /* the one that has the job */
#define CAUSE_WORKERS "workers" /* any of them */
#define CAUSE_CALLER "caller"   /* who has yet to read the reply so far */
#define CAUSE_FULL "full"

static uint64_t held_for(struct slot *slot)
{
    int64_t since = atomic_load(&slot->taken_at);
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
    json_put_count(entry, "held_ns", held_for(slot));
    cJSON_AddBoolToObject(entry, "cancelled", (word & JOB_CANCELLED) != 0);
    if (caller)
        describe_identity(cJSON_AddObjectToObject(entry, "caller"), "member", caller->member);
}

void queue_describe(cJSON *entry, const struct object *object)
{
    struct queue queue = queue_view(object);
    uint64_t vacancy = atomic_load(&queue.cell->object.state);
    const struct handle *worker = NULL;
    uint32_t taken = 0;
    uint32_t used = 0;

    json_put_count(entry, "slots", queue.slots);
    json_put_count(entry, "attempts", queue.attempts);
    spool_describe(entry, object);
    json_put_count(entry, "sent", atomic_load(&queue.cell->tail));
    json_put_count(entry, "failed", atomic_load(&queue.cell->failed));
    json_put_count(entry, "retried", atomic_load(&queue.cell->retried));
    json_put_count(entry, "dropped", atomic_load(&queue.cell->dropped));
    json_put_count(entry, "queued", queue_count_waiting(&queue));

    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    for (struct slot *slot = NULL; (slot = queue_next_used(&queue, slot)); used++) {
        uint64_t word = atomic_load(&slot->word);
        if (job_phase(word) == JOB_TAKEN && taken++ < LISTED_MAX)
            job_describe(holders, object, slot, word);
    }
    json_put_count(entry, "taken", taken);
    json_put_count(entry, "used", used);

    cJSON *workers = cJSON_AddArrayToObject(entry, "workers");
    for (size_t i = 0; i < LISTED_MAX && (worker = queue_next_worker(object, worker)); i++)
        holder_add(workers, worker);
    const struct member *last = vacancy ? member_find(object->space, vacancy) : NULL;
    if (last)
        describe_identity(cJSON_AddObjectToObject(entry, "last_worker"), "member", last);
}

/* Of a handle's calls, the oldest is the likeliest to be stuck. */
uint64_t queue_target(const struct handle *handle, uint32_t goal, uint64_t noted)
{
    struct queue queue = queue_view(handle->object);
    uint64_t oldest = UINT64_MAX;

    for (struct slot *slot = NULL; goal == GOAL_REPLY && (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_is_awaited(word) && job_phase(word) <= JOB_TAKEN &&
            atomic_load(&slot->sender) == handle_ref(handle))
            oldest = MIN(oldest, atomic_load(&slot->ticket));
    }
    return oldest == UINT64_MAX ? noted : oldest;
}

static uint64_t job_find_word(const struct queue *queue, uint64_t ticket)
{
    for (struct slot *slot = NULL; (slot = queue_next_used(queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_phase(word) > JOB_HELD && atomic_load(&slot->ticket) == ticket)
            return word;
    }
    return JOB_FREE;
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
        return goal == GOAL_ROOM ? CAUSE_FULL : "unfinished";
    }

    uint64_t word = job_find_word(&queue, target);
    if (job_is_waiting(word))
        return staffed ? CAUSE_WORKERS : "no_worker";
    if (job_phase(word) != JOB_TAKEN || !job_is_awaited(word))
        return CAUSE_NOT_WOKEN;
    return goal == GOAL_REPLY ? CAUSE_WORKER : CAUSE_CALLER;
}

static void workers_add(cJSON *blockers, const struct object *object)
{
    const struct handle *worker = NULL;
    for (size_t i = 0; i < LISTED_MAX && (worker = queue_next_worker(object, worker)); i++)
        blocker_add(blockers, worker);
}

/* Those who have a slot, and the workers too if jobs wait for one. */
static void owners_add(cJSON *blockers, const struct object *object, const struct queue *queue)
{
    size_t listed = 0;

    for (struct slot *slot = NULL; listed < LISTED_MAX && (slot = queue_next_used(queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_is_waiting(word))
            continue;
        listed++;
        blocker_add(blockers, job_phase(word) > JOB_TAKEN
                                  ? caller_of(object, slot, word)
                                  : handle_find_on(object, job_handle(word)));
    }
    if (queue_count_waiting(queue))
        workers_add(blockers, object);
}

void queue_stalls(cJSON *array, const struct object *object)
{
    struct queue queue = queue_view(object);
    size_t listed = 0;

    workers_add(stall_add(array, (struct stall){.cause = CAUSE_WORKERS}), object);
    owners_add(stall_add(array, (struct stall){.cause = CAUSE_FULL}), object, &queue);
    owners_add(stall_add(array, (struct stall){.cause = "unfinished", .all = true}), object,
               &queue);

    for (struct slot *slot = NULL; listed < LISTED_MAX && (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_phase(word) != JOB_TAKEN || !job_is_awaited(word))
            continue;
        listed++;

        struct stall stall = {.cause = CAUSE_WORKER,
                              .target = atomic_load(&slot->ticket),
                              .detail = "held_ns",
                              .count = held_for(slot)};
        blocker_add(stall_add(array, stall), handle_find_on(object, job_handle(word)));
        stall.cause = CAUSE_CALLER;
        stall.open = job_written(word) == atomic_load(&slot->read); /* others have the heap */
        if (word & JOB_ANSWERED)
            blocker_add(stall_add(array, stall), stall.open ? NULL : caller_of(object, slot, word));
    }
}
