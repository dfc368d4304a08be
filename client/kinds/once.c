#include <sys/mman.h>

#include "client/base/thread.h"
#include "client/kinds/attempt.h"
#include "client/kinds/cluster_once.h"
#include "client/kinds/kind.h"

/* A replacement takes the daemon a microsecond, unless it is stopped or killed just then. */
#define REPLACEMENT_PATIENCE SECOND

static struct handle *handle_of(shmsync_once *once)
{
    return (struct handle *)once;
}

static struct once_cell *cell_of(shmsync_once *once)
{
    return once->handle.cell;
}

/* Acquire order pairs with the publisher's compare-exchange. */
static ALWAYS_INLINE bool once_is_done(shmsync_once *once)
{
    return handle_is_open(handle_of(once)) &&
           LIKELY(once_phase(atomic_load_explicit(&cell_of(once)->object.state,
                                                  memory_order_acquire)) == ONCE_READY);
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    return cluster_open(space, open, KIND_CLUSTER_ONCE, sizeof(shmsync_once), cluster_once_is_known,
                        out);
}

int shmsync_once_open(shmsync_space *space, const char *name, uint32_t flags, shmsync_once **out)
{
    struct open_request open = {.kind = KIND_ONCE, .name = name, .flags = flags};
    return open_as(space, &open, out);
}

static void close_once(struct handle *handle)
{
    const struct gpu_hooks *gpu = handle ? atomic_load(&handle->space->gpu_hooks) : NULL;
    if (!gpu || !gpu->defer_once_close((shmsync_once *)handle))
        handle_close(handle);
}

void shmsync_once_close(shmsync_once *once)
{
    close_once(handle_of(once));
}

/* ---- Waiting ---- */

static int step_value(struct wait *wait)
{
    uint64_t state;
    return attempt_step(wait, &state);
}

static int step_drop(struct wait *wait)
{
    struct once_cell *cell = wait->handle->cell;

    if (once_holds(atomic_load(&cell->object.state), wait->target))
        return WAIT_PENDING;
    uint64_t blame = once_find_death(cell, wait->handle->space->catalog, wait->target);
    return blame ? handle_tell_owner_died(wait->handle, blame) : 0;
}

static int drop_heed_patrol(struct wait *wait)
{
    struct once_cell *cell = wait->handle->cell;
    uint64_t state = atomic_load(&cell->object.state);
    uint64_t blame = handle_find_death(wait->handle, once_owner(state));

    if (blame && once_holds(state, wait->target)) {
        once_drop(cell, state, blame);
        handle_wake(wait->handle);
    }
    return step_drop(wait);
}

static const struct wait_type wait_to_begin = {
    .goal = GOAL_BEGIN, .step = step_value, .give_up = attempt_give_up, .explain = attempt_explain};
static const struct wait_type wait_for_value = {.goal = GOAL_VALUE,
                                                .step = step_value,
                                                .explain = attempt_explain,
                                                .heed_patrol = attempt_heed_patrol};
static const struct wait_type wait_for_drop = {
    .goal = GOAL_DROP, .step = step_drop, .heed_patrol = drop_heed_patrol};

int shmsync_once_begin(shmsync_once *once, int64_t timeout_ns)
{
    return once_is_done(once) ? 0 : attempt_wait(once, timeout_ns, &wait_to_begin, 0);
}

int shmsync_once_wait(shmsync_once *once, int64_t timeout_ns)
{
    return once_is_done(once) ? 0 : attempt_wait(once, timeout_ns, &wait_for_value, 0);
}

int shmsync_once_wait_dropped(shmsync_once *once, uint64_t generation, int64_t timeout_ns)
{
    return attempt_wait(once, timeout_ns, &wait_for_drop, generation);
}

int shmsync_once_begin_async(shmsync_once *once, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start(once, &wait_to_begin, 0, poller, tag);
}

int shmsync_once_wait_async(shmsync_once *once, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start(once, &wait_for_value, 0, poller, tag);
}

int shmsync_once_wait_dropped_async(shmsync_once *once, uint64_t generation, shmsync_poller *poller,
                                    uint64_t tag)
{
    return attempt_start(once, &wait_for_drop, generation, poller, tag);
}

/* ---- Initialising ---- */

int shmsync_once_publish(shmsync_once *once, const void *value, size_t size)
{
    return attempt_finish(handle_of(once), ONCE_READY, false, value, size);
}

int shmsync_once_publish_bound(shmsync_once *once, const void *value, size_t size)
{
    return attempt_finish(handle_of(once), ONCE_READY, true, value, size);
}

int shmsync_once_fail(shmsync_once *once)
{
    return attempt_finish(handle_of(once), ONCE_EMPTY, false, NULL, 0);
}

int shmsync_once_fail_for_good(shmsync_once *once, const char *message)
{
    return attempt_fail_for_good(handle_of(once), message);
}

void binding_return_attempt(shmsync_once *once)
{
    struct handle *handle = handle_of(once);
    LOCKED(&handle->ownership);
    cell_release(handle->space->catalog, handle->arena, handle->object, handle->ref,
                 atomic_load(&cell_of(once)->object.blame));
}

/* Leaves `state` for ONCE_EMPTY, unless it has been left already. */
static void once_abandon(shmsync_once *once, uint64_t state)
{
    LOCKED(&once->handle.ownership);
    if (atomic_load(&cell_of(once)->object.state) == state)
        attempt_end(&once->handle, state, ONCE_EMPTY, false);
}

static int once_initialise(shmsync_once *once, int (*init)(shmsync_once *once, void *arg),
                           void *arg)
{
    uint64_t running = atomic_load(&cell_of(once)->object.state);
    int code = init(once, arg);

    if (space_is_forked(once->handle.space))
        return code ? code : handle_check(&once->handle);
    if (once_owner(running) == once->handle.ref)
        once_abandon(once, running);
    if (code || atomic_load(&once->published) >= once_attempt(running))
        return code;

    uint64_t state = atomic_load(&cell_of(once)->object.state);
    int result = handle_check(&once->handle);
    if (result == 0 && once_phase(state) == ONCE_FAILED)
        result = attempt_report_failure(&once->handle, state);
    if (result < 0)
        return result;
    return FAIL(SHMSYNC_EFAILED, "the init function of once '%s' returned 0 without publishing",
                handle_name(&once->handle));
}

static NOINLINE int once_call_slowly(shmsync_once *once, int (*init)(shmsync_once *once, void *arg),
                                     void *arg, int64_t timeout)
{
    int result =
        init ? attempt_wait(once, timeout, &wait_to_begin, 0) : fail_null("the init function");
    return result > 0 ? once_initialise(once, init, arg) : result;
}

int shmsync_once_call(shmsync_once *once, int (*init)(shmsync_once *once, void *arg), void *arg,
                      int64_t timeout_ns)
{
    return once_is_done(once) ? 0 : once_call_slowly(once, init, arg, timeout_ns);
}

/* ---- Reading, resetting and replacing ---- */

/* The state, after any replacement that is under way: a reader finds the old value or the new. */
static uint64_t state_between_replacements(struct once_cell *cell)
{
    uint64_t state = atomic_load(&cell->object.state);

    for (int64_t deadline = 0; UNLIKELY(once_is_being_replaced(cell, state));) {
        deadline = deadline ? deadline : clock_now() + REPLACEMENT_PATIENCE;
        uint32_t ticket = wake_arm(&cell->object);
        if (atomic_load(&cell->object.state) == state &&
            wake_sleep(&cell->object, ticket, deadline) == -ETIMEDOUT)
            break;
        state = atomic_load(&cell->object.state);
    }
    return state;
}

static int once_copy(shmsync_once *once, void *value, size_t capacity, size_t *size,
                     uint64_t *state)
{
    *state = state_between_replacements(cell_of(once));

    if (once_phase(*state) == ONCE_FAILED)
        return attempt_report_failure(&once->handle, *state);
    if (once_phase(*state) != ONCE_READY)
        return FAIL(SHMSYNC_EAGAIN, "once '%s' has no value yet; begin it, or wait for it",
                    handle_name(&once->handle));
    if (!once_read(cell_of(once), *state, value, value ? capacity : 0, size))
        return WAIT_PENDING;
    if (value && *size > capacity)
        return FAIL(SHMSYNC_ERANGE, "once '%s' holds %zu bytes, and there is room for %zu",
                    handle_name(&once->handle), *size, capacity);
    return 0;
}

int shmsync_once_get(shmsync_once *once, void *value, size_t capacity, size_t *size,
                     uint64_t *generation)
{
    size_t copied = 0;
    uint64_t state;

    int result = handle_check(handle_of(once));
    if (result < 0)
        return result;
    do
        result = once_copy(once, value, capacity, &copied, &state);
    while (result == WAIT_PENDING);

    if (size)
        *size = result == 0 || result == SHMSYNC_ERANGE ? copied : 0;
    if (generation)
        *generation = result == SHMSYNC_EAGAIN ? 0 : once_attempt(state);
    return result;
}

int shmsync_once_attempt(shmsync_once *once, uint64_t *attempt)
{
    int result = attempt ? handle_check(handle_of(once)) : fail_null("the place for the number");
    if (result == 0)
        *attempt = once_attempt(atomic_load(&cell_of(once)->object.state));
    return result;
}

int shmsync_once_reset(shmsync_once *once, uint64_t generation,
                       void (*clean_up)(const void *value, size_t size, void *arg), void *arg)
{
    _Alignas(max_align_t) char value[SHMSYNC_VALUE_MAX];
    size_t size;

    int result = handle_check(handle_of(once));
    if (result < 0)
        return result;

    /* Whichever way this generation changes under it, it is then withdrawn already. */
    struct handle *handle = &once->handle;
    struct once_cell *cell = cell_of(once);
    uint64_t state = atomic_load(&cell->object.state);
    if (!once_is_finished(state, generation) ||
        !once_read(cell, state, value, sizeof(value), &size))
        return 0;
    result = handle_spans_hosts(handle) ? cluster_once_await_reset(handle, generation)
                                        : once_move(cell, state, ONCE_CLEANING, handle->ref);
    if (result <= 0)
        return result;

    attempt_mark_thread(handle);
    handle_wake(handle);
    if (clean_up && once_phase(state) == ONCE_READY)
        clean_up(value, size, arg);
    if (!space_is_forked(handle->space))
        once_abandon(once, once_state(ONCE_CLEANING, handle->ref, generation));
    return SHMSYNC_CHOSEN;
}

int shmsync_once_replace(shmsync_once *once, uint64_t generation, const void *value, size_t size)
{
    struct handle *handle = handle_of(once);
    struct exchange replace;

    int result = handle_check(handle);
    if (result == 0)
        result = cluster_refuse(handle, "be replaced; reset it") ?: value_check(value, size);
    if (result < 0)
        return result;

    AUTO_CLOSE int fd = memfd_create("shmsync-value", MFD_CLOEXEC);
    if (fd < 0 || (size && write(fd, value, size) != (ssize_t)size))
        return FAIL_ERRNO(errno, "cannot pass the value of once '%s'", handle_name(handle));

    exchange_init(&replace, WIRE_REPLACE);
    replace.request.ref = handle->ref;
    replace.request.serial = handle->serial;
    replace.request.generation = generation;
    replace.request.bytes = size;
    replace.fd = fd;

    LOCKED(&handle->ownership);
    result = space_call(handle->space, &replace);
    return result == 0 && replace.reply.ref ? SHMSYNC_CHOSEN : result;
}

static int start_begin(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start((shmsync_once *)handle, &wait_to_begin, target, poller, tag);
}

static int start_value(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start((shmsync_once *)handle, &wait_for_value, target, poller, tag);
}

static int start_drop(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start((shmsync_once *)handle, &wait_for_drop, target, poller, tag);
}

const struct kind_calls once_calls = {
    .open = open_as,
    .close = close_once,
    .start = {[GOAL_BEGIN] = start_begin, [GOAL_VALUE] = start_value, [GOAL_DROP] = start_drop},
};
extern const struct kind_calls cluster_once_calls __attribute__((alias("once_calls")));
