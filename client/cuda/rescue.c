#include "client/cuda/rescue.h"

#include <sys/prctl.h>

#include "client/base/thread.h"
#include "client/core/open.h"
#include "client/cuda/sem.h"
#include "shm/gpu.h"

#define FIRST_POLL (50 * MICROSECOND)
#define LONGEST_POLL (2 * MILLISECOND)
#define PROBE_PERIOD (100 * MILLISECOND)

enum prober_state {
    PROBER_IDLE,
    PROBER_ACTIVE,
    PROBER_STOPPED,
};

struct rescue {
    shmsync_space *space;
    pthread_t rescuer;
    pthread_t prober;
    _Atomic uint32_t rescuer_started; /* all three are futexes */
    _Atomic uint32_t prober_started;
    _Atomic uint32_t prober_state;
};

static bool rescue_is_stopped(struct rescue *rescue)
{
    return atomic_load(&rescue->prober_state) == PROBER_STOPPED;
}

void rescue_alert(shmsync_space *space)
{
    bell_ring(&space->arena->bell, 1U << space->tone);
}

/* ---- The rescuer ---- */

/*
 * No daemon will ever serve this space again, so the member takes both steps of a fault itself. The
 * release reaches other members' streams too, so it first freezes all that any GPU uses.
 */
static void release_without_daemon(shmsync_space *space, struct gpu *gpu)
{
    for (const struct record *record = NULL; (record = catalog_next(space->catalog, record));) {
        if (record->type != RECORD_OBJECT ||
            ((const struct object_record *)record)->kind != KIND_SEMAPHORE)
            continue;
        struct semaphore_cell *cell = arena_at(space->arena, record);
        if (semaphore_has_gpu(cell)) {
            mirror_import(cell);
            counter_freeze(&cell->object, blame_make(space->member, SHMSYNC_EABORTED));
        }
    }

    struct gpu_sem *gpu_sem;
    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        if (handle_is_frozen(&gpu_sem->sem->handle))
            mirror_release(gpu_sem->sem->handle.cell);
    }
}

/* Returns a handle to close, or NULL. `*busy` says that something must be looked at again soon. */
static shmsync_sem *rescuer_pass(shmsync_space *space, bool *busy)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    struct gpu_sem *gpu_sem;
    LOCKED(&gpu->mutex);

    if (atomic_load(&space->link.rejected))
        release_without_daemon(space, gpu);

    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        shmsync_sem *sem = gpu_sem->sem;
        struct semaphore_cell *cell = sem->handle.cell;

        gpu_sem_apply_ruin(gpu_sem);
        if (!gpu_sem_is_drained(gpu_sem)) {
            bool released = atomic_load(&cell->gpu) & GPU_RELEASED;
            gpu_sem_apply_cancel(gpu_sem);
            if (released)
                mirror_release(cell);
            *busy |= released || gpu_sem->closing;
        } else if (gpu_sem->closing) {
            gpu_sem_free(gpu_sem);
            atomic_store(&gpu->rescuer_is_closing, true);
            return sem;
        }
    }
    return NULL;
}

static void *rescuer_run(void *argument)
{
    struct rescue *rescue = argument;
    shmsync_space *space = rescue->space;
    struct bell *bell = &space->arena->bell;
    int64_t pause = 0;

    prctl(PR_SET_NAME, "shmsync-rescuer");
    thread_report(&rescue->rescuer_started, true);
    for (;;) {
        uint32_t rings = bell_rings(bell, space->tone);
        bool busy = false;
        if (rescue_is_stopped(rescue))
            return NULL;

        shmsync_sem *closed = rescuer_pass(space, &busy);
        if (closed) {
            space_retain(space);
            handle_close(&closed->handle);
            if (space_release_or_free(space))
                return NULL;
            /* Whoever frees the space joins this thread first. */
            atomic_store(&atomic_load(&space->gpu)->rescuer_is_closing, false);
            continue;
        }
        pause = busy ? MIN(MAX(pause * 2, FIRST_POLL), LONGEST_POLL) : 0;
        bell_sleep(bell, space->tone, rings, false, busy ? clock_now() + pause : NEVER);
    }
}

/* ---- The prober ---- */

static void context_probe(struct gpu_context *context)
{
    IN_CONTEXT(context);
    gpu_note_error(context, scope.entered ? cu.StreamQuery(context->stream) : CU_CONTEXT_DESTROYED);
}

void rescue_probe(struct gpu *gpu)
{
    for (struct gpu_context *context = atomic_load(&gpu->contexts); context;
         context = context->next)
        context_probe(context);
}

/* A stream that has been made to wait counts too: it must not hold up a close for ever. */
static bool gpu_has_work(struct gpu *gpu)
{
    const struct gpu_sem *gpu_sem;
    LOCKED(&gpu->mutex);

    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        const struct gpu_context *context = atomic_load(&gpu_sem->signalling_in);
        if ((context && !atomic_load(&context->ruined)) || !gpu_sem_is_drained(gpu_sem))
            return true;
    }
    return false;
}

static void prober_set(struct rescue *rescue, uint32_t from, uint32_t to)
{
    atomic_compare_exchange_strong(&rescue->prober_state, &from, to);
}

void rescue_expect_work(shmsync_space *space)
{
    struct rescue *rescue = atomic_load(&space->gpu)->rescue;

    if (atomic_load(&rescue->prober_state) == PROBER_IDLE) {
        prober_set(rescue, PROBER_IDLE, PROBER_ACTIVE);
        futex_wake(&rescue->prober_state, FUTEX_EVERYONE);
    }
}

static void *prober_run(void *argument)
{
    struct rescue *rescue = argument;
    struct gpu *gpu = atomic_load(&rescue->space->gpu);

    prctl(PR_SET_NAME, "shmsync-prober");
    thread_report(&rescue->prober_started, true);
    for (uint32_t state; (state = atomic_load(&rescue->prober_state)) != PROBER_STOPPED;) {
        int64_t until = state == PROBER_ACTIVE ? clock_now() + PROBE_PERIOD : NEVER;
        if (futex_wait(&rescue->prober_state, state, FUTEX_EVERYONE, until) != -ETIMEDOUT)
            continue;

        /* Idle first, so that work which comes after the look makes it active again. */
        prober_set(rescue, PROBER_ACTIVE, PROBER_IDLE);
        if (!gpu_has_work(gpu))
            continue;
        prober_set(rescue, PROBER_IDLE, PROBER_ACTIVE);
        rescue_probe(gpu);
    }
    return NULL;
}

/* ---- Both ---- */

static void prober_stop(struct rescue *rescue)
{
    atomic_store(&rescue->prober_state, PROBER_STOPPED);
    futex_wake(&rescue->prober_state, FUTEX_EVERYONE);
    pthread_join(rescue->prober, NULL);
}

int rescue_start(shmsync_space *space)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    if (gpu->rescue)
        return 0;

    AUTO_FREE struct rescue *rescue = calloc(1, sizeof(*rescue));
    if (!rescue)
        return FAIL_ERRNO(ENOMEM, "cannot use a GPU");
    rescue->space = space;

    int result = thread_start(&rescue->prober, prober_run, rescue, &rescue->prober_started);
    if (result < 0)
        return result;
    result = thread_start(&rescue->rescuer, rescuer_run, rescue, &rescue->rescuer_started);
    if (result < 0) {
        prober_stop(rescue);
        return result;
    }
    gpu->rescue = rescue;
    rescue = NULL;
    return 0;
}

void rescue_stop(shmsync_space *space)
{
    struct rescue *rescue = atomic_load(&space->gpu)->rescue;
    if (!rescue)
        return;

    prober_stop(rescue);
    rescue_alert(space);
    if (pthread_equal(rescue->rescuer, pthread_self()))
        pthread_detach(rescue->rescuer);
    else
        pthread_join(rescue->rescuer, NULL);
    free(rescue);
}
