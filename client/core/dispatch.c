#include "client/core/dispatch.h"

/* ---- A group's heap ---- */

static bool is_before(const struct task *a, const struct task *b)
{
    return a->wait.target == b->wait.target ? a->number < b->number
                                            : a->wait.target < b->wait.target;
}

static void heap_put(struct group *group, size_t place, struct task *task)
{
    group->heap[place] = task;
    task->place = place;
}

/* Fills the hole at `place` with `task`, and restores the order. */
static void heap_fill(struct group *group, size_t place, struct task *task)
{
    struct task **heap = group->heap;

    for (; place && is_before(task, heap[(place - 1) / 2]); place = (place - 1) / 2)
        heap_put(group, place, heap[(place - 1) / 2]);
    for (size_t child; (child = 2 * place + 1) < group->count; place = child) {
        child += child + 1 < group->count && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], task))
            break;
        heap_put(group, place, heap[child]);
    }
    heap_put(group, place, task);
}

/* ---- Groups ---- */

/* The group after `group`, or the handle's first, short of the solitary waits at the end. */
static struct group *group_next_shared(const struct handle *handle, const struct group *group)
{
    struct group *next = group ? LIST_NEXT(group, handle_link) : LIST_FIRST(&handle->groups);
    return next && !next->type->solitary ? next : NULL;
}

static struct group *group_find(const shmsync_poller *poller, const struct wait *wait)
{
    struct group *group = NULL;
    while (wait->handle && (group = group_next_shared(wait->handle, group)) &&
           (group->poller != poller || group->type != wait->type))
        continue;
    return group;
}

static struct group *group_new(shmsync_space *space, shmsync_poller *poller,
                               const struct wait *wait)
{
    struct handle *handle = wait->handle;
    struct group *group = malloc(sizeof(*group));
    if (!group)
        return NULL;

    *group = (struct group){.poller = poller,
                            .handle = handle,
                            .type = wait->type,
                            .bed = handle ? wait_bed(wait) : &space->arena->membership};
    LIST_INSERT_HEAD(&space->dispatch->by_tone, group, link);
    if (!handle)
        return group;

    struct group *last = NULL;
    for (struct group *next; (next = group_next_shared(handle, last));)
        last = next;
    if (last)
        LIST_INSERT_AFTER(last, group, handle_link);
    else
        LIST_INSERT_HEAD(&handle->groups, group, handle_link);
    atomic_store(&handle->polled, true);
    return group;
}

static bool group_has_last_use_of_bed(const struct group *group)
{
    if (group->type->solitary)
        return group->subscribed;
    for (struct group *other = NULL; (other = group_next_shared(group->handle, other));) {
        if (other != group && other->bed == group->bed)
            return false;
    }
    return true;
}

static void group_free(struct group *group)
{
    struct handle *handle = group->handle;

    LIST_REMOVE(group, link);
    if (handle) {
        if (group_has_last_use_of_bed(group))
            wake_unsubscribe(group->bed, handle->ref);
        LIST_REMOVE(group, handle_link);
        if (LIST_EMPTY(&handle->groups))
            atomic_store(&handle->polled, false); /* after which the handle may be freed */
    }
    free(group->heap);
    free(group);
}

bool group_add(shmsync_space *space, shmsync_poller *poller, struct task *task)
{
    struct group *group = group_find(poller, &task->wait);
    if (!group && !(group = group_new(space, poller, &task->wait)))
        return false;

    if (group->count == group->capacity) {
        size_t capacity = MAX(2 * group->capacity, 1);
        struct task **heap = reallocarray(group->heap, capacity, sizeof(struct task *));
        if (!heap && !group->count)
            group_free(group);
        if (!heap)
            return false;
        group->heap = heap;
        group->capacity = capacity;
    }
    task->group = group;
    heap_fill(group, group->count++, task);
    return true;
}

struct task *group_remove(struct task *task)
{
    struct group *group = task->group;

    task->group = NULL;
    if (group->offered == task)
        group->offered = NULL;
    if (--group->count == 0) {
        group_free(group);
        return NULL;
    }
    if (task->place < group->count)
        heap_fill(group, task->place, group->heap[group->count]);
    return group->heap[0];
}

/* ---- Wakes ---- */

static void group_file(struct group *group, struct group_list *list)
{
    LIST_REMOVE(group, link);
    LIST_INSERT_HEAD(list, group, link);
}

static bool group_subscribe(struct group *group)
{
    uint32_t none = 0;

    if (!group->type->solitary)
        return wake_subscribe(group->bed, group->handle->ref);
    group->subscribed =
        group->subscribed ||
        atomic_compare_exchange_strong(&group->bed->subscriber, &none, group->handle->ref);
    return group->subscribed;
}

bool group_stays_armed(const struct group *group)
{
    return group->hears_door && handle_wakes_few(group->handle) &&
           atomic_load(&group->bed->subscriber) == group->handle->ref;
}

/* A library that would not heed the subscription is let in only after a wake, which leads here. */
bool group_arm(shmsync_space *space, struct group *group)
{
    group->hears_door = group->handle && group_subscribe(group) && handle_wakes_few(group->handle);
    if (group->hears_door) {
        group_file(group, &space->dispatch->by_bit[door_bit_of(space->arena, group->bed)]);
        return false;
    }
    group_file(group, &space->dispatch->by_tone);
    wake_arm_tone(group->bed, space->tone);
    return true;
}

static void groups_collect(struct group_list *list, bool every_task, void (*due)(struct task *task))
{
    struct group *group;

    LIST_FOREACH(group, list, link) {
        for (size_t i = 0; i < (every_task ? group->count : 1); i++)
            due(group->heap[i]);
    }
}

void dispatch_collect(shmsync_space *space, void (*due)(struct task *task))
{
    struct dispatch *dispatch = space->dispatch;
    uint32_t stirs = atomic_load(&space->stirs);
    uint32_t rings = bell_rings(&space->arena->bell, space->tone);
    bool stirred = stirs != dispatch->stirs;

    if (stirred || rings != dispatch->rings)
        groups_collect(&dispatch->by_tone, stirred, due);
    dispatch->stirs = stirs;
    dispatch->rings = rings;

    for (size_t i = 0; i < DOOR_BITS / 64; i++) {
        _Atomic uint64_t *word = &space->cell->door_bits[i];
        uint64_t bits = atomic_load(word) ? atomic_exchange(word, 0) : 0;
        for (bits = stirred ? UINT64_MAX : bits; bits; bits &= bits - 1)
            groups_collect(&dispatch->by_bit[i * 64 + (size_t)__builtin_ctzl(bits)], stirred, due);
    }
}
