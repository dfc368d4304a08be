/*
 * The arena region: the words that members and the daemon both write.
 *
 * It is a header followed by cells, one for each catalog record. All zeros is the first state of
 * every cell. Any member can write anything here, so the daemon takes sizes and offsets from the
 * catalog alone, and never loops or blocks on what it reads.
 *
 * Atomic accesses are sequentially consistent unless a comment says why less is enough.
 */
#pragma once

#include "shm/catalog.h"

#define CACHE_LINE 64
#define CELL_ALIGN 128 /* some processors fetch lines in pairs */

/* The first line of every object's cell. */
struct object_cell {
    _Alignas(CACHE_LINE) _Atomic uint64_t state; /* each kind gives it its own meaning */
    _Atomic uint32_t sleep;                      /* see wake.h */
    _Atomic uint32_t waker_cpu;                  /* a hint: 1 + the CPU of the last waker */
    _Atomic uint64_t tones;                      /* see wake.h */
    _Atomic uint64_t blame;                      /* stored before `state` shows a fault */
    _Atomic uint64_t extra;                      /* a second word for the kind's own use */
    _Atomic uint64_t line;                       /* see line.h */
    _Atomic uint32_t waiting;                    /* a hint: the waits that take turns here */
    _Atomic uint32_t subscriber;                 /* see wake.h */
    _Atomic uint32_t suspect;                    /* see patrol.h */
    _Atomic uint32_t plain; /* a library that knows neither line nor subscriber has opened it */
};

enum handle_closure {
    CLOSURE_NONE,
    CLOSURE_BEGUN, /* it counts as closed, even if its member dies now */
    CLOSURE_DONE,  /* its member will not touch this cell or the object's again */
};

/* What a wait is for. A goal's number is its place in the list, so add only at the end. */
#define GOALS(X)                                                    \
    X(COUNT, count) /* a semaphore reaching `target` */             \
    X(BEGIN, begin) /* a value, or being chosen to make it */       \
    X(VALUE, value)                                                 \
    X(DROP, drop) /* the end of generation `target` */              \
    X(PERMIT, permit)                                               \
    X(ROUND, round) /* barrier round `target`, from 1 */            \
    X(MESSAGE, message)                                             \
    X(ROOM, room) /* for a message of `target` bytes */             \
    X(READERS, readers)                                             \
    X(JOB, job)                                                     \
    X(REPLY, reply)   /* to job `target` */                         \
    X(CALLER, caller) /* job `target`'s reading the reply so far */ \
    X(EMPTY, empty)                                                 \
    X(SET, set)         /* an event's count reaching `target` */    \
    X(PUBLISH, publish) /* etcd's having the outcome of attempt `target` */

#define GOAL_NUMBER(NAME, name) GOAL_##NAME,
enum wait_goal {
    GOAL_NONE,
    GOALS(GOAL_NUMBER) GOAL_LIMIT
};

/* Whether a long wait is normal, for a handle with these flags. */
static inline bool wait_is_idle(uint32_t flags, uint32_t goal)
{
    return (flags & SHMSYNC_IDLE) || goal == GOAL_JOB;
}

#define LANES 8

/* The note of a wait is for people to read. Waits that share a handle share it. */
struct handle_cell {
    _Atomic uint32_t closure;
    _Atomic uint32_t waiters; /* how many waits the note stands for; 0 if it is stale */
    _Atomic uint32_t heirs;   /* how many of those would take over a once */
    _Atomic uint32_t goal;
    _Atomic uint64_t target;
    _Atomic int64_t since;
    union {
        _Atomic uint64_t mapped; /* the generation of a buffer that it has mapped, or 0 */
        _Atomic uint64_t duty;   /* a worker's; see queue.h */
    };

    _Atomic uint32_t aborted; /* its abort did not reach the daemon, and is no clean close */

    /* See gpu.h. */
    _Atomic uint32_t gpu_roles;
    _Atomic uint64_t parked; /* the highest count that its streams have been made to wait for */
    _Atomic int64_t parked_since;
    union {
        _Alignas(CACHE_LINE) _Atomic uint64_t lanes[LANES]; /* written by streams as they pass */

        /* The strands (recording.h) that took a lock's first permits or an attempt, or 0. */
        _Atomic uint64_t takers[LANES];
    };
};

_Static_assert(sizeof(struct handle_cell) == CELL_ALIGN, "the daemon gives a handle that much");

#define DOOR_BITS 512

struct member_cell {
    _Atomic uint32_t life;         /* see life.h */
    _Atomic uint32_t crash_signal; /* from a crash handler */
    _Atomic uint32_t unsent;       /* a WIRE_REVIEW did not fit the socket */
    _Atomic uint32_t used_gpu;
    _Atomic uint32_t detached;    /* none of its handles can take anything more */
    _Atomic uint32_t exit_status; /* with which a member that has failed is about to exit */
    _Atomic uint32_t door;        /* see wake.h */
    _Atomic uint32_t patrols;     /* its library takes part; see patrol.h */
    _Alignas(CACHE_LINE) _Atomic uint64_t door_bits[DOOR_BITS / 64];
};

_Static_assert(sizeof(struct member_cell) == CELL_ALIGN, "the daemon gives a member that much");

/* What a thread sleeps on when it waits for several objects; see wake.h. */
struct bell {
    _Atomic uint32_t word;
    _Atomic uint32_t rings[BELL_TONES];
};

/* See patrol.h. */
struct patrol {
    _Atomic uint32_t word;    /* the futex on which life threads sleep during an outage */
    _Atomic uint32_t returns; /* rises when a daemon is found to be back */
    _Atomic uint32_t alive;   /* the live members that take part; 0 outside an outage */
    _Atomic int64_t round_at;
    _Atomic uint64_t told; /* sums up the ends for which all waiters have been woken */
    _Atomic uint64_t end;  /* the blame of a vital member that has ended */
};

/* See cluster.h. */
struct bridge_cell {
    _Atomic uint32_t bell;    /* the futex on which the bridge sleeps */
    _Atomic uint32_t changes; /* rises when a handle on a cluster's object comes or goes */
    _Atomic uint64_t host;    /* the id under which the bridge has joined the cluster */
    _Atomic uint32_t epoch;   /* in which it did so */
    _Atomic bool present;     /* a bridge is attached */
    _Atomic bool cut_off;     /* it cannot reach etcd */
    _Atomic bool one_host;    /* the daemon is a cluster by itself */
};

struct arena_header {
    _Alignas(CELL_ALIGN) struct bell bell;
    _Alignas(CELL_ALIGN) struct object_cell membership; /* woken after each member event */
    struct patrol patrol;
    struct bridge_cell bridge;
};

static inline void *arena_at(struct arena_header *arena, const struct record *record)
{
    return (char *)arena + record->cell;
}

/* A reference from the arena may lead into the middle of a record, and so to any offset. */
static inline bool record_has_cell(const struct catalog_header *catalog,
                                   const struct record *record)
{
    return record->cell % CELL_ALIGN == 0 && record->cell < atomic_load(&catalog->arena_used);
}
