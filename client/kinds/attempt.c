#include "client/kinds/attempt.h"

#include <string.h>
#include <sys/syscall.h>

#include "client/base/thread.h"
#include "client/kinds/cluster_once.h"
#include "client/kinds/kind.h"

/* No other thread's, in any process: a member's id is unique, and a thread's id within it. */
static uint64_t thread_token(const struct handle *handle)
{
    return handle->space->member << 32 | (uint32_t)syscall(SYS_gettid);
}

void attempt_mark_thread(struct handle *handle)
{
    struct once_cell *cell = handle->cell;
    atomic_store(&cell->thread, thread_token(handle));
}

int value_check(const void *value, size_t size)
{
    if (size > SHMSYNC_VALUE_MAX)
        return FAIL(SHMSYNC_ERANGE, "the value has %zu bytes, and the limit is %d; use a buffer",
                    size, SHMSYNC_VALUE_MAX);
    return size && !value ? fail_null("the value") : 0;
}

int attempt_report_failure(const struct handle *handle, uint64_t state)
{
    char message[SHMSYNC_VALUE_MAX + 1];
    size_t size;

    if (!once_read(handle->cell, state, message, SHMSYNC_VALUE_MAX, &size))
        return WAIT_PENDING;
    message[size] = '\0';
    return FAIL(SHMSYNC_EFAILED, "%s '%s' has failed for good: %s", handle_kind(handle),
                handle_name(handle), message);
}

static int attempt_take(struct wait *wait, uint64_t state)
{
    struct handle *handle = wait->handle;
    struct once_cell *cell = handle->cell;
    uint64_t blame = atomic_load(&cell->object.blame);

    if (wait->peeking)
        return WAIT_OFFER;
    if (!once_take(cell, state, handle->ref))
        return WAIT_PENDING;
    handle_set_taker(handle, 0, wait_taker(wait));
    if (!wait->pollable)
        attempt_mark_thread(handle);

    int result = handle_confirm_take(handle);
    if (result < 0)
        return result;
    last_failure()->fault.code = 0; /* an init function learns of a death from the fault alone */
    return once_phase(state) == ONCE_EMPTY ? SHMSYNC_CHOSEN : handle_tell_owner_died(handle, blame);
}

static int attempt_report_orphan(struct handle *handle, uint64_t state, uint64_t blame)
{
    shmsync_fault fault;

    atomic_store(&((shmsync_once *)handle)->told, once_attempt(state));
    catalog_read_blame(handle->space->catalog, blame, &fault);
    return FAIL_FAULT(handle->space, &fault,
                      "%s '%s' lost its owner, and nobody waits to take over", handle_kind(handle),
                      handle_name(handle));
}

/* `memo` is the orphaned attempt that the caller has been told of, and now waits past. */
static int wait_prepare(struct wait *wait, shmsync_once *once, const struct wait_type *type,
                        uint64_t target)
{
    int result = handle_check_wait((struct handle *)once);
    if (result == 0)
        *wait = (struct wait){.type = type,
                              .handle = &once->handle,
                              .target = target,
                              .memo = atomic_load(&once->told)};
    return result;
}

int attempt_wait(shmsync_once *once, int64_t timeout, const struct wait_type *type, uint64_t target)
{
    struct wait wait;
    int result = wait_prepare(&wait, once, type, target);
    return result < 0 ? result : wait_run(&wait, timeout);
}

int attempt_start(shmsync_once *once, const struct wait_type *type, uint64_t target,
                  shmsync_poller *poller, uint64_t tag)
{
    struct wait wait;
    int result = wait_prepare(&wait, once, type, target);
    return result < 0 ? result : poller_start(poller, &wait, tag);
}

/* Tasks share their thread, so a pollable wait is never taken for re-entry. */
static bool is_reentry(struct wait *wait)
{
    struct once_cell *cell = wait->handle->cell;
    uint64_t owner = atomic_load(&cell->thread);

    return !wait->pollable && owner >> 32 == (uint32_t)wait->handle->space->member &&
           owner == thread_token(wait->handle) &&
           !binding_yields(&wait->handle->space->link.binding);
}

static int attempt_step_at(struct wait *wait, uint64_t state)
{
    struct handle *handle = wait->handle;
    struct object_cell *cell = handle->cell;
    bool begins = wait->type->goal == GOAL_BEGIN;

    if (once_phase(state) == ONCE_READY)
        return 0;
    if (once_phase(state) == ONCE_FAILED)
        return attempt_report_failure(handle, state);
    if (begins &&
        (handle_spans_hosts(handle) ? cluster_once_may_begin(wait, state) : once_is_vacant(state)))
        return attempt_take(wait, state);
    if (!begins && once_phase(state) == ONCE_ORPHANED && once_attempt(state) != wait->memo)
        return attempt_report_orphan(handle, state, atomic_load(&cell->blame));
    if (!once_is_vacant(state) && is_reentry(wait))
        return FAIL(SHMSYNC_EDEADLK, "this thread is itself at work on %s '%s', and cannot wait",
                    handle_kind(handle), handle_name(handle));
    return WAIT_PENDING;
}

int attempt_step(struct wait *wait, uint64_t *state)
{
    struct once_cell *cell = wait->handle->cell;
    int result;

    do {
        *state = atomic_load(&cell->object.state);
        result = attempt_step_at(wait, *state);
    } while (result == WAIT_PENDING && atomic_load(&cell->object.state) != *state);
    return result;
}

/* Only the daemon has an index, so this goes through the whole catalog. */
static bool has_live_heir(const struct handle *handle)
{
    const struct catalog_header *catalog = handle->space->catalog;

    for (const struct record *record = NULL; (record = catalog_next(catalog, record));) {
        const struct handle_record *other = (const struct handle_record *)record;
        if (record->type != RECORD_HANDLE || atomic_load(&record->state) != HANDLE_OPEN ||
            catalog_at(catalog, other->object) != handle->object)
            continue;
        struct handle_cell *note = arena_at(handle->arena, record);
        if (atomic_load(&note->heirs) && !handle_find_death(handle, catalog_ref(catalog, record)))
            return true;
    }
    return false;
}

int attempt_heed_patrol(struct wait *wait)
{
    struct handle *handle = wait->handle;
    struct once_cell *cell = handle->cell;
    uint64_t state = atomic_load(&cell->object.state);
    uint64_t blame = once_phase(state) == ONCE_ABANDONED
                         ? atomic_load(&cell->object.blame)
                         : handle_find_death(handle, once_owner(state));

    if (!blame || once_phase(state) == ONCE_READY || once_attempt(state) == wait->memo ||
        handle_spans_hosts(handle) || has_live_heir(handle) ||
        atomic_load(&cell->object.state) != state)
        return WAIT_PENDING;
    return attempt_report_orphan(handle, state, blame);
}

/* The daemon or a consumer may have counted on this wait to take over. */
void attempt_give_up(struct wait *wait)
{
    struct once_cell *cell = wait->handle->cell;
    if (once_phase(atomic_load(&cell->object.state)) == ONCE_ABANDONED)
        space_ask_review(wait->handle->space, wait->handle->ref);
    if (patrol_is_out(&wait->handle->arena->patrol))
        handle_wake(wait->handle);
    if (handle_spans_hosts(wait->handle))
        bridge_ring(wait->handle->arena);
}

void attempt_explain(struct wait *wait, char *message)
{
    struct once_cell *cell = wait->handle->cell;
    uint64_t state = atomic_load(&cell->object.state);

    if (once_is_vacant(state)) {
        text_append(message, MESSAGE_SIZE, ", which nobody is initialising");
    } else if (once_owner(state)) {
        text_append(message, MESSAGE_SIZE, ", held by ");
        handle_describe_holder(wait->handle, once_owner(state), message);
    } else if (handle_spans_hosts(wait->handle) && once_phase(state) != ONCE_READY) {
        text_append(message, MESSAGE_SIZE, ", held on another host");
    }
    if (handle_spans_hosts(wait->handle))
        cluster_explain(wait->handle, message);
}

int attempt_check_owner(const struct handle *handle, uint64_t *state)
{
    int result = handle_check(handle);
    if (result < 0)
        return result;

    struct once_cell *cell = handle->cell;
    *state = atomic_load(&cell->object.state);
    if (once_phase(*state) == ONCE_RUNNING && once_owner(*state) == handle->ref)
        return 0;
    return FAIL(SHMSYNC_EPERM, "this handle has no attempt at %s '%s'; call begin, and be chosen",
                handle_kind(handle), handle_name(handle));
}

void attempt_end(struct handle *handle, uint64_t state, enum once_phase phase, bool bound)
{
    struct once_cell *cell = handle->cell;
    atomic_store(&cell->thread, 0);
    once_move(cell, state, phase, bound ? handle->ref : 0);
    handle_wake(handle);
    if (handle_spans_hosts(handle))
        bridge_ring(handle->arena);
}

/* Returns the attempt in `*proposed`, if its end has to wait for etcd. */
static int attempt_conclude(struct handle *handle, enum once_phase phase, bool bound,
                            const void *value, size_t size, uint64_t *proposed)
{
    LOCKED(&handle->ownership);
    uint64_t state;
    int result = attempt_check_owner(handle, &state);
    if (result < 0)
        return result;

    if (handle_spans_hosts(handle)) {
        *proposed = phase == ONCE_EMPTY ? 0 : once_attempt(state);
        if (*proposed)
            cluster_once_propose(handle, once_state(phase, bound ? handle->ref : 0, *proposed),
                                 value, size);
    } else {
        once_write(handle->cell, value, size);
    }
    if (phase == ONCE_READY)
        atomic_store(&((shmsync_once *)handle)->published, once_attempt(state));
    if (!*proposed)
        attempt_end(handle, state, phase, bound);
    return 0;
}

int attempt_finish(struct handle *handle, enum once_phase phase, bool bound, const void *value,
                   size_t size)
{
    uint64_t proposed = 0;
    int result = handle_check(handle) ?: value_check(value, size);

    if (result == 0)
        result = attempt_conclude(handle, phase, bound, value, size, &proposed);
    return proposed ? cluster_once_await_outcome(handle, proposed) : result;
}

int attempt_fail_for_good(struct handle *handle, const char *message)
{
    char text[MESSAGE_SIZE];
    text_clean(text, sizeof(text), message ? message : "no reason was given");
    return attempt_finish(handle, ONCE_FAILED, false, text, strlen(text));
}
