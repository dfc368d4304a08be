/* A real daemon and real child processes, for the tests and the benchmarks. */
#pragma once

#include <sched.h>
#include <signal.h>
#include <string.h>

#include "shm/base.h"
#include "shmsync.h"

#ifndef TEMP_FAILURE_RETRY /* musl has none */
#define TEMP_FAILURE_RETRY(call)                         \
    ({                                                   \
        long retried;                                    \
        while ((retried = (call)) < 0 && errno == EINTR) \
            continue;                                    \
        retried;                                         \
    })
#endif

/* Each program that uses the rig defines this. It works on any thread and in any child. */
_Noreturn void rig_fail(const char *file, int line, const char *message);

_Noreturn void rig_failf(const char *file, int line, const char *format, ...) PRINTF(3, 4);

#define CHECK(condition) \
    ((condition) ? (void)0 : rig_failf(__FILE__, __LINE__, "not true: %s", #condition))

#define CHECK_EQ(actual, expected) \
    check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))

#define CHECK_TEXT(text, part) check_text(__FILE__, __LINE__, text, part)

#define OK(call) CHECK_EQ(call, 0)

/* The call returns `code`, and its message contains `part`. */
#define FAILS(call, code, part) (CHECK_EQ(call, code), CHECK_TEXT(shmsync_last_error(), part))

/* For a condition that has no event to wait on. The test's timeout bounds it. */
#define EVENTUALLY(condition) \
    while (!(condition))      \
    sched_yield()

static inline void check_equal(const char *file, int line, const char *call, int64_t actual,
                               int64_t expected)
{
    if (UNLIKELY(actual != expected))
        rig_failf(file, line, "%s is %ld, not %ld (last error: %s)", call, actual, expected,
                  shmsync_last_error());
}

void check_text(const char *file, int line, const char *text, const char *part);

/* ---- The directory and the daemon ---- */

/* The directory above this program's own, and the path of a file in it. */
const char *build_dir(void);
const char *program(const char *name);

extern char rig_dir[];
extern pid_t daemon_pid;
extern bool daemon_is_quiet;      /* set it to discard the log of later daemons */
extern const char *daemon_config; /* their configuration file, or NULL */

/* Makes a directory and points $SHMSYNC_DIR at it. */
void rig_create(void);

/* Removes it, with whatever its daemon left in /dev/shm. */
void rig_destroy(void);

/* The paths of the daemon's files in /dev/shm that end in `suffix`. Returns how many there are. */
size_t rig_regions(const char *suffix, void (*visit)(const char *path));
void remove_region(const char *path);

/* Returns when the daemon serves. */
void daemon_start(void);

/* Returns its wait status. */
int daemon_stop(int signal);

void daemon_restart(void);

/* ---- Children ---- */

/* Runs the block that follows in a child, which then closes what it opened and exits with 0. */
#define CHILD(pid)                   \
    if (((pid) = child_fork()) == 0) \
        for (;; child_exit())

pid_t child_fork(void);
_Noreturn void child_exit(void);

/* Waits to be killed. */
_Noreturn void child_park(void);

int child_reap(pid_t pid);
void child_join(pid_t pid);
void children_join(const pid_t *pids, size_t count);
void child_kill(pid_t pid);

/* Returns when it has stopped. */
void child_stop(pid_t pid);

/* Turns a child into the test's daemon. */
_Noreturn void daemon_exec(int its_lifeline);

/* Adds up the numbers that follow `field` in a file such as /proc/PID/status. */
long proc_sum(const char *path, const char *field);

/* The same, for the daemon's status. */
long daemon_proc_sum(const char *field);

/* The descriptors that a process has open whose targets contain `part`. */
int fd_count(pid_t pid, const char *part);

/* Zeroed memory that later children share. */
void *shared_alloc(size_t size);

/* A count of steps, shared by all processes and independent of shmsync. */
void steps_reset(void);
void step_post(void);
void step_await(uint32_t count);

/* ---- Handles that are closed at the end, unless CLOSE() has done it ---- */

shmsync_space *attach(const char *label, uint32_t flags);
shmsync_space *attach_with(const char *space, shmsync_options options);
shmsync_sem *open_waiter(shmsync_space *space, const char *name, uint32_t flags);
shmsync_sem *open_signaler(shmsync_space *space, const char *name, uint32_t count, uint32_t flags);
shmsync_once *open_once(shmsync_space *space, const char *name);
shmsync_atomic *open_atomic(shmsync_space *space, const char *name, uint32_t flags);
shmsync_lock *open_lock(shmsync_space *space, const char *name, uint32_t permits);
shmsync_barrier *open_barrier(shmsync_space *space, const char *name, uint32_t parties,
                              uint32_t rank, uint32_t flags);
shmsync_buffer *open_buffer(shmsync_space *space, const char *name, uint32_t flags);
shmsync_buffer *open_gpu_buffer(shmsync_space *space, const char *name, uint32_t flags);
shmsync_event_handle *open_event(shmsync_space *space, const char *name, uint32_t flags);
shmsync_channel *open_writer(shmsync_space *space, const char *name, uint32_t readers,
                             const shmsync_channel_options *options, uint32_t flags);
shmsync_channel *open_reader(shmsync_space *space, const char *name, uint32_t rank, uint32_t flags);
shmsync_queue *open_caller(shmsync_space *space, const char *name,
                           const shmsync_queue_options *options);
shmsync_queue *open_worker(shmsync_space *space, const char *name,
                           const shmsync_queue_options *options);
shmsync_poller *open_poller(shmsync_space *space);
void *rig_track(void *handle, void (*close)(void *handle));

#define CLOSE(handle) rig_close(handle)
void rig_close(void *handle);
void rig_close_all(void);

/* A child inherits its parent's list, and leaves those handles alone unless it names them. */
void rig_disown_all(void);

uint64_t value_of(shmsync_sem *sem);
uint64_t load(shmsync_atomic *atomic);

/* The next of a seeded sequence. */
static inline uint32_t random_next(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 33);
}
