#include "client/kinds/semaphore.h"

#include "client/kinds/kind.h"
#include "shm/gpu.h"

#define TARGETS_ON_STACK 8
#define FIRST_GPU_POLL (20 * MICROSECOND)
#define LONGEST_GPU_POLL MILLISECOND

/* As `last_raised`, it sends a signaler's first signal off the fast path. */
#define NOT_YET_RAISED (COUNTER_FROZEN + 1)

static struct handle *handle_of(shmsync_sem *sem)
{
    return (struct handle *)sem;
}

static void sem_start(shmsync_sem *sem)
{
    sem->cursor = 0;
    RELAXED_STORE(&sem->last_raised,
                  sem->handle.flags & HANDLE_SIGNALER ? NOT_YET_RAISED : COUNTER_FROZEN);
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    int result = handle_open(space, open, sizeof(shmsync_sem), out);
    if (result == 0)
        sem_start(*(shmsync_sem **)out);
    return result;
}

int shmsync_sem_open(shmsync_space *space, const char *name, uint32_t flags, shmsync_sem **out)
{
    struct open_request open = {.kind = KIND_SEMAPHORE, .name = name, .flags = flags};
    return open_as(space, &open, out);
}

int shmsync_sem_open_signaler(shmsync_space *space, const char *name, uint32_t signalers,
                              uint32_t flags, shmsync_sem **out)
{
    struct open_request open = {.kind = KIND_SEMAPHORE,
                                .name = name,
                                .flags = flags,
                                .role = HANDLE_SIGNALER,
                                .size = signalers};
    return open_as(space, &open, out);
}

int shmsync_sem_renew(shmsync_sem *sem)
{
    int result = sem ? shmsync_check(sem->handle.space) : fail_null("the handle");
    if (result < 0 || !handle_is_frozen(&sem->handle))
        return result;

    const struct gpu_hooks *gpu = atomic_load(&sem->handle.space->gpu_hooks);
    result = gpu ? gpu->unregister_sem(sem) : 0;
    if (result == 0)
        result = handle_renew(&sem->handle);
    if (result > 0)
        sem_start(sem);
    return MIN(result, 0);
}

int shmsync_sem_abort(shmsync_sem *sem, const char *reason)
{
    return handle_abort(handle_of(sem), reason);
}

static void close_sem(struct handle *handle)
{
    const struct gpu_hooks *gpu = handle ? atomic_load(&handle->space->gpu_hooks) : NULL;
    if (!gpu || !gpu->defer_sem_close((shmsync_sem *)handle))
        handle_close(handle);
}

void shmsync_sem_close(shmsync_sem *sem)
{
    close_sem(handle_of(sem));
}

/* ---- Signalling ---- */

int sem_check_signaler(const struct handle *handle)
{
    if (handle->flags & HANDLE_SIGNALER)
        return 0;
    return FAIL(SHMSYNC_EPERM,
                "this handle only waits on semaphore '%s'; use shmsync_sem_open_signaler",
                handle_name(handle));
}

static COLD int fail_raise(shmsync_sem *sem)
{
    const struct handle *handle = &sem->handle;

    int result = sem_check_signaler(handle);
    if (result < 0)
        return result;
    if (handle_is_frozen(handle))
        return handle_fail_frozen(handle);
    if (RELAXED_LOAD(&sem->last_raised) == COUNTER_FROZEN)
        return FAIL(SHMSYNC_EPERM,
                    "semaphore '%s' is signalled from a GPU, and so not from the host",
                    handle_name(handle));
    return FAIL(SHMSYNC_ERANGE, "semaphore '%s' is at %lu and cannot pass %lu", handle_name(handle),
                counter_read(handle->cell, memory_order_acquire), SHMSYNC_COUNT_MAX);
}

static COLD int fail_resident(const struct handle *handle)
{
    return FAIL(SHMSYNC_EINVAL,
                "semaphore '%s' counts in GPU memory, where only kernels can use it",
                handle_name(handle));
}

static NOINLINE int sem_wake(const struct handle *handle)
{
    wake_armed(handle->space->catalog, handle->arena, handle->cell);
    return 0;
}

typedef bool raise_function(struct object_cell *cell, uint64_t operand, uint64_t *state);

static ALWAYS_INLINE int sem_raised(shmsync_sem *sem, struct object_cell *cell, uint64_t state)
{
    RELAXED_STORE(&sem->last_raised, state);
    return UNLIKELY(wake_wanted(cell)) ? sem_wake(&sem->handle) : 0;
}

static COLD int sem_raise_again(shmsync_sem *sem, raise_function *raise, uint64_t operand)
{
    struct semaphore_cell *cell = sem->handle.cell;
    uint64_t state = RELAXED_LOAD(&sem->last_raised);

    if (state == NOT_YET_RAISED && operand <= SHMSYNC_COUNT_MAX) {
        if (atomic_load(&cell->placement) || !semaphore_choose_side(cell, SIDE_HOST))
            return fail_resident(&sem->handle);
        if (atomic_compare_exchange_strong(&sem->last_raised, &state, 0))
            state = 0;
    }
    return raise(&cell->object, operand, &state) ? sem_raised(sem, &cell->object, state)
                                                 : fail_raise(sem);
}

static ALWAYS_INLINE int sem_raise_checked(shmsync_sem *sem, raise_function *raise,
                                           uint64_t operand)
{
    struct object_cell *cell = sem->handle.cell;
    uint64_t state = RELAXED_LOAD(&sem->last_raised);

    return LIKELY(raise(cell, operand, &state)) ? sem_raised(sem, cell, state)
                                                : sem_raise_again(sem, raise, operand);
}

static COLD int sem_raise_slowly(shmsync_sem *sem, raise_function *raise, uint64_t operand)
{
    int result = handle_check(handle_of(sem));
    return result < 0 ? result : sem_raise_checked(sem, raise, operand);
}

/* Every way off the fast path is a tail call, so it needs no stack frame. */
static ALWAYS_INLINE int sem_raise(shmsync_sem *sem, raise_function *raise, uint64_t operand)
{
    if (UNLIKELY(!handle_is_open(handle_of(sem))))
        return sem_raise_slowly(sem, raise, operand);
    return sem_raise_checked(sem, raise, operand);
}

int shmsync_sem_signal(shmsync_sem *sem)
{
    return sem_raise(sem, counter_add, 1);
}

/* The full barrier that must precede the look for sleepers leaves nothing to save; see wake.h. */
int shmsync_sem_signal_relaxed(shmsync_sem *sem)
{
    return sem_raise(sem, counter_add, 1);
}

int shmsync_sem_add(shmsync_sem *sem, uint64_t n)
{
    return sem_raise(sem, counter_add, MIN(n, COUNTER_FROZEN));
}

int shmsync_sem_advance(shmsync_sem *sem, uint64_t value)
{
    return sem_raise(sem, counter_advance, value);
}

/* ---- Waiting ---- */

int sem_step_importing(const struct handle *handle, uint64_t target)
{
    mirror_import(handle->cell);
    return counter_step(handle, target);
}

/* A GPU's store wakes nobody, so the wait looks again at growing intervals, kept in `memo`. */
static NOINLINE int step_with_gpu(struct wait *wait, uint64_t target, uint32_t gpu)
{
    int result = sem_step_importing(wait->handle, target);
    if (result != WAIT_PENDING)
        return result;
    if (gpu & GPU_RESIDENT)
        return fail_resident(wait->handle);

    int64_t now = wait->since && (gpu & GPU_SIGNALLED) ? clock_now() : 0;
    if (now && now >= wait->retry_at) {
        wait->memo = MIN(MAX(wait->memo * 2, FIRST_GPU_POLL), LONGEST_GPU_POLL);
        wait->retry_at = now + (int64_t)wait->memo;
    }
    return WAIT_PENDING;
}

static int step_to(struct wait *wait, uint64_t target)
{
    struct semaphore_cell *cell = wait->handle->cell;
    uint32_t gpu = atomic_load(&cell->gpu);
    return UNLIKELY(gpu) ? step_with_gpu(wait, target, gpu) : counter_step(wait->handle, target);
}

static int step_value(struct wait *wait)
{
    return step_to(wait, wait->target);
}

static int step_next(struct wait *wait)
{
    shmsync_sem *sem = (shmsync_sem *)wait->handle;
    int result = step_to(wait, sem->cursor + 1);
    sem->cursor += result == 0;
    return result;
}

static void explain(struct wait *wait, char *message)
{
    text_append(message, MESSAGE_SIZE, ", which is at %lu and has to reach %lu",
                counter_read(wait->handle->cell, memory_order_acquire), wait->target);
    if (!atomic_load(&wait->handle->object->size))
        text_append(message, MESSAGE_SIZE, "; no signaler has opened it");
    else
        handle_describe_peers(wait->handle, peer_is_source, NULL, "; its signalers: ", message);
}

static const struct wait_type wait_for_value = {
    .goal = GOAL_COUNT, .step = step_value, .explain = explain, .heed_patrol = counter_heed_patrol};
static const struct wait_type wait_for_next = {
    .goal = GOAL_COUNT, .step = step_next, .explain = explain, .heed_patrol = counter_heed_patrol};

int count_check(const char *what, uint64_t count)
{
    if (count <= SHMSYNC_COUNT_MAX)
        return 0;
    return FAIL(SHMSYNC_ERANGE, "%s is %lu, and no semaphore passes %lu", what, count,
                SHMSYNC_COUNT_MAX);
}

static int wait_prepare(struct wait *wait, shmsync_sem *sem, const uint64_t *value)
{
    int result = handle_check_wait(handle_of(sem));
    if (result < 0)
        return result;

    *wait = (struct wait){
        .type = value ? &wait_for_value : &wait_for_next,
        .handle = &sem->handle,
        .target = value ? *value : sem->cursor + 1,
    };
    return count_check("the value to wait for", wait->target);
}

static NOINLINE int sem_wait_slowly(shmsync_sem *sem, const uint64_t *value, int64_t timeout)
{
    struct wait wait;
    int result = wait_prepare(&wait, sem, value);
    return result < 0 ? result : wait_run(&wait, timeout);
}

static ALWAYS_INLINE int sem_wait_next(shmsync_sem *sem, int64_t timeout, memory_order order)
{
    if (handle_is_open(handle_of(sem))) {
        uint64_t next = sem->cursor + 1;
        if (LIKELY(counter_glance(&sem->handle, next, timeout, order))) {
            sem->cursor = next;
            return 0;
        }
    }
    return sem_wait_slowly(sem, NULL, timeout);
}

int shmsync_sem_wait(shmsync_sem *sem, int64_t timeout_ns)
{
    return sem_wait_next(sem, timeout_ns, memory_order_acquire);
}

int shmsync_sem_wait_relaxed(shmsync_sem *sem, int64_t timeout_ns)
{
    return sem_wait_next(sem, timeout_ns, memory_order_relaxed);
}

int shmsync_sem_wait_value(shmsync_sem *sem, uint64_t value, int64_t timeout_ns)
{
    if (handle_is_open(handle_of(sem)) &&
        counter_glance(&sem->handle, value, timeout_ns, memory_order_acquire))
        return 0;
    return sem_wait_slowly(sem, &value, timeout_ns);
}

int shmsync_sem_poll(shmsync_sem *sem)
{
    int result = handle_check_wait(handle_of(sem));
    if (result < 0)
        return result;

    struct wait wait = {.type = &wait_for_next, .handle = &sem->handle};
    result = wait_step_checked(&wait, atomic_load(&sem->handle.space->cancels));
    if (result == WAIT_PENDING)
        return 0;
    return result < 0 ? result : 1;
}

int shmsync_sem_wait_async(shmsync_sem *sem, shmsync_poller *poller, uint64_t tag)
{
    struct wait wait;
    int result = wait_prepare(&wait, sem, NULL);
    return result < 0 ? result : poller_start(poller, &wait, tag);
}

int shmsync_sem_wait_value_async(shmsync_sem *sem, uint64_t value, shmsync_poller *poller,
                                 uint64_t tag)
{
    struct wait wait;
    int result = wait_prepare(&wait, sem, &value);
    return result < 0 ? result : poller_start(poller, &wait, tag);
}

static int sem_wait_targets(const shmsync_sem_target *targets, size_t count, size_t needed,
                            int64_t timeout, size_t *index)
{
    if (count < 1 || count > SHMSYNC_GROUP_MAX)
        return FAIL(SHMSYNC_EINVAL, "a wait takes 1 to %d targets, not %zu", SHMSYNC_GROUP_MAX,
                    count);
    if (!targets)
        return fail_null("the list of targets");

    struct wait few[TARGETS_ON_STACK];
    AUTO_FREE struct wait *many = count > COUNT_OF(few) ? malloc(count * sizeof(*many)) : NULL;
    struct wait *waits = count > COUNT_OF(few) ? many : few;
    if (!waits)
        return FAIL_ERRNO(ENOMEM, "cannot wait for %zu targets", count);

    for (*index = 0; *index < count; ++*index) {
        const shmsync_sem_target *target = &targets[*index];
        int result = wait_prepare(&waits[*index], target->sem, &target->value);
        if (result < 0)
            return result;
        if (target->sem->handle.space != targets->sem->handle.space)
            return FAIL(SHMSYNC_EINVAL,
                        "targets 0 and %zu are different members' handles; use a poller for each",
                        *index);
    }
    return wait_run_many(waits, count, needed, timeout, index);
}

int shmsync_sem_wait_any(const shmsync_sem_target *targets, size_t count, int64_t timeout_ns,
                         size_t *index)
{
    size_t unwanted;
    return sem_wait_targets(targets, count, 1, timeout_ns, index ? index : &unwanted);
}

int shmsync_sem_wait_all(const shmsync_sem_target *targets, size_t count, int64_t timeout_ns,
                         size_t *index)
{
    size_t unwanted;
    return sem_wait_targets(targets, count, count, timeout_ns, index ? index : &unwanted);
}

/* ---- Looking and adjusting ---- */

int shmsync_sem_value(shmsync_sem *sem, uint64_t *value)
{
    int result = value ? handle_check(handle_of(sem)) : fail_null("the place for the value");
    if (result == 0)
        *value = mirror_import(sem->handle.cell);
    return result;
}

int shmsync_sem_cursor(shmsync_sem *sem, uint64_t *cursor)
{
    int result = cursor ? handle_check(handle_of(sem)) : fail_null("the place for the cursor");
    if (result == 0)
        *cursor = sem->cursor;
    return result;
}

int shmsync_sem_seek(shmsync_sem *sem, uint64_t cursor)
{
    int result = handle_check(handle_of(sem));
    if (result == 0)
        result = count_check("the cursor", cursor);
    if (result == 0)
        sem->cursor = cursor;
    return result;
}

int shmsync_sem_set_spin(shmsync_sem *sem, int64_t spin_ns)
{
    int result = handle_check(handle_of(sem));
    if (result == 0)
        result = spin_check(spin_ns);
    if (result == 0)
        spin_set(&sem->handle.spin, spin_ns);
    return result;
}

static int start(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    return shmsync_sem_wait_value_async((shmsync_sem *)handle, target, poller, tag);
}

const struct kind_calls semaphore_calls = {
    .open = open_as, .close = close_sem, .start[GOAL_COUNT] = start};
