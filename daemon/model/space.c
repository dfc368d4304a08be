#include "daemon/model/space.h"

#include <malloc.h>
#include <string.h>
#include <uv.h>

#include "daemon/base/log.h"
#include "daemon/config/quota.h"
#include "daemon/control/events.h"
#include "daemon/life/departure.h"
#include "daemon/life/expect.h"
#include "daemon/life/lifetime.h"
#include "daemon/store/history.h"
#include "shm/wake.h"

#define WORTH_TRIMMING ((size_t)256 << 10) /* a catalog whose index is worth giving back */

struct space_list spaces;

static uv_async_t damage_async;

static void on_damage(uv_async_t *async)
{
    (void)async;
    spaces_settle();
}

static void on_region_fault(void)
{
    uv_async_send(&damage_async);
}

void spaces_init(void)
{
    uv_async_init(uv_default_loop(), &damage_async, on_damage);
    region_guard(on_region_fault);
    members_init();
}

void spaces_settle(void)
{
    LIST_EACH_SAFE(space, &spaces, link) {
        space_settle(space);
        space_tidy(space);
    }
}

void spaces_purge(const char *reason)
{
    spaces_settle();
    LIST_EACH_SAFE(space, &spaces, link) {
        if (space->attached_count)
            space_abort(space, reason);
        space_free(space, true);
    }
}

struct space *space_find(uint32_t owner, const char *name)
{
    struct space *space;
    LIST_FOREACH(space, &spaces, link) {
        if (space->store.catalog->owner == owner && strcmp(space_name(space), name) == 0)
            break;
    }
    return space;
}

struct space *space_find_by_id(uint64_t id)
{
    struct space *space;
    LIST_FOREACH(space, &spaces, link) {
        if (space->store.id == id)
            break;
    }
    return space;
}

struct space *space_new(void)
{
    struct space *space = calloc(1, sizeof(*space));
    if (!space)
        return NULL;

    TAILQ_INIT(&space->members);
    TAILQ_INIT(&space->expected);
    TAILQ_INIT(&space->departed);
    LIST_INSERT_HEAD(&spaces, space, link);
    return space;
}

void space_charge(struct space *space)
{
    quota_charge(space->store.catalog->creator, QUOTA_SPACES, 1);
    quota_charge(space->store.catalog->creator, QUOTA_SHM_BYTES, store_bytes(&space->store));
    space->charged = true;
}

int space_create(uint32_t owner, uint32_t creator, const char *name, struct space **out,
                 struct failure *failure)
{
    int result = quota_check(creator, QUOTA_SPACES, 1, failure);
    if (result < 0)
        return result;
    struct space *space = space_new();
    if (!space)
        return failure_set_errno(failure, ENOMEM, "cannot create space '%s'", name);

    result = store_create(&space->store, owner, creator, name, failure);
    if (result < 0) {
        space_free(space, true);
        return result;
    }
    space_charge(space);
    event_of_space("space_created", space, NULL);
    *out = space;
    return 0;
}

void space_free(struct space *space, bool remove)
{
    if (space->charged) {
        quota_refund(space->store.catalog->creator, QUOTA_SPACES, 1);
        quota_refund(space->store.catalog->creator, QUOTA_SHM_BYTES, store_bytes(&space->store));
        event_of_space("space_removed", space, NULL);
    }
    objects_free(space);
    members_free(space, remove);
    bool large = space->store.catalog_region.size >= WORTH_TRIMMING;
    store_close(&space->store, remove);
    LIST_REMOVE(space, link);
    free(space);
    if (large)
        malloc_trim(0);
}

const shmsync_fault *space_fault(const struct space *space)
{
    const struct catalog_header *catalog = space->store.catalog;
    return catalog->ended_epoch == catalog->epoch ? &catalog->ends[catalog->epoch % 2] : NULL;
}

void space_wake_all(struct space *space)
{
    struct object *object;
    LIST_FOREACH(object, &space->objects, link)
        object_wake(object);
    wake_notify(space->store.arena, &space->store.arena->membership);
}

void space_end(struct space *space, const shmsync_fault *fault, const struct receipt *receipt)
{
    struct store *store = &space->store;
    if (space_fault(space))
        return;

    store->catalog->ends[store->catalog->epoch % 2] = *fault;
    STORE_STAGE(store, store->catalog->ended_epoch, store->catalog->epoch);
    receipt_stage(receipt, 0);
    store_commit(store);
    space_wake_all(space);
    event_of_space("space_ended", space, fault);
    if (fault->code != SHMSYNC_ECLOSED) {
        history_add(space, HISTORY_SPACE, NULL, fault);
        log_fault(space_name(space), " ended", fault);
    }
}

void space_abort(struct space *space, const char *reason)
{
    shmsync_fault fault = fault_of_abort(0, "", reason);
    space_end(space, &fault, NULL);
}

bool space_check_damage(struct space *space)
{
    if (!space->store.arena_region.faults || space->damage_handled)
        return space->damage_handled;

    space->damage_handled = true;
    space_abort(space, "its shared memory was truncated");

    /* What said that anyone sleeps was lost with the rest. */
    struct object *object;
    LIST_FOREACH(object, &space->objects, link)
        wake_arm(object_cell(object));
    space_wake_all(space);
    bell_ring(&space->store.arena->bell, (1U << BELL_TONES) - 1);
    return true;
}

void space_settle(struct space *space)
{
    struct member *member;

    TAILQ_FOREACH(member, &space->members, link)
        member_settle(member);
    members_settle_gone(space);
}

static void space_record_last_fault(struct space *space)
{
    const struct catalog_header *catalog = space->store.catalog;
    const shmsync_fault *fault = space_fault(space);
    shmsync_fault death;

    if (!fault && catalog->last_death) {
        catalog_read_blame(catalog, catalog->last_death, &death);
        fault = &death;
    }
    history_set_last(space, fault);
}

/* The epoch moves last, so a daemon that is killed in here leaves the next one to do it again. */
static void space_start_epoch(struct space *space)
{
    struct store *store = &space->store;

    LIST_EACH_SAFE(object, &space->objects, link)
        lifetime_end_epoch(object);
    while (!TAILQ_EMPTY(&space->expected))
        expectation_drop(TAILQ_FIRST(&space->expected));

    STORE_STAGE(store, store->catalog->occupied, false);
    STORE_STAGE(store, store->catalog->last_death, 0);
    STORE_STAGE(store, store->catalog->epoch, store->catalog->epoch + 1);
    store_commit(store);
}

void space_tidy(struct space *space)
{
    bool damaged = space_check_damage(space);
    bool epoch_over =
        !space->keeper_count && (space->store.catalog->occupied || space_fault(space));
    bool observers_left = !space->attached_count && !space->deserted;

    if (epoch_over || damaged)
        space_record_last_fault(space);
    space->deserted = !space->attached_count;
    if (!damaged && (epoch_over || observers_left))
        space_start_epoch(space);
    if (damaged || (!space->attached_count && !space->names))
        space_free(space, true);
}
