/* The cluster's barrier and once. The daemon does to them what it does on one host, and tells the
 * bridge. */
#include <string.h>

#include "daemon/kinds/once.h"
#include "shm/cluster.h"

static void tell_bridge(struct object *object)
{
    struct arena_header *arena = object->space->store.arena;

    atomic_fetch_add(&arena->bridge.changes, 1);
    bridge_ring(arena);
}

/* Whether the cells keep up with the other hosts. */
static bool is_informed(const struct object *object)
{
    const struct bridge_cell *bridge = &object->space->store.arena->bridge;
    return atomic_load(&bridge->present) && !atomic_load(&bridge->cut_off);
}

/* The cause of a wait that no member here could end. */
static const char *cause_beyond(const struct object *object)
{
    const struct bridge_cell *bridge = &object->space->store.arena->bridge;

    if (!atomic_load(&bridge->present))
        return "no_bridge";
    return atomic_load(&bridge->cut_off) ? "no_etcd" : "other_hosts";
}

/* ---- Barriers ---- */

static uint64_t rank_word(const struct object *object, uint32_t rank)
{
    struct barrier_cell *cell = object_cell(object);
    return atomic_load(&cell->ranks[rank]);
}

static uint64_t rounds_completed(const struct object *object)
{
    struct object_cell *cell = object_cell(object);
    return counter_count(atomic_load(&cell->extra));
}

static bool has_rank(const struct handle *handle)
{
    return barrier_kind.closes(handle) &&
           !(rank_word(handle->object, handle->record->rank) & RANK_ELSEWHERE);
}

static uint32_t roles(uint32_t flags, uint32_t parties)
{
    return barrier_kind.roles(flags, parties);
}

static bool has_served(const struct object *object, const struct wire_request *open)
{
    return (open->flags & HANDLE_NEXT_SET) &&
           mention_tag(object->record->blame) == -SHMSYNC_ECLOSED && rounds_completed(object);
}

static int admit(const struct member *member, const struct object *object,
                 const struct wire_request *open, struct failure *failure)
{
    return barrier_kind.admit(member, object, open, failure);
}

static bool barrier_enter(struct handle *handle)
{
    bool sound = barrier_kind.enter(handle);
    tell_bridge(handle->object);
    return sound;
}

static void undo_open(struct handle *handle)
{
    if (has_rank(handle))
        barrier_kind.undo_open(handle);
}

static void show_blame(struct object *object)
{
    barrier_kind.show_blame(object);
    tell_bridge(object);
}

static void barrier_describe(cJSON *entry, const struct object *object)
{
    uint64_t rounds = rounds_completed(object);
    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    cJSON *elsewhere = cJSON_AddArrayToObject(entry, "elsewhere");
    const struct handle *handle;

    json_put_count(entry, "parties", object->record->size);
    json_put_count(entry, "rounds", rounds);
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!has_rank(handle))
            continue;
        cJSON *holder = holder_add(holders, handle);
        json_put_count(holder, "rank", handle->record->rank);
        cJSON_AddBoolToObject(
            holder, "arrived",
            rank_has_arrived(rank_word(object, handle->record->rank), rounds + 1));
    }
    for (uint32_t rank = 0; rank < object->record->size; rank++) {
        if (!(rank_word(object, rank) & RANK_ELSEWHERE))
            continue;
        cJSON *holder = json_add_entry(elsewhere);
        json_put_count(holder, "rank", rank);
        cJSON_AddBoolToObject(holder, "arrived",
                              rank_has_arrived(rank_word(object, rank), rounds + 1));
    }
}

static const char *barrier_cause(const struct object *object, uint32_t goal, uint64_t round)
{
    (void)goal;
    if (rounds_completed(object) >= round)
        return CAUSE_NOT_WOKEN;
    for (uint32_t rank = 0; rank < object->record->size; rank++) {
        uint64_t word = rank_word(object, rank);
        if (word ? !(word & RANK_ELSEWHERE) && !rank_has_arrived(word, round) : is_informed(object))
            return "ranks";
    }
    return cause_beyond(object);
}

static void barrier_stalls(cJSON *array, const struct object *object)
{
    struct stall stall = {.cause = "ranks", .all = true};
    uint64_t round = rounds_completed(object) + 1;
    const struct handle *handle;

    for (uint32_t rank = 0; rank < object->record->size; rank++)
        stall.absent += rank_word(object, rank) == RANK_UNOPENED;
    cJSON *blockers = stall_add(array, stall);
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (has_rank(handle) && !rank_has_arrived(rank_word(object, handle->record->rank), round))
            blocker_add(blockers, handle);
    }
}

const struct kind cluster_barrier_kind = {
    .roles = roles,
    .has_served = has_served,
    .admit = admit,
    .undo_open = undo_open,
    .enter = barrier_enter,
    .closes = has_rank,
    .reconcile = tell_bridge,
    .show_blame = show_blame,
    .describe = barrier_describe,
    .cause = barrier_cause,
    .stalls = barrier_stalls,
};

/* ---- Onces. It is the bridge that knows whether anybody waits to take over. ---- */

static bool once_enter(struct handle *handle)
{
    tell_bridge(handle->object);
    return true;
}

static void describe(cJSON *entry, const struct object *object)
{
    once_describe(entry, object, once_load(object));
}

static const char *cause(const struct object *object, uint32_t goal, uint64_t target)
{
    uint64_t state = once_load(object);
    const char *local = once_cause(object, goal, target);

    if (goal == GOAL_PUBLISH || (goal == GOAL_BEGIN && !once_owner(state)))
        return cause_beyond(object);
    if (once_owner(state) || strcmp(local, CAUSE_NOT_WOKEN) == 0)
        return local;
    return is_informed(object) && once_is_vacant(state) ? local : cause_beyond(object);
}

const struct kind cluster_once_kind = {
    .enter = once_enter,
    .ended = once_ended,
    .reconcile = tell_bridge,
    .describe = describe,
    .cause = cause,
    .stalls = once_stalls,
};
