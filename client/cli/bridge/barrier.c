/*
 * A barrier in etcd; shm/cluster.h has its cell.
 *
 *   its head      the generation, the parties and, once it has ended, the fault and the rounds done
 *   each rank     the host that has it in that generation
 *   each host     the round for which all of its ranks have arrived, and how many those are
 *
 * So a round costs one write for each host. An arrival rests on the head, and the end rests on the
 * arrivals: whichever comes second fails, and every host finds the same last round.
 */
#include <string.h>

#include "client/cli/bridge/bridge.h"

#define ENDS_KEPT 8

/* No name has a tab. */
#define HEADS SHARED "barrier/"
#define HEAD_KEY(name) KEY(HEADS "%s", name)
#define RANKS(name) KEY(SHARED "rank/%s\t", name)
#define RANK_KEY(name, rank) KEY(SHARED "rank/%s\t%04u", name, rank)
#define ARRIVALS(name) KEY(SHARED "arrival/%s\t", name)
#define ARRIVAL_KEY(name, host) KEY(SHARED "arrival/%s\t%s", name, host)

static uint64_t generation_of(const cJSON *record)
{
    return counter_count(json_number(record, "generation"));
}

static cJSON *record_in(const cJSON *head)
{
    cJSON *record = record_make();

    json_add_number(record, "generation", generation_of(head));
    return record;
}

static cJSON *txn_in(const char *name)
{
    cJSON *txn = txn_as_host();

    txn_guard(txn, HEAD_KEY(name));
    return txn;
}

static uint64_t rounds_done(const char *name, const cJSON *head)
{
    struct range arrivals = mirror_range(ARRIVALS(name));
    uint64_t rounds = SHMSYNC_COUNT_MAX;
    uint64_t ranks = 0;

    for (const struct stored *arrival; (arrival = range_next(&arrivals));) {
        if (generation_of(arrival->value) != generation_of(head))
            continue;
        ranks += json_number(arrival->value, "ranks");
        rounds = MIN(rounds, json_number(arrival->value, "round"));
    }
    return ranks && ranks == json_number(head, "parties") ? rounds : 0;
}

static bool has_ranks_here(const char *name, const cJSON *head)
{
    struct range ranks = mirror_range(RANKS(name));

    for (const struct stored *rank; (rank = range_next(&ranks));) {
        if (generation_of(rank->value) == generation_of(head) && record_is_own(rank->value))
            return true;
    }
    return false;
}

/* ---- Ending ---- */

/* Takes `fault`. */
static void plan_end(const char *name, const cJSON *head, cJSON *fault)
{
    cJSON *ended = cJSON_Duplicate(head, true);
    cJSON *end = cJSON_AddObjectToObject(ended, "end");
    cJSON *txn = txn_as_host();

    cJSON_AddItemToObject(end, "fault", fault);
    json_add_number(end, "rounds", rounds_done(name, head));
    txn_guard_range(txn, ARRIVALS(name));
    txn_share(txn, HEAD_KEY(name), ended);
}

static void rounds_show(const struct handle *handle, uint64_t rounds)
{
    struct object_cell *cell = handle->cell;

    if (counter_count(rounds) <= atomic_load(&cell->extra))
        return;
    atomic_store(&cell->extra, counter_count(rounds));
    handle_wake(handle);
}

static bool end_show(const struct handle *handle, const cJSON *fault, uint64_t rounds)
{
    struct object_cell *cell = handle->cell;

    rounds_show(handle, rounds);
    if (!handle_is_frozen(handle) && !fault_bring_in(fault, handle))
        return false;
    atomic_fetch_or(&cell->extra, COUNTER_FROZEN);
    handle_wake(handle);
    return true;
}

/* A barrier of that name that stands for `generation` or, with 0, for any. */
static bool is_bound_here(const char *name, uint64_t generation)
{
    for (size_t i = 0; i < bridge.barriers.count; i++) {
        const struct handle *handle = ((const struct object *)bridge.barriers.items[i])->handle;
        uint64_t bound = counter_read(handle->cell, memory_order_acquire);
        if (bound && (!generation || bound == generation) && !strcmp(handle_name(handle), name))
            return true;
    }
    return false;
}

void barriers_sweep(void)
{
    struct range heads = mirror_range(HEADS);

    for (const struct stored *head; (head = range_next(&heads));) {
        const char *name = head->key + strlen(HEADS);
        if (cJSON_IsObject(head->value) && !json_has(head->value, "end") &&
            !is_bound_here(name, generation_of(head->value)) && has_ranks_here(name, head->value))
            plan_end(name, head->value,
                     fault_make(SHMSYNC_EABORTED, "",
                                "it ended on host %s while no bridge ran there", bridge.host));
    }
}

/* ---- Finding the generation ---- */

static bool wants_successor(const struct object *object, const cJSON *end)
{
    bool served = json_is(json_item(end, "fault"), "cause", "closed") && json_number(end, "rounds");

    for (size_t i = 0; i < object->handles.count; i++) {
        const struct handle_record *record = object_handle(object, i);
        if (record && (record->flags & (SHMSYNC_RENEW | (served ? HANDLE_NEXT_SET : 0))))
            return true;
    }
    return false;
}

/* A host that is slow finds the ends of the last generations in the head, the latest first. */
static void plan_head(const struct handle *handle, const cJSON *head)
{
    cJSON *next = cJSON_CreateObject();

    json_add_number(next, "generation", generation_of(head) + 1);
    json_add_number(next, "parties", handle->size);
    cJSON *earlier = cJSON_AddArrayToObject(next, "earlier");
    cJSON_AddItemToArray(earlier, cJSON_Duplicate(json_item(head, "end"), true));
    for (int i = 0; i < ENDS_KEPT - 1; i++)
        cJSON_AddItemToArray(
            earlier, cJSON_Duplicate(cJSON_GetArrayItem(json_item(head, "earlier"), i), true));
    txn_share(txn_as_host(), HEAD_KEY(handle_name(handle)), next);
}

/* Returns as barrier_step() does. A successor waits until its predecessor's end has been shown. */
static bool generation_find(const struct object *object, const cJSON *head)
{
    const struct handle *handle = object->handle;
    const char *name = handle_name(handle);
    const cJSON *end = json_item(head, "end");
    struct object_cell *cell = handle->cell;

    if (is_bound_here(name, 0) || (!end && has_ranks_here(name, head)))
        return false;
    if (!generation_of(head) || (end && wants_successor(object, end))) {
        plan_head(handle, head);
        return false;
    }
    if (end)
        return end_show(handle, json_item(end, "fault"), 0);
    if (json_number(head, "parties") != handle->size) {
        AUTO_JSON cJSON *fault =
            fault_make(SHMSYNC_EABORTED, "",
                       "it has %lu ranks on another host, not %u; use the same number everywhere",
                       json_number(head, "parties"), handle->size);
        return end_show(handle, fault, 0);
    }
    atomic_fetch_or(&cell->state, generation_of(head));
    handle_wake(handle);
    bridge.next_turn = 0;
    return false;
}

/* ---- Ranks and rounds ---- */

/* Returns the record of a rank whose host is no longer in the cluster, or NULL. */
static const cJSON *ranks_show(const struct handle *handle, const cJSON *head)
{
    const char *name = handle_name(handle);
    struct barrier_cell *cell = handle->cell;
    struct range ranks = mirror_range(RANKS(name));
    const cJSON *checked = NULL;
    uint64_t round = 0;
    bool news = false;

    for (const struct stored *entry; (entry = range_next(&ranks));) {
        const cJSON *record = entry->value;
        uint64_t rank = json_number(record, "rank");
        if (generation_of(record) != generation_of(head) || rank >= handle->size)
            continue;

        if (!checked || json_number(checked, "id") != json_number(record, "id")) {
            const cJSON *arrival = mirror_value(ARRIVAL_KEY(name, json_text(record, "host")));
            round =
                generation_of(arrival) == generation_of(head) ? json_number(arrival, "round") : 0;
            if (!host_is_in(checked = record))
                return record;
        }
        uint64_t before =
            record_is_own(record)
                ? atomic_fetch_or(&cell->ranks[rank], RANK_HERE)
                : atomic_exchange(&cell->ranks[rank],
                                  RANK_ELSEWHERE | counter_count(RANK_OPENED + round));
        news |= !(before & (RANK_HERE | RANK_ELSEWHERE)) && before;
    }
    if (news)
        handle_wake(handle);
    return NULL;
}

static void plan_claim(const char *name, const cJSON *head, uint32_t rank)
{
    cJSON *record = record_in(head);

    json_add_number(record, "rank", rank);
    txn_share(txn_in(name), RANK_KEY(name, rank), record);
}

static void plan_arrival(const char *name, const cJSON *head, uint64_t round, uint32_t ranks)
{
    const cJSON *sent = mirror_value(ARRIVAL_KEY(name, bridge.host));

    if (generation_of(sent) == generation_of(head) && json_number(sent, "round") == round &&
        json_number(sent, "ranks") == ranks)
        return;
    cJSON *record = record_in(head);
    json_add_number(record, "round", round);
    json_add_number(record, "ranks", ranks);
    txn_share(txn_in(name), ARRIVAL_KEY(name, bridge.host), record);
}

/* The ranks are read before the state; see shm/cluster.h. */
static void ranks_plan(const struct handle *handle, const cJSON *head)
{
    const char *name = handle_name(handle);
    struct barrier_cell *cell = handle->cell;
    uint64_t least = SHMSYNC_COUNT_MAX;
    uint32_t here = 0;

    for (uint32_t rank = 0; rank < handle->size; rank++) {
        uint64_t word = atomic_load(&cell->ranks[rank]);
        if (word & RANK_HERE) {
            least = MIN(least, counter_count(word));
            here++;
        } else if (word && !(word & RANK_ELSEWHERE) && !handle_is_frozen(handle)) {
            plan_claim(name, head, rank);
            least = 0;
        }
    }
    if (handle_is_frozen(handle))
        plan_end(name, head, blame_export(atomic_load(&cell->object.blame)));
    else if (here && least > RANK_OPENED)
        plan_arrival(name, head, least - RANK_OPENED, here);
}

bool barrier_step(struct object *object)
{
    const struct handle *handle = object->handle;
    const char *name = handle_name(handle);
    const cJSON *head = mirror_value(HEAD_KEY(name));
    uint64_t generation = counter_read(handle->cell, memory_order_acquire);

    if (!generation)
        return generation_find(object, head);

    uint64_t age = generation_of(head) - generation;
    const cJSON *end =
        age ? cJSON_GetArrayItem(json_item(head, "earlier"), (int)MIN(age - 1, ENDS_KEPT))
            : json_item(head, "end");
    if (end || age)
        return end_show(handle, json_item(end, "fault"), json_number(end, "rounds"));

    rounds_show(handle, rounds_done(name, head));
    const cJSON *orphan = ranks_show(handle, head);
    if (orphan)
        plan_end(name, head, host_fault(orphan));
    else
        ranks_plan(handle, head);
    return false;
}
