#include "client/core/wait.h"

#include "client/core/members.h"
#include "client/core/poller.h"

#define RANGES_NAMED 32
#define RETRY_WINDOW SECOND /* a wait for the same target within this is the same wait */

struct run {
    struct wait *waits;
    size_t count;
    size_t needed;
    size_t index;
    uint32_t cancels;
    int64_t start;
    int64_t deadline;
    int64_t ask_at; /* when to ask the binding whether to stop */
    bool yielding;  /* it sleeps in the binding */
};

/* ---- Notes ---- */

/*
 * The note's fields are relaxed: people read them, and a torn note misleads only for a moment.
 * Waits that share a handle show the time since one of them last succeeded, and the target of the
 * one that was last found pending.
 */
static void note_set_target(const struct wait *wait)
{
    RELAXED_STORE(&wait->handle->note->goal, wait->type->goal);
    RELAXED_STORE(&wait->handle->note->target, wait->target);
}

/* When the wait began that this one repeats at `now`, or 0 if it repeats none. */
static int64_t retry_since(const struct wait *wait, int64_t now)
{
    struct handle_cell *note = wait->handle->note;
    int64_t gave_up_at = RELAXED_LOAD(&wait->handle->gave_up_at);
    bool same = RELAXED_LOAD(&note->goal) == wait->type->goal &&
                RELAXED_LOAD(&note->target) == wait->target;

    return same && gave_up_at && now - gave_up_at < RETRY_WINDOW ? RELAXED_LOAD(&note->since) : 0;
}

static bool is_idle(const struct wait *wait)
{
    return wait_is_idle(wait->handle->flags, wait->type->goal) ||
           RELAXED_LOAD(&wait->handle->idles);
}

static void span_fill(struct span *span, const struct wait *wait)
{
    const struct handle *handle = wait->handle;

    handle_span_init(handle, span, SPAN_WAIT, wait->task, wait->began);
    span->since = wait->since;
    span->target = wait->target;
    span->goal = (uint8_t)wait->type->goal;
    span->bed = (uint32_t)((char *)wait_bed(wait) - (char *)handle->arena);
    span->flags = is_idle(wait) ? SPAN_IDLE : 0;
}

static void span_open(struct wait *wait)
{
    struct open_row *open =
        recorder_claim(recording_of(wait->handle->arena), wait->task, is_idle(wait));

    wait->row = open ? &open->row : NULL;
    if (open) {
        span_fill(&open->row.span, wait);
        row_show(wait->row);
    }
}

static void span_close(struct wait *wait, bool completed, int64_t now)
{
    struct recording *recording = recording_of(wait->handle->arena);

    if (now - wait->began >= SLOW_WAIT) {
        struct span span;
        span_fill(&span, wait);
        span.flags |= completed ? 0 : SPAN_FAILED;
        recorder_keep(recording, &span, now);
        if (!(span.flags & SPAN_IDLE))
            recorder_count_wait(recording, now - wait->began);
    }
    if (wait->row)
        row_free(wait->row);
    wait->row = NULL;
}

void wait_note(struct wait *wait, int64_t start)
{
    struct handle *handle = wait->handle;
    struct handle_cell *note = handle->note;
    if (wait->since)
        return;

    wait->cancels = atomic_load(&handle->cancels);
    wait->began = start;
    wait->since = retry_since(wait, start) ?: MAX(start, 1);
    span_open(wait);
    if (!RELAXED_LOAD(&note->waiters)) {
        note_set_target(wait);
        RELAXED_STORE(&note->since, wait->since);
    }
    atomic_fetch_add(&note->waiters, 1);
    if (wait->type->goal == GOAL_BEGIN)
        atomic_fetch_add(&note->heirs, 1);
    if (wait->type->pass_wake_on)
        atomic_fetch_add(&wait_bed(wait)->waiting, 1);
}

void wait_finish(struct wait *wait, bool completed)
{
    wait->done = true;
    if (!wait->since)
        return;

    /* An heir that has found a value is counted until here, and that value may be lost by now. */
    bool heir = wait->type->goal == GOAL_BEGIN;
    if (heir)
        atomic_fetch_sub(&wait->handle->note->heirs, 1);
    if ((heir || !completed) && wait->type->give_up)
        wait->type->give_up(wait);
    if (wait->type->pass_wake_on) {
        atomic_fetch_sub(&wait_bed(wait)->waiting, 1);
        wait->type->pass_wake_on(wait);
    }

    int64_t now = clock_now();
    RELAXED_STORE(&wait->handle->gave_up_at, completed ? 0 : now);
    if (atomic_fetch_sub(&wait->handle->note->waiters, 1) > 1 && completed)
        RELAXED_STORE(&wait->handle->note->since, now);
    span_close(wait, completed, now);
}

/* ---- What ends a wait from outside ---- */

int wait_check_member(const shmsync_space *space, uint32_t cancels)
{
    uint32_t gate = atomic_load(space->gate);
    if (UNLIKELY(gate != GATE_OPEN || atomic_load(&space->cancels) != cancels))
        return space_fail_gate(space, gate);
    return 0;
}

static bool handle_has_expired(const struct handle *handle)
{
    return (handle->space->flags & SHMSYNC_OBSERVER) &&
           atomic_load(&handle->object->record.state) == OBJECT_EXPIRED;
}

static COLD int wait_fail_ended(const struct handle *handle)
{
    if (space_has_ended(handle->space))
        return space_fail_ended(handle->space);
    return FAIL(SHMSYNC_ECLOSED, "%s '%s' was removed when the last member left space '%s'",
                handle_kind(handle), handle_name(handle), handle->space->name);
}

int wait_step_checked(struct wait *wait, uint32_t cancels)
{
    const struct handle *handle = wait->handle;

    int result = wait_check_member(handle->space, cancels);
    if (result < 0)
        return result;
    if (UNLIKELY(atomic_load(&handle->shut)))
        return FAIL(SHMSYNC_ECLOSED, "%s '%s' was closed during the wait", handle_kind(handle),
                    handle_name(handle));

    uint32_t own = atomic_load(&handle->cancels);
    if (UNLIKELY((own & 1) || (wait->since && own != wait->cancels)))
        return handle_fail_cancelled(handle);

    /* In this order, so that a signal sent just before the end is still delivered. */
    bool ended = space_has_ended(handle->space) || handle_has_expired(handle);
    result = wait->type->step(wait);
    if (result == WAIT_PENDING && !ended && UNLIKELY(patrol_is_out(&handle->arena->patrol)) &&
        wait->type->heed_patrol)
        result = wait->type->heed_patrol(wait);
    if (result == WAIT_PENDING && wait->since)
        note_set_target(wait);
    return result == WAIT_PENDING && ended ? wait_fail_ended(handle) : result;
}

int counter_heed_patrol(struct wait *wait)
{
    struct handle *handle = wait->handle;
    struct object_cell *cell = handle->cell;
    uint32_t suspect = atomic_load(&cell->suspect);
    const struct handle_record *record =
        catalog_find(handle->space->catalog, suspect, RECORD_HANDLE);

    /* The last daemon may have committed a blame, and not lived to show it. */
    uint64_t blame = atomic_load(&handle->object->blame);
    if (!blame && record && kind_watches(handle->kind, record->flags, handle->object->size))
        blame = handle_find_death(handle, suspect);
    if (!blame)
        return WAIT_PENDING;

    /* This step takes in what a GPU has signalled up to the death. */
    int result = wait->type->step(wait);
    if (result != WAIT_PENDING)
        return result;
    counter_end(cell, blame);
    handle_wake(handle);
    return wait->type->step(wait);
}

void wait_describe_ranks(const struct wait *wait, uint32_t ranks,
                         bool (*missing)(const struct wait *wait, uint32_t rank),
                         const char *heading, char *message)
{
    uint32_t ranges = 0;
    uint32_t unnamed = 0;

    for (uint32_t rank = 0; rank < ranks; rank++) {
        if (!missing(wait, rank))
            continue;
        uint32_t first = rank;
        while (rank + 1 < ranks && missing(wait, rank + 1))
            rank++;

        if (ranges == RANGES_NAMED) {
            unnamed += rank - first + 1;
            continue;
        }
        text_append(message, MESSAGE_SIZE, "%s%u", ranges++ ? ", " : heading, first);
        if (rank > first)
            text_append(message, MESSAGE_SIZE, "-%u", rank);
    }
    if (unnamed)
        text_append(message, MESSAGE_SIZE, " and %u more", unnamed);
}

/* A pollable wait that runs out is given up, and its error comes from one more try. */
static COLD int wait_fail_timeout(struct wait *wait)
{
    int64_t since = wait->since ?: retry_since(wait, clock_now());

    FAIL(SHMSYNC_ETIMEDOUT, "timed out at %s '%s'", handle_kind(wait->handle),
         handle_name(wait->handle));
    if (wait->type->explain)
        wait->type->explain(wait, last_failure()->message);
    if (since)
        members_describe_deaths(wait->handle->space, since, last_failure()->message);
    if (patrol_is_out(&wait->handle->arena->patrol))
        text_append(last_failure()->message, MESSAGE_SIZE,
                    "; no daemon runs, and only one can hand on what a dead member owned");
    return SHMSYNC_ETIMEDOUT;
}

/* ---- The loop ----
 *
 * It is inlined into its two callers, so that the loops over the waits vanish for a single one. */

#define EACH_PENDING(wait, run)                                                               \
    for (struct wait * (wait) = (run)->waits; (wait) < (run)->waits + (run)->count; (wait)++) \
        if (!(wait)->done)

/* Only a checked step notices what ends a wait from outside. */
static ALWAYS_INLINE int run_step(struct run *run, bool checked)
{
    EACH_PENDING(wait, run) {
        int result = checked ? wait_step_checked(wait, run->cancels) : wait->type->step(wait);
        if (result == WAIT_PENDING)
            continue;
        wait_finish(wait, result >= 0);
        if (result < 0 || --run->needed == 0) {
            run->index = (size_t)(wait - run->waits);
            return result;
        }
    }
    return WAIT_PENDING;
}

static ALWAYS_INLINE void run_note(struct run *run)
{
    EACH_PENDING(wait, run)
        wait_note(wait, run->start);
}

static COLD int run_heed_binding(struct run *run, enum binding_answer answer)
{
    const shmsync_space *space = run->waits->handle->space;

    if (space_is_forked(space)) {
        EACH_PENDING(wait, run)
            wait->done = true; /* the binding forked, and this is the child: it has no regions */
        return space_check(space);
    }
    return answer == BINDING_STOP ? FAIL(SHMSYNC_EINTR, "a signal interrupted the wait")
                                  : WAIT_PENDING;
}

static COLD int run_ask_binding(struct run *run)
{
    const struct binding *binding = &run->waits->handle->space->link.binding;
    enum binding_answer answer =
        binding->interrupted ? binding->interrupted() : BINDING_NEVER_STOPS;

    run->ask_at = answer == BINDING_NEVER_STOPS ? NEVER : clock_now() + BINDING_POLL;
    return run_heed_binding(run, answer);
}

/* Spins for `budget` or until the deadline. A spin that lasts is shown like any other wait. */
static ALWAYS_INLINE int run_spin(struct run *run, int64_t budget)
{
    struct spin *spin = &run->waits->handle->spin;
    size_t pauses = 1 + run->waits->type->backoff;

    for (;;) {
        for (size_t spent = 0; spent < SPINS_PER_CLOCK_READ; spent += run->count * pauses) {
            for (size_t i = 0; i < pauses; i++)
                cpu_relax();
            int result = run_step(run, false);
            if (result != WAIT_PENDING) {
                spin_succeeded(spin);
                return result;
            }
        }

        int64_t now = clock_now();
        int result = run_step(run, true);
        if (result == WAIT_PENDING && now >= run->ask_at)
            result = run_ask_binding(run);
        if (result != WAIT_PENDING || now >= run->deadline)
            return result;
        if (now - run->start >= budget) {
            spin_failed(spin);
            return WAIT_PENDING;
        }
        if (now - run->start >= SPIN_DEFAULT)
            run_note(run);
    }
}

/* Arms, steps once more, and sleeps. It is pending again after any wake, and when time is up. */
static ALWAYS_INLINE int run_sleep(struct run *run, bool *expired)
{
    struct handle *first = run->waits->handle;
    shmsync_space *space = first->space;
    struct bell *bell = &first->arena->bell;
    unsigned tone = space->tone;
    bool single = run->count == 1 && LIKELY(!run->yielding);
    struct object_cell *bed = wait_bed(run->waits);
    bool in_line = single && run->waits->in_line;
    uint32_t armed;

    if (in_line) {
        armed = line_join(bed, space->member);
    } else if (single) {
        armed = wake_arm(bed);
    } else {
        if (UNLIKELY(run->yielding) && pollers_hear_bell(space) < 0)
            return SHMSYNC_ESYSTEM;
        armed = bell_rings(bell, tone);
        EACH_PENDING(wait, run)
            wake_arm_tone(wait_bed(wait), tone);
    }
    run->waits->has_joined = in_line;
    int result = run_step(run, true);
    run->waits->has_joined = false;
    if (result != WAIT_PENDING || (in_line && !run->waits->in_line))
        return result;

    bool interruptible = first->flags & SHMSYNC_INTERRUPTIBLE;
    int64_t deadline = MAX(run->deadline, run->waits->allowed_until);
    int64_t until = MIN(MIN(deadline, run->ask_at), interruptible ? DISTANT_DEADLINE : NEVER);
    EACH_PENDING(wait, run) {
        if (wait->retry_at)
            until = MIN(until, wait->retry_at);
    }

    int woken = 0;
    if (in_line)
        woken = line_sleep(bed, armed, space->member, until);
    else if (single)
        woken = wake_sleep(bed, armed, until);
    else if (!run->yielding)
        woken = bell_sleep(bell, tone, armed, interruptible, until);
    else
        result = run_heed_binding(run, space->link.binding.sleep(space, until));
    if (UNLIKELY(woken == -EINTR && interruptible))
        return FAIL(SHMSYNC_EINTR, "a signal interrupted the wait at %s '%s'", handle_kind(first),
                    handle_name(first));
    if (UNLIKELY(run->ask_at != NEVER) && (woken == -EINTR || clock_now() >= run->ask_at))
        result = run_ask_binding(run);
    *expired = deadline != NEVER && clock_now() >= deadline;
    return result;
}

/* Returns WAIT_PENDING if time ran out. */
static ALWAYS_INLINE int run_block(struct run *run, int64_t timeout)
{
    struct spin *spin = &run->waits->handle->spin;
    const struct binding *binding = &run->waits->handle->space->link.binding;
    int result = WAIT_PENDING;

    run->yielding = binding_yields(binding);
    int64_t budget = timeout && !run->yielding && !run->waits->in_line ? spin_budget(spin) : 0;
    if (binding->blocking)
        binding->blocking();
    run->start = clock_now();
    run->ask_at = binding->interrupted && !run->yielding ? run->start + BINDING_POLL : NEVER;
    run->deadline = deadline_after(run->start, timeout);
    if (budget && (result = run_spin(run, budget)) != WAIT_PENDING)
        return result;

    run_note(run);
    atomic_fetch_add(&run->waits->handle->space->blocked, 1); /* before it looks at the gate */
    bool expired = budget && run->deadline != NEVER && clock_now() >= run->deadline &&
                   !run->waits->allowed_until;
    while (!expired && result == WAIT_PENDING) {
        result = run_sleep(run, &expired);
        if (result == WAIT_PENDING)
            result = run_step(run, false); /* before arming, which costs the waker a call */
    }
    atomic_fetch_sub(&run->waits->handle->space->blocked, 1);
    if (result == WAIT_PENDING)
        return run_step(run, true);
    if (result >= 0)
        spin_slept(spin, wait_bed(&run->waits[run->index]), run->start);
    return result;
}

/* When the space has ended, a wait for any must not fail if a later target has fired. */
static COLD int run_prefer_success(struct run *run, int result)
{
    const shmsync_space *space = run->waits->handle->space;
    if (result == SHMSYNC_EINTR || result == SHMSYNC_EFORKED || !space_has_ended(space) ||
        wait_check_member(space, run->cancels) < 0)
        return result;

    EACH_PENDING(wait, run) {
        if (wait->type->step(wait) == 0) {
            run->index = (size_t)(wait - run->waits);
            return 0;
        }
    }
    return result;
}

static ALWAYS_INLINE int run_waits(struct run *run, int64_t timeout)
{
    const struct handle *first = run->waits->handle;

    if (timeout_check(timeout) < 0)
        return SHMSYNC_EINVAL;
    run->index = run->count;
    run->cancels = atomic_load(&first->space->cancels);

    int result = run_step(run, !timeout);
    if (result == WAIT_PENDING && (timeout || run->waits->allowed_until))
        result = run_block(run, timeout);

    if (run->count > 1 && run->needed == 1 && result < 0)
        result = run_prefer_success(run, result);
    EACH_PENDING(wait, run) {
        if (run->index == run->count)
            run->index = (size_t)(wait - run->waits);
        wait_finish(wait, false);
    }
    return result == WAIT_PENDING ? wait_fail_timeout(&run->waits[run->index]) : result;
}

int wait_run(struct wait *wait, int64_t timeout)
{
    struct run run = {.waits = wait, .count = 1, .needed = 1};
    return run_waits(&run, timeout);
}

int wait_run_many(struct wait *waits, size_t count, size_t needed, int64_t timeout, size_t *index)
{
    struct run run = {.waits = waits, .count = count, .needed = needed};
    int result = run_waits(&run, timeout);
    *index = run.index;
    return result;
}
