#include "daemon/kinds/trim.h"

#include <fcntl.h>
#include <uv.h>

#define TRIM_MILLISECONDS 1000
#define HEAPS_MOST 2

/* It may outlast its object, so it finds that again each time. */
struct trim {
    uv_timer_t timer;
    uv_work_t work;
    uint64_t space;
    uint32_t ref;
    uint32_t serial;
    struct heap *heaps;
    struct spool_plan plan;
    void (*collect)(struct object *object);
    int fd;
    bool chosen[HEAPS_MOST * HEAP_CHUNKS];
};

static _Atomic uint64_t *chunk_at(struct heap *heaps, const struct spool_plan *plan, uint32_t i)
{
    return &heaps[i / plan->chunk_count].chunks[i % plan->chunk_count];
}

/* One that is the daemon's already was left by the last daemon. */
static bool is_spare(uint64_t word)
{
    return chunk_owner(word) == HEAP_TRIMMER || (!chunk_owner(word) && (word & CHUNK_PAGES));
}

/* The flag is cleared first, so that a member who frees a chunk after this look asks again. */
static bool heaps_attend(struct heap *heaps, const struct spool_plan *plan)
{
    atomic_store(&heaps->attended, false);
    for (uint32_t i = 0; i < plan->heap_count * plan->chunk_count; i++) {
        if (is_spare(atomic_load(chunk_at(heaps, plan, i)))) {
            atomic_store(&heaps->attended, true);
            return true;
        }
    }
    return false;
}

static struct object *trim_find_object(const struct trim *trim)
{
    struct space *space = space_find_by_id(trim->space);
    struct object *object = space ? store_node(&space->store, trim->ref, RECORD_OBJECT) : NULL;
    return object && object->record->record.serial == trim->serial ? object : NULL;
}

static void on_closed(uv_handle_t *timer)
{
    free(timer->data);
}

static void punch(uv_work_t *work)
{
    struct trim *trim = work->data;

    for (uint32_t i = 0; i < COUNT_OF(trim->chosen); i++) {
        if (trim->chosen[i])
            fallocate(trim->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)spool_chunk_at(&trim->plan, 0, i), (off_t)trim->plan.chunk_size);
    }
    fd_close(&trim->fd);
}

static void on_look(uv_timer_t *timer);

static void on_punched(uv_work_t *work, int status)
{
    struct trim *trim = work->data;
    struct object *object = trim_find_object(trim);
    bool freed = false;

    (void)status;
    for (uint32_t i = 0; object && i < COUNT_OF(trim->chosen); i++) {
        if (trim->chosen[i])
            atomic_store(chunk_at(trim->heaps, &trim->plan, i), 0);
        freed |= trim->chosen[i];
    }
    if (freed)
        object_wake(object);

    if (object) {
        atomic_store(&trim->heaps->attended, false); /* before it looks at the readers */
        if (trim->collect)
            trim->collect(object);
        object->trimming = object->deposit_fd >= 0 && heaps_attend(trim->heaps, &trim->plan);
    }
    if (object && object->trimming)
        uv_timer_start(&trim->timer, on_look, TRIM_MILLISECONDS, 0);
    else
        uv_close((uv_handle_t *)&trim->timer, on_closed);
}

static bool chunk_choose(_Atomic uint64_t *chunk)
{
    uint64_t word = atomic_load(chunk);
    bool idle = !(word & CHUNK_RECENT);

    return is_spare(word) &&
           atomic_compare_exchange_strong(
               chunk, &word, idle ? HEAP_TRIMMER << CHUNK_OWNER_SHIFT : word & ~CHUNK_RECENT) &&
           idle;
}

static void on_look(uv_timer_t *timer)
{
    struct trim *trim = timer->data;
    const struct object *object = trim_find_object(trim);

    trim->fd = object ? fcntl(object->deposit_fd, F_DUPFD_CLOEXEC, 0) : -1;
    for (uint32_t i = 0; i < trim->plan.heap_count * trim->plan.chunk_count; i++)
        trim->chosen[i] = trim->fd >= 0 && chunk_choose(chunk_at(trim->heaps, &trim->plan, i));
    uv_queue_work(uv_default_loop(), &trim->work, punch, on_punched);
}

void trim_consider(struct object *object, struct heap *heaps, struct spool_plan plan,
                   void (*collect)(struct object *object))
{
    if (object->trimming || object->deposit_fd < 0)
        return;
    atomic_store(&heaps->attended, false);
    if (collect)
        collect(object);

    struct trim *trim = heaps_attend(heaps, &plan) ? malloc(sizeof(*trim)) : NULL;
    if (!trim)
        return;
    *trim = (struct trim){.timer.data = trim,
                          .work.data = trim,
                          .space = object->space->store.id,
                          .ref = object_ref(object),
                          .serial = object->record->record.serial,
                          .heaps = heaps,
                          .plan = plan,
                          .collect = collect};
    object->trimming = true;
    uv_timer_init(uv_default_loop(), &trim->timer);
    uv_timer_start(&trim->timer, on_look, TRIM_MILLISECONDS, 0);
}
