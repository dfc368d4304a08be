/* A member's view of its space. */
#pragma once

#include "client/base/error.h"
#include "client/base/list.h"
#include "client/core/gate.h"
#include "client/core/recorder.h"
#include "client/link/link.h"
#include "shm/life.h"
#include "shm/patrol.h"

/* See session/life_thread.h. */
struct life_thread {
    pthread_t thread;
    bool started;
    _Atomic uint32_t life; /* the armed value; a futex, which is 0 until then */
    _Atomic bool joined;   /* the daemon has committed the membership */
    struct life_list list;
};

/* All that the rest of the library knows of cuda/, whose first call installs this in the space. */
struct gpu_hooks {
    void (*leave)(shmsync_space *space); /* at a detach, before the handles are given up */
    void (*tidy)(shmsync_space *space);  /* unmaps what nobody needs, if that is safe now */
    void (*free)(shmsync_space *space);
    int (*unregister_sem)(shmsync_sem *sem);

    /* These return true if GPU work still needs the handle, and then close it later. */
    bool (*defer_sem_close)(shmsync_sem *sem);
    bool (*defer_once_close)(shmsync_once *once);
};

/*
 * It lasts until it is detached and its handles and pollers are closed. So does the member's lock,
 * which keeps the daemon from reusing any cell that a thread here could still touch.
 */
struct shmsync_space {
    _Atomic uint32_t *gate;
    const struct catalog_header *catalog; /* neither region is mapped in a forked child */
    struct arena_header *arena;
    struct member_cell *cell;
    uint64_t member;
    uint32_t epoch;
    uint32_t flags;
    unsigned tone; /* on the bell */
    int64_t spin;
    _Atomic uint32_t cancels; /* lets a wait see a cancel that was cleared before it woke */
    _Atomic uint32_t stirs;   /* rises when each of the member's waits must look again */
    _Atomic uint32_t blocked; /* its threads that may be asleep in a wait */
    _Atomic uint32_t walking; /* those that are going through the seats without the mutex */
    _Atomic bool abandoned;   /* it leaves as if it had died, and none of its closes is clean */
    _Atomic size_t references;
    int lock_fd;
    char name[NAME_SIZE];

    /* See session/ending.c. */
    _Atomic uint32_t awaiting_end;
    _Atomic uint32_t exit_armed;
    _Atomic int64_t exit_grace;
    _Atomic bool excused;

    struct link link;
    struct life_thread life_thread;

    pthread_mutex_t mutex; /* never held while waiting; guards the seats and the backups */
    _Atomic(struct seat *) seats;
    struct seat *free_seats;
    LIST_HEAD(, backup) backups;
    pthread_mutex_t transfer_mutex; /* held while a descriptor travels */

    _Atomic(struct gpu *) gpu; /* both are NULL until a GPU is used */
    _Atomic(const struct gpu_hooks *) gpu_hooks;

    pthread_mutex_t poll_mutex; /* guards every poller and its waits */
    struct dispatch *dispatch;  /* NULL until the first poller; see dispatch.h */
};

/* Records why the gate is not open, and returns EFORKED, ECLOSED or ECANCELED. */
COLD int space_fail_gate(const shmsync_space *space, uint32_t gate);

/* Fails unless `space` is this process's and still attached. A cancel does not matter. */
int space_check(const shmsync_space *space);

/* The blame of a vital member whose end no daemon has seen to yet, or 0. */
static inline uint64_t space_find_end(const shmsync_space *space)
{
    return UNLIKELY(atomic_load(&space->arena->patrol.end))
               ? patrol_find_end(space->catalog, space->arena, space->epoch)
               : 0;
}

/* The patrol's word comes first: it stops counting once the catalog says the same. */
static inline bool space_has_ended(const shmsync_space *space)
{
    return space_find_end(space) || atomic_load(&space->catalog->ended_epoch) >= space->epoch ||
           atomic_load(&space->link.rejected);
}

static inline const struct member_record *space_own_record(const shmsync_space *space)
{
    return catalog_at(space->catalog, mention_ref(space->member));
}

/* Adds to the last error that its fault is this process's, if it is. Returns `code`. */
int space_own_up(const shmsync_space *space, int code);

/* As FAIL, for an error that comes from a fault. Async-signal-safe. */
#define FAIL_FAULT(space, ...) space_own_up(space, failure_set_fault(last_failure(), __VA_ARGS__))

/* Records the fault that ended the space, and returns its code. Async-signal-safe. */
COLD int space_fail_ended(const shmsync_space *space);

static inline void space_tidy_gpu(shmsync_space *space)
{
    const struct gpu_hooks *gpu = atomic_load(&space->gpu_hooks);
    if (gpu)
        gpu->tidy(space);
}

/* What is left in a permit or an attempt that the member gives up. */
static inline uint64_t space_own_blame(const shmsync_space *space)
{
    return atomic_load(&space->abandoned) ? blame_make(space->member, SHMSYNC_EPEERDIED) : 0;
}

static inline bool space_is_forked(const shmsync_space *space)
{
    return !(atomic_load(space->gate) & GATE_UNFORKED);
}

/* As link_call(), and it reports a rejection as the end of the space. */
int space_call(shmsync_space *space, struct exchange *exchange);

/* Makes a request whose argument is a text, which may be NULL, and perhaps a handle. */
struct handle;
int space_send_reason(shmsync_space *space, enum wire_type type, const struct handle *handle,
                      const char *reason);

/* Has the daemon look at what the arena says of a handle. It neither blocks nor fails. */
void space_ask_review(shmsync_space *space, uint32_t handle);

/* Checks a name and copies it into a request. `what` is as for failure_check_name(). */
int request_set_name(char field[NAME_SIZE], const char *what, const char *name);

/* Checks a spin budget. */
int spin_check(int64_t spin_ns);

void space_retain(shmsync_space *space);

/* The last release frees the space, however little of it was built, and returns true. */
bool space_release_or_free(shmsync_space *space);
