/* Writing the member's recording (shm/recording.h). None of this blocks, allocates or fails. */
#pragma once

#include "shm/recording.h"

/* A job, a send and a wake can take less time than recording them, so only so many are. */
#define ADMITTED_PER_TICK 64

/* It is mapped behind the arena, so that a waker that has only the arena can find it. */
#define MAPPED_SIZE (ARENA_LIMIT + sizeof(struct recording))

static inline struct recording *recording_of(struct arena_header *arena)
{
    return (struct recording *)((char *)arena + ARENA_LIMIT);
}

/* Maps the lock file there or, if that cannot be had, private memory. Returns false with errno. */
bool recorder_start(struct arena_header *arena, int lock_fd);

/* Threads' own memory lies pages apart. */
static inline uint64_t strand_of_thread(void)
{
    return (uint32_t)((uintptr_t)__builtin_thread_pointer() >> 12);
}

static inline uint64_t strand_of(uint32_t task)
{
    return (uint64_t)task << 32 | strand_of_thread();
}

/* Relaxed, like all of the head: a race lets a few more in, or a few less. */
static inline bool recorder_admits(struct recording *recording, int64_t tick)
{
    struct recording_head *head = &recording->head;
    uint32_t admitted =
        LIKELY(RELAXED_LOAD(&head->tick) == tick) ? RELAXED_LOAD(&head->admitted) : 0;

    if (LIKELY(admitted >= ADMITTED_PER_TICK))
        return false;
    RELAXED_STORE(&head->tick, tick);
    RELAXED_STORE(&head->admitted, admitted + 1);
    return true;
}

/* Begins a span of the calling thread, or of its `task` unless that is 0. */
void span_init(struct span *span, enum span_type type, uint32_t task, int64_t start);

/* Claims a row for a span that is under way, or returns NULL. Fill it, and then show it. Idle waits
 * get only half of the rows. */
struct open_row *recorder_claim(struct recording *recording, uint32_t task, bool idle);

/* Each of these is a release, so that the next to see the stamp sees the span as it was left. */
static inline uint64_t row_show(struct span_row *row)
{
    uint64_t stamp = RELAXED_LOAD(&row->stamp) - STAMP_WRITING + STAMP_WHOLE;
    atomic_store_explicit(&row->stamp, stamp, memory_order_release);
    return stamp;
}

static inline void row_free(struct span_row *row)
{
    uint64_t stamp = RELAXED_LOAD(&row->stamp) - STAMP_WHOLE + STAMP_STATES;
    atomic_store_explicit(&row->stamp, stamp, memory_order_release);
}

/* Adds a span to the ring, with this `end`. Returns a number for recorder_withdraw(), never 0. */
uint64_t recorder_keep(struct recording *recording, const struct span *span, int64_t end);

/* Takes a span that had no end out of the ring, if it is still there. */
void recorder_withdraw(struct recording *recording, uint64_t number);

void recorder_count_wait(struct recording *recording, int64_t duration);
