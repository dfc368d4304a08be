/*
 * shmsync: synchronisation between processes that tells the survivors when one of them dies.
 *
 * These rules hold for every call unless its comment says otherwise.
 *
 * Results   0 is success, a positive value is a second kind of success, and a negative value is a
 *           SHMSYNC_E* code, which shmsync_last_error() explains.
 * Timeouts  Relative nanoseconds on the monotonic clock. 0 never blocks and SHMSYNC_FOREVER never
 *           expires. A wait that fails consumes nothing.
 * Waits     Any wait can fail with ETIMEDOUT, with ECANCELED, with EINTR if it is interruptible,
 *           and with the fault that ended the space: EPEERDIED, ECLOSED, EABORTED or ELOST.
 * Handles   Each comes from an *_open call and is the caller's until the matching *_close, which
 *           accepts NULL. After a detach a handle returns ECLOSED, and in a forked child EFORKED.
 * Threads   Handles are thread-safe. The exceptions are closing and renewing, which must not
 *           overlap other calls on that handle, and a semaphore's cursor.
 * Names     UTF-8 of 1 to SHMSYNC_NAME_MAX bytes, without control characters.
 *
 * The library never prints, raises SIGPIPE or installs a signal handler, and exits only if asked.
 */
#ifndef SHMSYNC_H
#define SHMSYNC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The stub that a call to a shared library goes through costs as much as a fast path does. */
#if defined(__has_attribute) && __has_attribute(noplt)
#define SHMSYNC_API __attribute__((visibility("default"), noplt))
#else
#define SHMSYNC_API __attribute__((visibility("default")))
#endif

#define SHMSYNC_VERSION "0.2.0"

#define SHMSYNC_FOREVER INT64_MAX
#define SHMSYNC_NONE INT64_C(-1) /* as an option: no time at all, since 0 means the default */

#define SHMSYNC_NAME_MAX 255                        /* bytes in a name, a label or a reason */
#define SHMSYNC_VALUE_MAX 4096                      /* bytes in a once's value or in metadata */
#define SHMSYNC_COUNT_MAX ((UINT64_C(1) << 62) - 1) /* a semaphore's highest count */
#define SHMSYNC_GROUP_MAX 1024                      /* permits, ranks, or the targets of one wait */

/* ---- Results ------------------------------------------------------------------------------- */

enum {
    SHMSYNC_CHOSEN = 1,     /* the work is this caller's to do */
    SHMSYNC_OWNER_DIED = 2, /* the last owner died at it; shmsync_last_fault() says who */
    SHMSYNC_PART = 3,       /* more of the reply follows */

    SHMSYNC_ETIMEDOUT = -1,
    SHMSYNC_EPEERDIED = -2,  /* a process that this depends on died */
    SHMSYNC_EABORTED = -3,   /* the space or the object was aborted, or GPU work was cut off */
    SHMSYNC_ECLOSED = -4,    /* the other side closed or left, or this member detached */
    SHMSYNC_ECANCELED = -5,  /* see shmsync_cancel() */
    SHMSYNC_EFORKED = -6,    /* the handle was inherited across fork() */
    SHMSYNC_EINTR = -7,      /* a signal handler ran during an interruptible wait */
    SHMSYNC_EINVAL = -8,     /* a bad argument */
    SHMSYNC_EMISMATCH = -9,  /* the name belongs to an object of another kind or size */
    SHMSYNC_EBUSY = -10,     /* every signaler has come already, or the rank is taken */
    SHMSYNC_ENOENT = -11,    /* no such object, space or process */
    SHMSYNC_EPERM = -12,     /* the handle or the user lacks the role that this needs */
    SHMSYNC_EDEADLK = -13,   /* the thread would wait for itself */
    SHMSYNC_EFAILED = -14,   /* an initialiser or a job failed */
    SHMSYNC_EAGAIN = -15,    /* nothing is published yet */
    SHMSYNC_ERANGE = -16,    /* a count, a size or a backlog does not fit */
    SHMSYNC_ENODAEMON = -17, /* no daemon answered within the connect timeout */
    SHMSYNC_EPROTO = -18,    /* the daemon and the library do not understand each other */
    SHMSYNC_ENOMEM = -19,
    SHMSYNC_ENOSPC = -20,  /* /dev/shm or the space is full */
    SHMSYNC_ESYSTEM = -21, /* a system call failed for another reason */
    SHMSYNC_ENOGPU = -22,  /* there is no usable CUDA driver, or no GPU */
    SHMSYNC_EGPU = -23,    /* a call to the CUDA driver failed */
    SHMSYNC_EQUOTA = -24,  /* this user has all that the daemon's configuration allows */
    SHMSYNC_ELOST = -25,   /* a host of the cluster did not renew its lease; it may still run */
};

/* Who ended something, and how. Later releases may append fields. */
typedef struct shmsync_fault {
    int32_t code;        /* SHMSYNC_EPEERDIED, SHMSYNC_ECLOSED, SHMSYNC_EABORTED or SHMSYNC_ELOST */
    int32_t pid;         /* in that process's own PID namespace; 0 if no member is to blame */
    int32_t signal;      /* the signal that killed it; 0 if none is known */
    int32_t exit_status; /* its exit status; -1 if none is known */
    int64_t time_ns;     /* when it was noticed, on CLOCK_REALTIME */
    char label[SHMSYNC_NAME_MAX + 1];  /* "rank1@node2" on another host; for ELOST, the host */
    char reason[SHMSYNC_NAME_MAX + 1]; /* may be empty */
} shmsync_fault;

/* The thread's last error, fit to show to a user. Valid until its next call that fails. */
SHMSYNC_API const char *shmsync_last_error(void);

/* The fault behind the thread's last error or SHMSYNC_OWNER_DIED, or NULL if it had none. */
SHMSYNC_API const shmsync_fault *shmsync_last_fault(void);

/* A static description of a result code. */
SHMSYNC_API const char *shmsync_strerror(int code);

/* The SHMSYNC_VERSION of the library that is loaded. */
SHMSYNC_API const char *shmsync_version(void);

/* ---- Flags --------------------------------------------------------------------------------- */

/* For attaching. */
#define SHMSYNC_VITAL 0x1U    /* the space ends when this member dies or detaches */
#define SHMSYNC_OBSERVER 0x2U /* this member keeps nothing alive */
#define SHMSYNC_JOIN 0x4U     /* fail instead of starting the space */

/* For attaching, where it covers every handle, and for opening. */
#define SHMSYNC_INTERRUPTIBLE 0x80U /* a signal handler that runs during a sleep gives EINTR */

/* For opening. By default an object lives until it is unlinked or the last member leaves. */
#define SHMSYNC_PERSIST 0x100U   /* keep the object until it is unlinked */
#define SHMSYNC_TRANSIENT 0x200U /* remove the object at its last close */
#define SHMSYNC_IDLE 0x400U      /* long waits on this handle are normal */
#define SHMSYNC_RENEW 0x800U     /* for a participant: replace a broken object */
#define SHMSYNC_BOUND 0x1000U    /* semaphore waiter: its death breaks the semaphore */
#define SHMSYNC_WRITABLE 0x2000U /* buffer: map it writable */
#define SHMSYNC_EXISTING 0x4000U /* fail with ENOENT instead of creating the object */

/*
 * For a barrier or a once that spans the hosts of a cluster, and lasts as long as that. The open
 * fails with ENOENT if no bridge has come to the space within the connect timeout. Publishing and
 * resetting wait for etcd, without a timeout. Replacing a value and sharing GPU memory are EINVAL.
 */
#define SHMSYNC_CLUSTER 0x8000U

/* ---- Spaces -------------------------------------------------------------------------------- */

typedef struct shmsync_space shmsync_space;

/* Zero always means the default, and the reserved words must be zero. */
typedef struct shmsync_options {
    const char *dir;   /* NULL: $SHMSYNC_DIR, else the default directory that is in use */
    const char *label; /* NULL: the process name */
    uint32_t flags;
    /* How long a wait spins before it sleeps: SHMSYNC_NONE up to SHMSYNC_FOREVER. The default
     * spins briefly, and only while that pays. */
    int64_t spin_ns;
    /* How long a call that needs the daemon waits for one. The default is 5 s. */
    int64_t connect_timeout_ns;
    uint64_t reserved[8];
} shmsync_options;

/*
 * Makes this process a member of a space. A NULL `space` means $SHMSYNC_SPACE, else "default", and
 * `options` may be NULL. Fails with ENODAEMON, or with the fault of a space that has ended. With
 * SHMSYNC_JOIN and no member there, it fails with the space's last fault, or else ENOENT.
 */
SHMSYNC_API int shmsync_attach(const char *space, const shmsync_options *options,
                               shmsync_space **out);

/*
 * Leaves cleanly and invalidates `space`: ends the member's waits and gives up what it holds. Its
 * handles must still be closed. A member that ends without this call has died.
 */
SHMSYNC_API void shmsync_detach(shmsync_space *space);

/*
 * As detach, for a member that has failed: it counts as a death, whose fault carries `reason` (may
 * be NULL). What it holds passes on at once. Only delivering the reason needs the daemon.
 */
SHMSYNC_API void shmsync_abandon(shmsync_space *space, const char *reason);

/* Ends the space: every wait that would block fails with EABORTED. `reason` may be NULL. */
SHMSYNC_API int shmsync_abort(shmsync_space *space, const char *reason);

/* Fails with the fault that ended the space, if it has ended. It only reads memory. */
SHMSYNC_API int shmsync_check(shmsync_space *space);

/* Waits until the space has ended, and fails with that fault. It is no wait in `shmsync why`. */
SHMSYNC_API int shmsync_wait_ended(shmsync_space *space, int64_t timeout_ns);

/*
 * Has a thread send this process SIGTERM when the space ends, and SIGKILL `grace_ns` later. Leaving
 * or failing before the end calls that off. Another call only changes the grace.
 */
SHMSYNC_API int shmsync_exit_with_space(shmsync_space *space, int64_t grace_ns);

/*
 * Marks what this thread does outside shmsync, such as "all-reduce 812", for `shmsync why`, traces
 * and faults. The first 67 bytes are kept. `waits_for` is NULL, or a NULL-terminated array of the
 * labels or shell patterns of the members without which it cannot finish; one that is in a span of
 * the same text has come. Spans may nest. With 64 spans and waits under way, a further one is not
 * recorded, and that is no error.
 */
SHMSYNC_API int shmsync_doing_begin(shmsync_space *space, const char *what,
                                    const char *const *waits_for, uint64_t *span);

/* Ends that span. One that has ended, or did not begin, is left alone. */
SHMSYNC_API void shmsync_doing_end(shmsync_space *space, uint64_t span);

/* Removes an object's name. Open handles keep working. Fails with ENOENT. */
SHMSYNC_API int shmsync_unlink(shmsync_space *space, const char *name);

/* Fails this member's waits, present and future, with ECANCELED. Async-signal-safe. */
SHMSYNC_API int shmsync_cancel(shmsync_space *space);

/* Lets new waits work again. Async-signal-safe. */
SHMSYNC_API int shmsync_cancel_clear(shmsync_space *space);

/*
 * For a crash handler: reports this member's death now, ahead of a slow core dump. The process
 * must then end, because what it owns is handed over only when it has. Async-signal-safe.
 */
SHMSYNC_API void shmsync_report_crash(shmsync_space *space, int signal);

typedef struct shmsync_member {
    uint64_t id; /* unique within the space */
    int32_t pid; /* in the member's own PID namespace */
    uint32_t flags;
    char label[SHMSYNC_NAME_MAX + 1];
    uint64_t reserved[4];
} shmsync_member;

/* The `id` of this member itself. */
SHMSYNC_API int shmsync_member_id(shmsync_space *space, uint64_t *id);

/*
 * Lists the live members, oldest first, and sets `*count` to how many there are. If that exceeds
 * `capacity` it fails with ERANGE.
 */
SHMSYNC_API int shmsync_members(shmsync_space *space, shmsync_member *members, size_t capacity,
                                size_t *count);

/*
 * Ends the space with EPEERDIED if process `pid` ends before it attaches with `label`. A later
 * attach with that label by another process, such as the child's own child, counts too. Fails with
 * ENOENT once the child has been reaped, and with EPERM for an observer.
 */
SHMSYNC_API int shmsync_expect(shmsync_space *space, const char *label, int32_t pid);

/* ---- Semaphores ---------------------------------------------------------------------------- */

/* A rising count. Each handle has a cursor, from 0, so every waiter sees every signal. */
typedef struct shmsync_sem shmsync_sem;

/* As `signalers`: any number may come and go unwatched, and the semaphore never closes. */
#define SHMSYNC_ANYONE UINT32_MAX

/* Opens a semaphore for waiting. */
SHMSYNC_API int shmsync_sem_open(shmsync_space *space, const char *name, uint32_t flags,
                                 shmsync_sem **out);

/*
 * Opens it for signalling and waiting, as one of `signalers`. One more than that is EBUSY. The
 * death of any breaks the semaphore, and it closes when all have come and closed. If it has broken
 * or closed already, this fails with that fault unless SHMSYNC_RENEW is given.
 */
SHMSYNC_API int shmsync_sem_open_signaler(shmsync_space *space, const char *name,
                                          uint32_t signalers, uint32_t flags, shmsync_sem **out);

/* Moves the handle of a broken or closed semaphore to its successor, with the cursor at 0. A
 * handle whose semaphore is sound stays as it is. Once the space has ended this fails likewise. */
SHMSYNC_API int shmsync_sem_renew(shmsync_sem *sem);

/*
 * For a signaler or a bound waiter: breaks the semaphore with EABORTED and `reason` (may be NULL).
 * After ENODAEMON it still breaks when a daemon is back, perhaps without the reason.
 */
SHMSYNC_API int shmsync_sem_abort(shmsync_sem *sem, const char *reason);

SHMSYNC_API void shmsync_sem_close(shmsync_sem *sem);

/*
 * These raise the count: by one, by `n`, or to `value` if it is lower. All but the relaxed form
 * release the caller's earlier writes. They are async-signal-safe, and fail with EPERM on a
 * waiter's handle, ERANGE past SHMSYNC_COUNT_MAX, or the fault of a broken semaphore.
 */
SHMSYNC_API int shmsync_sem_signal(shmsync_sem *sem);
SHMSYNC_API int shmsync_sem_signal_relaxed(shmsync_sem *sem);
SHMSYNC_API int shmsync_sem_add(shmsync_sem *sem, uint64_t n);
SHMSYNC_API int shmsync_sem_advance(shmsync_sem *sem, uint64_t value);

/*
 * Waits until the count passes the cursor, then moves the cursor on by one. All but the relaxed
 * form acquire. Signals sent before a fault are delivered first; then comes EPEERDIED or ECLOSED.
 */
SHMSYNC_API int shmsync_sem_wait(shmsync_sem *sem, int64_t timeout_ns);
SHMSYNC_API int shmsync_sem_wait_relaxed(shmsync_sem *sem, int64_t timeout_ns);

/* Takes the next signal and returns 1, or returns 0 if it has not come. Fails as a wait does. */
SHMSYNC_API int shmsync_sem_poll(shmsync_sem *sem);

/* Waits until the count is at least `value`. It neither uses nor moves the cursor. */
SHMSYNC_API int shmsync_sem_wait_value(shmsync_sem *sem, uint64_t value, int64_t timeout_ns);

typedef struct shmsync_sem_target {
    shmsync_sem *sem;
    uint64_t value;
} shmsync_sem_target;

/*
 * Wait until any, or all, of 1 to SHMSYNC_GROUP_MAX semaphores of one member reach their values.
 * `*index` (may be NULL) is the target that ended the wait: the first that fired or broke, or for
 * a wait that gave up, the first still pending.
 */
SHMSYNC_API int shmsync_sem_wait_any(const shmsync_sem_target *targets, size_t count,
                                     int64_t timeout_ns, size_t *index);
SHMSYNC_API int shmsync_sem_wait_all(const shmsync_sem_target *targets, size_t count,
                                     int64_t timeout_ns, size_t *index);

/* Reads the count, with acquire order. A broken semaphore keeps its last count. */
SHMSYNC_API int shmsync_sem_value(shmsync_sem *sem, uint64_t *value);

SHMSYNC_API int shmsync_sem_cursor(shmsync_sem *sem, uint64_t *cursor);
SHMSYNC_API int shmsync_sem_seek(shmsync_sem *sem, uint64_t cursor);

/* Gives this handle a spin budget of its own; see shmsync_options.spin_ns. */
SHMSYNC_API int shmsync_sem_set_spin(shmsync_sem *sem, int64_t spin_ns);

/* ---- Onces --------------------------------------------------------------------------------- */

/* A value of up to SHMSYNC_VALUE_MAX bytes that one caller makes and all read. */
typedef struct shmsync_once shmsync_once;

SHMSYNC_API int shmsync_once_open(shmsync_space *space, const char *name, uint32_t flags,
                                  shmsync_once **out);

/* Closing fails an attempt that the handle has under way, and drops a value bound to it. */
SHMSYNC_API void shmsync_once_close(shmsync_once *once);

/*
 * Returns 0 once a value is published. SHMSYNC_CHOSEN or SHMSYNC_OWNER_DIED means that this handle
 * now owns an attempt, and must publish or fail. Fails with EFAILED after a failure for good, and
 * with EDEADLK if this thread's own attempt is under way.
 */
SHMSYNC_API int shmsync_once_begin(shmsync_once *once, int64_t timeout_ns);

/*
 * As begin, but the caller is never chosen. If the initialiser dies while nobody waits to take
 * over, this fails with EPEERDIED; calling it again waits for a new initialiser.
 */
SHMSYNC_API int shmsync_once_wait(shmsync_once *once, int64_t timeout_ns);

/*
 * These end the handle's attempt, and fail with EPERM if it has none. A bound value is dropped when
 * the handle closes or its member dies. After a plain failure the next caller tries; after one for
 * good every caller gets EFAILED with `message`, until a reset.
 */
SHMSYNC_API int shmsync_once_publish(shmsync_once *once, const void *value, size_t size);
SHMSYNC_API int shmsync_once_publish_bound(shmsync_once *once, const void *value, size_t size);
SHMSYNC_API int shmsync_once_fail(shmsync_once *once);
SHMSYNC_API int shmsync_once_fail_for_good(shmsync_once *once, const char *message);

/*
 * Copies one whole generation of the value, without waiting. `size` and `generation` may be NULL.
 * Fails with EAGAIN if nothing is published, with EFAILED, or with ERANGE if the value exceeds
 * `capacity`, which still sets `*size`. A NULL `value` asks for the size and generation alone.
 */
SHMSYNC_API int shmsync_once_get(shmsync_once *once, void *value, size_t capacity, size_t *size,
                                 uint64_t *generation);

/* The number of the latest attempt, from 1. It becomes the generation of that attempt's value. */
SHMSYNC_API int shmsync_once_attempt(shmsync_once *once, uint64_t *attempt);

/*
 * Begins, and if chosen runs `init`, which publishes and returns 0. Any other result of `init` is
 * returned as it is. If it has not published, its attempt fails, and a result of 0 becomes EFAILED.
 * When `init` starts, shmsync_last_fault() is the death of the last owner, or NULL.
 */
SHMSYNC_API int shmsync_once_call(shmsync_once *once, int (*init)(shmsync_once *once, void *arg),
                                  void *arg, int64_t timeout_ns);

/*
 * Withdraws `generation`, be it a value or a failure for good. Exactly one caller gets
 * SHMSYNC_CHOSEN, and its `clean_up` (may be NULL) is handed the value while the next attempt
 * waits. Returns 0 if that generation is not the current one.
 */
SHMSYNC_API int shmsync_once_reset(shmsync_once *once, uint64_t generation,
                                   void (*clean_up)(const void *value, size_t size, void *arg),
                                   void *arg);

/*
 * Puts `value` in place of `generation`, as the next generation and in one step: no reader finds it
 * missing, and nobody is chosen to initialise. Returns SHMSYNC_CHOSEN, or 0 if that generation is
 * not the current one. This call needs the daemon; after ENODAEMON, call it again.
 */
SHMSYNC_API int shmsync_once_replace(shmsync_once *once, uint64_t generation, const void *value,
                                     size_t size);

/* Waits until `generation` is no longer published. SHMSYNC_OWNER_DIED says that a death did it. */
SHMSYNC_API int shmsync_once_wait_dropped(shmsync_once *once, uint64_t generation,
                                          int64_t timeout_ns);

/* ---- Buffers ------------------------------------------------------------------------------- */

/* A once whose value is host memory, which the daemon keeps alive. */
typedef struct shmsync_buffer shmsync_buffer;

/*
 * A published buffer is read-only, unless its publisher opened it with SHMSYNC_WRITABLE. Each
 * handle with that flag then maps it writable; on a read-only buffer its waits fail with EMISMATCH.
 * For SHMSYNC_EXISTING, a buffer exists from when somebody begins to fill it.
 */
SHMSYNC_API int shmsync_buffer_open(shmsync_space *space, const char *name, uint32_t flags,
                                    shmsync_buffer **out);

/* Unmaps the memory. A published buffer stays mapped until then, across a detach or a fork too. */
SHMSYNC_API void shmsync_buffer_close(shmsync_buffer *buffer);

/*
 * As the once calls of the same names. When begin or wait returns 0 the buffer is mapped. That
 * takes one answer from the daemon, for which even a timeout of 0 waits up to 250 ms, once.
 */
SHMSYNC_API int shmsync_buffer_begin(shmsync_buffer *buffer, int64_t timeout_ns);
SHMSYNC_API int shmsync_buffer_wait(shmsync_buffer *buffer, int64_t timeout_ns);
SHMSYNC_API int shmsync_buffer_fail(shmsync_buffer *buffer);
SHMSYNC_API int shmsync_buffer_fail_for_good(shmsync_buffer *buffer, const char *message);

/* For the chosen caller: reserves `size` zeroed bytes to fill. */
SHMSYNC_API int shmsync_buffer_allocate(shmsync_buffer *buffer, size_t size, void **data);

/*
 * Shares what was allocated, with up to SHMSYNC_VALUE_MAX bytes of metadata. The memory keeps its
 * address, and turns read-only unless the buffer is writable. This call needs the daemon; after
 * ENODAEMON the attempt is still the caller's, and it may call again.
 */
SHMSYNC_API int shmsync_buffer_publish(shmsync_buffer *buffer, const void *metadata, size_t size);

/* All of this belongs to the handle, and is valid until it is closed. */
typedef struct shmsync_view {
    void *data;
    size_t size;
    const void *metadata;
    size_t metadata_size;
    uint64_t generation;
    int fd;             /* a sealed memfd, an exported GPU allocation, or -1 */
    uint8_t device[16]; /* the UUID of the GPU that it is on, or zeros */
} shmsync_view;

/* The mapped buffer. Fails with EAGAIN before begin, wait or publish has returned 0. */
SHMSYNC_API int shmsync_buffer_view(shmsync_buffer *buffer, const shmsync_view **view);

/* ---- Locks --------------------------------------------------------------------------------- */

/* 1 to SHMSYNC_GROUP_MAX permits, numbered from 0. They belong to a handle, not to a thread. */
typedef struct shmsync_lock shmsync_lock;

SHMSYNC_API int shmsync_lock_open(shmsync_space *space, const char *name, uint32_t permits,
                                  uint32_t flags, shmsync_lock **out);

/* Closing releases the permits that the handle holds. */
SHMSYNC_API void shmsync_lock_close(shmsync_lock *lock);

/*
 * Takes a free permit and stores its number in `*permit` (may be NULL). SHMSYNC_OWNER_DIED means
 * that its last holder died with it, so what it guards may need repair.
 */
SHMSYNC_API int shmsync_lock_acquire(shmsync_lock *lock, int64_t timeout_ns, uint32_t *permit);

/* Fails with EPERM if this handle does not hold `permit`. */
SHMSYNC_API int shmsync_lock_release(shmsync_lock *lock, uint32_t permit);

/* ---- Barriers ------------------------------------------------------------------------------ */

/* A reusable meeting point for 1 to SHMSYNC_GROUP_MAX ranks, numbered from 0. */
typedef struct shmsync_barrier shmsync_barrier;

/* Fails with EBUSY if the rank is taken, and with the fault of a barrier that has broken or closed
 * unless SHMSYNC_RENEW is given. */
SHMSYNC_API int shmsync_barrier_open(shmsync_space *space, const char *name, uint32_t parties,
                                     uint32_t rank, uint32_t flags, shmsync_barrier **out);

/* As shmsync_sem_renew() and shmsync_sem_abort(). */
SHMSYNC_API int shmsync_barrier_renew(shmsync_barrier *barrier);
SHMSYNC_API int shmsync_barrier_abort(shmsync_barrier *barrier, const char *reason);

/* Closes the barrier for every rank. Completed rounds stay completed. */
SHMSYNC_API void shmsync_barrier_close(shmsync_barrier *barrier);

/*
 * Arrives, and waits for all ranks. A timeout's message names the missing ranks. A wait that gives
 * up stays arrived, and the next call resumes that round.
 */
SHMSYNC_API int shmsync_barrier_wait(shmsync_barrier *barrier, int64_t timeout_ns);

/* ---- Atomics ------------------------------------------------------------------------------- */

/* A sequentially consistent 64-bit word, at first 0. `previous` may be NULL. */
typedef struct shmsync_atomic shmsync_atomic;

SHMSYNC_API int shmsync_atomic_open(shmsync_space *space, const char *name, uint32_t flags,
                                    shmsync_atomic **out);
SHMSYNC_API void shmsync_atomic_close(shmsync_atomic *atomic);
SHMSYNC_API int shmsync_atomic_load(shmsync_atomic *atomic, uint64_t *value);
SHMSYNC_API int shmsync_atomic_store(shmsync_atomic *atomic, uint64_t value);
SHMSYNC_API int shmsync_atomic_add(shmsync_atomic *atomic, uint64_t n, uint64_t *previous);
SHMSYNC_API int shmsync_atomic_exchange(shmsync_atomic *atomic, uint64_t value, uint64_t *previous);

/* Returns 1 if it stored `desired`. Otherwise returns 0, with what it found in `*expected`. */
SHMSYNC_API int shmsync_atomic_compare_exchange(shmsync_atomic *atomic, uint64_t *expected,
                                                uint64_t desired);

/* ---- Events -------------------------------------------------------------------------------- */

/* A flag, at first clear, that any member can set or clear. Nobody is watched. */
typedef struct shmsync_event_handle shmsync_event_handle;

SHMSYNC_API int shmsync_event_open(shmsync_space *space, const char *name, uint32_t flags,
                                   shmsync_event_handle **out);
SHMSYNC_API void shmsync_event_close(shmsync_event_handle *event);

/* These three are async-signal-safe. The last returns 1 or 0. */
SHMSYNC_API int shmsync_event_set(shmsync_event_handle *event);
SHMSYNC_API int shmsync_event_clear(shmsync_event_handle *event);
SHMSYNC_API int shmsync_event_is_set(shmsync_event_handle *event);

/* Returns when it is set, or has been set since the wait began. */
SHMSYNC_API int shmsync_event_wait(shmsync_event_handle *event, int64_t timeout_ns);

/* ---- Event loops --------------------------------------------------------------------------- */

/*
 * A descriptor through which any number of waits complete. Start them with the *_async calls. When
 * the descriptor is readable, call shmsync_poller_next() until it returns 0.
 *
 * A wait takes its signal, permit or attempt inside shmsync_poller_next() and nowhere else, so one
 * that is cancelled has taken nothing. Timeouts are the event loop's business: cancel on a timer.
 */
typedef struct shmsync_poller shmsync_poller;

enum {
    SHMSYNC_MEMBER_JOINED = 1,
    SHMSYNC_MEMBER_LEFT = 2,
    SHMSYNC_MEMBER_DIED = 3, /* shmsync_last_fault() says how */
    SHMSYNC_MEMBER_GONE = 4, /* after a death: none of its threads can run any more */
};

typedef struct shmsync_event {
    uint64_t tag;          /* as given when the wait was started */
    int32_t result;        /* as from the blocking call, with shmsync_last_error() set likewise */
    uint32_t permit;       /* from a lock */
    uint32_t change;       /* from a member watch: SHMSYNC_MEMBER_* */
    shmsync_member member; /* from a member watch */
    uint64_t reserved[4];
} shmsync_event;

SHMSYNC_API int shmsync_poller_open(shmsync_space *space, shmsync_poller **out);

/* Cancels the waits that are left, and closes the descriptor. */
SHMSYNC_API void shmsync_poller_close(shmsync_poller *poller);

/* The descriptor, which stays the poller's. It may be readable with nothing to report. */
SHMSYNC_API int shmsync_poller_fd(shmsync_poller *poller);

/* Returns 1 with a completed wait in `*event`, or 0 if there is none. Never blocks. */
SHMSYNC_API int shmsync_poller_next(shmsync_poller *poller, shmsync_event *event);

/* Cancels every wait with this tag; they report nothing. Fails with ENOENT if there is none. */
SHMSYNC_API int shmsync_poller_cancel(shmsync_poller *poller, uint64_t tag);

/*
 * Each starts the wait of the same name, which reports exactly one event unless it is cancelled.
 * The handle and the poller must be the same member's. Closing or renewing the handle completes its
 * waits with ECLOSED.
 */
SHMSYNC_API int shmsync_sem_wait_async(shmsync_sem *sem, shmsync_poller *poller, uint64_t tag);
SHMSYNC_API int shmsync_sem_wait_value_async(shmsync_sem *sem, uint64_t value,
                                             shmsync_poller *poller, uint64_t tag);
SHMSYNC_API int shmsync_once_begin_async(shmsync_once *once, shmsync_poller *poller, uint64_t tag);
SHMSYNC_API int shmsync_once_wait_async(shmsync_once *once, shmsync_poller *poller, uint64_t tag);
SHMSYNC_API int shmsync_once_wait_dropped_async(shmsync_once *once, uint64_t generation,
                                                shmsync_poller *poller, uint64_t tag);
SHMSYNC_API int shmsync_buffer_begin_async(shmsync_buffer *buffer, shmsync_poller *poller,
                                           uint64_t tag);
SHMSYNC_API int shmsync_buffer_wait_async(shmsync_buffer *buffer, shmsync_poller *poller,
                                          uint64_t tag);
SHMSYNC_API int shmsync_lock_acquire_async(shmsync_lock *lock, shmsync_poller *poller,
                                           uint64_t tag);
SHMSYNC_API int shmsync_barrier_wait_async(shmsync_barrier *barrier, shmsync_poller *poller,
                                           uint64_t tag);
SHMSYNC_API int shmsync_event_wait_async(shmsync_event_handle *event, shmsync_poller *poller,
                                         uint64_t tag);

/*
 * Reports each change of membership from now on, in order, also after the space has ended. An event
 * with a negative result is the last. It is ERANGE if the reader fell too far behind: watch again,
 * then list the members.
 */
SHMSYNC_API int shmsync_poller_watch_members(shmsync_poller *poller, uint64_t tag);

/* The pollable form of shmsync_wait_ended(). */
SHMSYNC_API int shmsync_poller_watch_end(shmsync_poller *poller, uint64_t tag);

#ifdef __cplusplus
}
#endif

#include "shmsync_messages.h"

#endif
