#include "daemon/life/ending.h"

#include <uv.h>

#include "daemon/base/log.h"
#include "daemon/kinds/kind.h"
#include "daemon/life/circumstances.h"
#include "daemon/life/departure.h"
#include "daemon/life/expect.h"
#include "daemon/life/lifetime.h"
#include "daemon/model/notice.h"
#include "daemon/store/history.h"
#include "shm/cluster.h"
#include "shm/line.h"

void space_wake_all(struct space *space)
{
    struct object *object;
    LIST_FOREACH(object, &space->objects, link)
        object_wake_all(object);
    store_wake(&space->store, &space->store.arena->membership);
    line_wake_all(&space->store.arena->membership);
    bridge_ring(space->store.arena);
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
    notice_of_space(NOTICE_SPACE_ENDED, space, fault);
    if (fault->code != SHMSYNC_ECLOSED)
        log_fault(space_name(space), " ended", fault);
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
    LIST_FOREACH(object, &space->objects, link) {
        struct object_cell *cell = object_cell(object);
        wake_arm(cell);
        atomic_store(&cell->line, (uint64_t)LINE_MIXED << 32);
    }
    struct member *member;
    TAILQ_FOREACH(member, &space->members, link) {
        atomic_fetch_or(&member_cell(member)->door, SLEEP_ARMED);
        door_knock(member_cell(member));
    }
    space_wake_all(space);
    bell_ring(&space->store.arena->bell, (1U << BELL_TONES) - 1);
    return true;
}

void space_catch_up(struct space *space)
{
    struct member *member;

    TAILQ_FOREACH(member, &space->members, link)
        member_catch_up(member);
    members_free_gone(space);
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
    history_set_last(catalog, fault);
}

/* The epoch moves last, so a daemon that is killed in here leaves the next one to do it again. */
static void space_start_epoch(struct space *space)
{
    struct store *store = &space->store;

    LIST_EACH_SAFE(object, &space->objects, link)
        lifetime_end_epoch_or_free(object);
    while (!TAILQ_EMPTY(&space->expected))
        expectation_free(TAILQ_FIRST(&space->expected));

    STORE_STAGE(store, store->catalog->occupied, false);
    STORE_STAGE(store, store->catalog->last_death, 0);
    STORE_STAGE(store, store->catalog->epoch, store->catalog->epoch + 1);
    store_commit(store);
}

void space_tidy_or_free(struct space *space)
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

/* ---- All spaces ---- */

static uv_async_t damage_async;

static void on_damage(uv_async_t *async)
{
    (void)async;
    spaces_catch_up();
}

static void on_region_fault(void)
{
    uv_async_send(&damage_async);
}

static void fault_record(const struct notice *notice)
{
    const struct catalog_header *catalog = notice->space->store.catalog;
    const shmsync_fault *fault = notice->fault;

    if (notice->what == NOTICE_MEMBER_DIED) {
        struct circumstances circumstances = circumstances_of(notice->member);
        history_add(catalog, HISTORY_MEMBER, NULL, fault, &circumstances);
    } else if (notice->what == NOTICE_SPACE_ENDED && fault->code != SHMSYNC_ECLOSED) {
        history_add(catalog, HISTORY_SPACE, NULL, fault, NULL);
    } else if ((notice->what == NOTICE_OBJECT_BROKEN && fault->code == SHMSYNC_EABORTED) ||
               notice->what == NOTICE_JOBS_DROPPED) {
        history_add(catalog, HISTORY_OBJECT, notice->object->name, fault, NULL);
    }
}

void spaces_init(void)
{
    static struct notice_listener historian = {.hear = fault_record};

    notice_listen(&historian);
    uv_async_init(uv_default_loop(), &damage_async, on_damage);
    region_guard(on_region_fault);
    members_init();
}

void spaces_catch_up(void)
{
    LIST_EACH_SAFE(space, &spaces, link) {
        space_catch_up(space);
        space_tidy_or_free(space);
    }
}

void spaces_purge(const char *reason)
{
    spaces_catch_up();
    LIST_EACH_SAFE(space, &spaces, link) {
        if (space->attached_count)
            space_abort(space, reason);
        space_free(space, true);
    }
}
