/*
 * A member's recording: what its threads are in the middle of, and the last things they did.
 *
 * It is the contents of the member's lock file, so it outlives the member and the daemon. The
 * member writes it and never waits for anyone. The daemon reads it with pread(), twice, and takes
 * a row only if its stamp says that it is whole and both readings agree. Nothing depends on it
 * but what people are told, so whatever finds no row is left out.
 *
 *   stamp % 4   in the open table                  in a ring
 *   FREE        nobody's                           empty, or withdrawn
 *   WRITING     a thread has claimed it            the same. A later lap passes over it.
 *   WHOLE       that span is under way             that span is over, unless its `end` is 0
 *
 * The rest of a stamp counts uses, so that a row which was reused between the readings differs.
 * A library of 0.1, or one that found too little room in /dev/shm, leaves the file empty.
 */
#pragma once

#include "shm/arena.h"

#define OPEN_SPANS 128 /* the even rows are for threads, and the odd ones for tasks */
#define RING_SPANS 1024
#define LONG_SPANS 256 /* a second ring, so that busy traffic does not push out what took long */
#define LONG_SPAN (10 * MILLISECOND)
#define RECORDING_SPANS (OPEN_SPANS + RING_SPANS + LONG_SPANS)
#define SPAN_TEXT_SIZE 68
#define PEERS_SIZE 128

/* A shorter wait is neither kept nor counted. Each bucket ends at ten times its start. */
#define SLOW_WAIT (100 * MICROSECOND)
#define WAIT_BUCKETS 7

/* These are stored, so add only at the end. */
#define SPAN_TYPES(X) \
    X(WAIT, wait)     \
    X(DOING, doing)   \
    X(JOB, job)       \
    X(SEND, send)     \
    X(WAKE, wake)

#define SPAN_NUMBER(NAME, name) SPAN_##NAME,
enum span_type {
    SPAN_NONE,
    SPAN_TYPES(SPAN_NUMBER) SPAN_LIMIT
};

enum span_flag {
    SPAN_IDLE = 1,
    SPAN_FAILED = 2,
    SPAN_OPEN = 4, /* set by the reader */
};

/*
 * A strand is a thread, or a task that runs on one: the thread's key, with the task's number or 0
 * in the high half. Unlike a thread's id, its key takes one instruction to find.
 */
static inline uint32_t strand_task(uint64_t strand)
{
    return (uint32_t)(strand >> 32);
}

struct span {
    int64_t start;
    union {
        int64_t end;
        int64_t since; /* of a wait that is under way: its start, retries included */
    };
    uint64_t target; /* a wait's, or a job's number */
    uint64_t strand;
    uint32_t thread; /* its id, as the member sees it */
    uint32_t object; /* a serial */
    uint32_t handle; /* a reference */
    uint32_t bed;    /* of a wait or a wake: its offset in the arena */
    uint8_t type;
    uint8_t goal;
    uint8_t kind;
    uint8_t flags;
    char text[SPAN_TEXT_SIZE]; /* the object's name, or what was being done; it may lack a NUL */
};

enum stamp_state {
    STAMP_FREE,
    STAMP_WRITING,
    STAMP_WHOLE,
    STAMP_STATES = 4,
};

struct span_row {
    _Atomic uint64_t stamp;
    struct span span;
};

struct open_row {
    struct span_row row;
    char peers[PEERS_SIZE]; /* whom a `doing` waits for: labels with a NUL each, then one more */
};

struct recording_head {
    _Alignas(CELL_ALIGN) _Atomic uint64_t ring_count;
    _Atomic uint64_t long_count;
    _Atomic uint32_t open_used; /* no later row has ever been */
    _Atomic uint32_t admitted;  /* in this `tick`; see recorder_admits() */
    _Atomic int64_t tick;

    /* Of the slow waits that are over, and were not idle. */
    _Atomic uint64_t waited;
    _Atomic uint64_t waits[WAIT_BUCKETS];
};

struct recording {
    struct recording_head head;
    struct open_row open[OPEN_SPANS];
    struct span_row ring[RING_SPANS];
    struct span_row long_ring[LONG_SPANS];
};
