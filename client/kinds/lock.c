#include "shm/lock.h"
#include "client/kinds/kind.h"

#define HOLDERS_NAMED 4

struct shmsync_lock {
    struct handle handle;
    uint64_t blames[]; /* for each permit, the latest that it came with */
};

static struct handle *handle_of(shmsync_lock *lock)
{
    return (struct handle *)lock;
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    return handle_open(space, open,
                       sizeof(shmsync_lock) + MIN(open->size, SHMSYNC_GROUP_MAX) * sizeof(uint64_t),
                       out);
}

int shmsync_lock_open(shmsync_space *space, const char *name, uint32_t permits, uint32_t flags,
                      shmsync_lock **out)
{
    struct open_request open = {.kind = KIND_LOCK, .name = name, .flags = flags, .size = permits};
    return open_as(space, &open, out);
}

void shmsync_lock_close(shmsync_lock *lock)
{
    handle_close(handle_of(lock));
}

static void claim_erase(struct handle *handle, uint64_t claim)
{
    if (lock_unclaim(handle->cell, claim))
        handle_wake(handle);
}

/* Whether to leave a free permit to an older waiter, until `retry_at`. */
static bool must_defer(struct wait *wait)
{
    struct lock_cell *cell = wait->handle->cell;
    uint64_t claim = atomic_load(&cell->object.state);

    if (!claim_is_older(claim,
                        claim_of(wait->since ? wait->since : NEVER, wait->handle->space->tone)))
        return false;
    wait->retry_at = lock_grace_end(cell, claim, clock_now());
    if (!wait->retry_at)
        claim_erase(wait->handle, claim);
    return wait->retry_at;
}

/* `memo` is this wait's claim, once it has made one. */
static void give_up(struct wait *wait)
{
    claim_erase(wait->handle, wait->memo);
}

static void claim_if_overdue(struct wait *wait)
{
    if (!wait->memo && wait->since && clock_now() - wait->since >= LOCK_PATIENCE)
        wait->memo = claim_of(wait->since, wait->handle->space->tone);
    if (wait->memo)
        lock_claim(wait->handle->cell, &wait->memo);
}

static int step(struct wait *wait)
{
    struct handle *handle = wait->handle;
    struct lock_cell *cell = handle->cell;
    uint64_t word;

    wait->retry_at = 0;
    wait_arm_line(wait);
    do {
        wait->permit = lock_find_free(cell, handle->size, &word);
        if (wait->permit == handle->size) {
            claim_if_overdue(wait);
            wait->in_line = wait_may_join_line(wait) &&
                            !(wait->memo && wait->memo == atomic_load(&cell->object.state));
            return WAIT_PENDING;
        }
        if (must_defer(wait))
            return WAIT_PENDING;
        if (UNLIKELY(wait->peeking))
            return WAIT_OFFER;
    } while (!lock_pass(cell, wait->permit, word, handle->ref));

    handle_set_taker(handle, wait->permit, wait_taker(wait));
    give_up(wait);
    if (word && !(atomic_load(handle->gate) & GATE_ATTACHED))
        lock_pass(cell, wait->permit, handle->ref, word); /* the news is for the next holder */
    if (word)
        ((shmsync_lock *)handle)->blames[wait->permit] = word;
    int result = handle_confirm_take(handle);
    return result == 0 && word ? handle_tell_owner_died(handle, word) : result;
}

static void explain(struct wait *wait, char *message)
{
    struct lock_cell *cell = wait->handle->cell;
    uint32_t permits = wait->handle->size;

    if (wait->retry_at) {
        text_append(message, MESSAGE_SIZE, ", whose free permit is kept for a longer waiter");
        return;
    }
    for (uint32_t permit = 0; permit < MIN(permits, HOLDERS_NAMED); permit++) {
        text_append(message, MESSAGE_SIZE, permit ? ", " : ", held by ");
        handle_describe_holder(wait->handle, permit_holder(atomic_load(&cell->permits[permit])),
                               message);
    }
    if (permits > HOLDERS_NAMED)
        text_append(message, MESSAGE_SIZE, " and %u more", permits - HOLDERS_NAMED);
}

static void pass_wake_on(struct wait *wait)
{
    lock_pass_wake_on(wait->handle->cell, wait->handle->size);
}

/* Each look at a busy lock takes the line from its holder, who will want it again at once. */
static const struct wait_type wait_for_permit = {.goal = GOAL_PERMIT,
                                                 .step = step,
                                                 .give_up = give_up,
                                                 .explain = explain,
                                                 .pass_wake_on = pass_wake_on,
                                                 .backoff = 15};

static NOINLINE int lock_acquire_slowly(struct handle *handle, int64_t timeout, uint32_t *permit)
{
    struct wait wait = {.type = &wait_for_permit, .handle = handle};

    int result = handle_check_wait(handle);
    if (result == 0)
        result = wait_run(&wait, timeout);
    if (result >= 0 && permit)
        *permit = wait.permit;
    return result;
}

int shmsync_lock_acquire(shmsync_lock *lock, int64_t timeout_ns, uint32_t *permit)
{
    struct handle *handle = handle_of(lock);

    if (handle_is_open(handle)) {
        struct lock_cell *cell = handle->cell;
        /* Relaxed: a claim is a hint. */
        if (LIKELY(!RELAXED_LOAD(&cell->object.state) && lock_pass(cell, 0, 0, handle->ref))) {
            handle_set_taker(handle, 0, strand_of_thread());
            if (permit)
                *permit = 0;
            return handle_confirm_take(handle);
        }
    }
    return lock_acquire_slowly(handle, timeout_ns, permit);
}

int shmsync_lock_acquire_async(shmsync_lock *lock, shmsync_poller *poller, uint64_t tag)
{
    struct wait wait = {.type = &wait_for_permit, .handle = handle_of(lock)};
    int result = handle_check_wait(wait.handle);
    return result < 0 ? result : poller_start(poller, &wait, tag);
}

static COLD int fail_not_held(const struct handle *handle, uint32_t permit)
{
    if (permit >= handle->size)
        return FAIL(SHMSYNC_EINVAL, "lock '%s' has permits 0 to %u, not %u", handle_name(handle),
                    handle->size - 1, permit);

    int result = handle_check(handle); /* a detach may have just released it */
    if (result < 0)
        return result;
    return FAIL(SHMSYNC_EPERM, "this handle does not hold permit %u of lock '%s'", permit,
                handle_name(handle));
}

static ALWAYS_INLINE int lock_release_with(struct handle *handle, uint32_t permit, uint64_t blame)
{
    int result = handle_check(handle);
    if (UNLIKELY(result < 0))
        return result;
    if (UNLIKELY(permit >= handle->size || !lock_pass(handle->cell, permit, handle->ref, blame)))
        return fail_not_held(handle, permit);
    if (UNLIKELY(line_is_armed(handle->cell)))
        lock_wake_crowd(handle->space->catalog, handle->arena, handle->cell);
    else
        handle_wake(handle);
    return 0;
}

int shmsync_lock_release(shmsync_lock *lock, uint32_t permit)
{
    return lock_release_with(handle_of(lock), permit, 0);
}

int binding_return_permit(shmsync_lock *lock, uint32_t permit)
{
    return lock_release_with(handle_of(lock), permit, lock->blames[permit]);
}

static int start(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    (void)target;
    return shmsync_lock_acquire_async((shmsync_lock *)handle, poller, tag);
}

const struct kind_calls lock_calls = {
    .open = open_as, .close = handle_close, .start[GOAL_PERMIT] = start};
