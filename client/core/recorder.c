#include "client/core/recorder.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "shm/wake.h"

/* Half of a container's usual /dev/shm is left to what a job cannot do without. */
#define ROOM_LEFT ((uint64_t)32 << 20)

/* A thread's clock is numbered by its id. So this needs no system call, and no cache. */
static uint32_t thread_id(void)
{
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    return (uint32_t) ~(clock >> 3);
}

void span_init(struct span *span, enum span_type type, uint32_t task, int64_t start)
{
    span->start = start;
    span->strand = strand_of(task);
    span->thread = thread_id();
    span->type = (uint8_t)type;
    span->flags = 0;
}

struct open_row *recorder_claim(struct recording *recording, uint32_t task, bool idle)
{
    for (uint32_t index = task != 0; index < OPEN_SPANS / (idle ? 2U : 1U); index += 2) {
        struct open_row *open = &recording->open[index];
        uint64_t stamp = RELAXED_LOAD(&open->row.stamp);
        if (stamp % STAMP_STATES != STAMP_FREE ||
            !atomic_compare_exchange_strong(&open->row.stamp, &stamp, stamp + STAMP_WRITING))
            continue;

        uint32_t used = RELAXED_LOAD(&recording->head.open_used);
        while (used <= index &&
               !atomic_compare_exchange_weak(&recording->head.open_used, &used, index + 1))
            continue;
        return open;
    }
    return NULL;
}

uint64_t recorder_keep(struct recording *recording, const struct span *span, int64_t end)
{
    bool is_long = end - span->start >= LONG_SPAN;
    uint64_t number =
        atomic_fetch_add(is_long ? &recording->head.long_count : &recording->head.ring_count, 1) +
        1;
    struct span_row *row = is_long ? &recording->long_ring[(number - 1) % LONG_SPANS]
                                   : &recording->ring[(number - 1) % RING_SPANS];

    /* The acquire pairs with row_show() a lap ago, and the fence puts the stamp before the span. */
    if (atomic_load_explicit(&row->stamp, memory_order_acquire) % STAMP_STATES == STAMP_WRITING)
        return number;
    RELAXED_STORE(&row->stamp, number * STAMP_STATES + STAMP_WRITING);
    atomic_thread_fence(memory_order_release);
    row->span = *span;
    row->span.end = end;
    row_show(row);
    return number;
}

void recorder_withdraw(struct recording *recording, uint64_t number)
{
    uint64_t stamp = number * STAMP_STATES + STAMP_WHOLE;
    atomic_compare_exchange_strong(&recording->ring[(number - 1) % RING_SPANS].stamp, &stamp, 0);
}

void recorder_count_wait(struct recording *recording, int64_t duration)
{
    size_t bucket = 0;

    for (int64_t end = 10 * SLOW_WAIT; duration > end && bucket + 1 < WAIT_BUCKETS; end *= 10)
        bucket++;
    atomic_fetch_add(&recording->head.waits[bucket], 1);
    atomic_fetch_add(&recording->head.waited, (uint64_t)duration);
}

static void wake_record(struct arena_header *arena, const struct object_cell *bed)
{
    if (!recorder_admits(recording_of(arena), clock_tick()))
        return;

    struct span span = {.bed = (uint32_t)((const char *)bed - (const char *)arena)};
    span_init(&span, SPAN_WAKE, 0, clock_now());
    recorder_keep(recording_of(arena), &span, span.start);
}

/* Past the limit on a file's size, growing it would raise SIGXFSZ. */
static bool file_reserve(int fd)
{
    struct statvfs room;
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= sizeof(struct recording) &&
           fstatvfs(fd, &room) == 0 &&
           (!room.f_blocks || (uint64_t)room.f_bavail * room.f_frsize >= ROOM_LEFT) &&
           posix_fallocate(fd, 0, sizeof(struct recording)) == 0;
}

bool recorder_start(struct arena_header *arena, int lock_fd)
{
    bool shared = file_reserve(lock_fd);
    int flags = MAP_FIXED | (shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);

    RELAXED_STORE(&wake_observer, wake_record);
    return mmap(recording_of(arena), sizeof(struct recording), PROT_READ | PROT_WRITE, flags,
                shared ? lock_fd : -1, 0) != MAP_FAILED &&
           madvise(recording_of(arena), sizeof(struct recording), MADV_DONTFORK) == 0;
}
