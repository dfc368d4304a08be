/*
 * A benchmark row compares shmsync with its references in one run. The contenders take turns over
 * several rounds, each in fresh processes, so that drift and the placement of memory hit all alike.
 */
#pragma once

#include <pthread.h>

#include "tests/support/rig.h"

#define FOREVER SHMSYNC_FOREVER
#define REFERENCES_MAX 5
#define ANY_CPU (-1)

struct contender {
    const char *name;
    void (*run)(void); /* in a child; it and its children call sample() */
};

struct row {
    const char *name;
    const char *unit; /* NULL for nanoseconds */
    int rounds;
    struct contender subject;
    struct contender references[REFERENCES_MAX];

    /* The target is on the medians, against the best reference. Unused parts are 0. */
    double at_most;    /* subject / reference */
    double faster_by;  /* reference / subject */
    double slower_by;  /* subject - reference */
    double limit;      /* on the subject itself */
    bool limit_on_max; /* and then on its worst sample */
    double limit_on_p99;
};

/* Each list ends with a row that has no name. */
extern const struct row round_trip_rows[];
extern const struct row fast_path_rows[];
extern const struct row sleeper_rows[];
extern const struct row daemon_rows[];
extern const struct row contention_rows[];
extern const struct row python_rows[];
extern const struct row scale_rows[];
extern const struct row crowd_rows[];
extern const struct row outage_rows[];
extern const struct row command_rows[];
extern const struct row message_rows[];
extern const struct row pool_rows[];

/* The C library's round trip, which is also a reference for Python's. */
void shmsync_two_cores(void);

/* The lists that a benchmark program runs, ending with NULL. */
extern const struct row *const row_lists[];

void sample(double value);

/* Samples the mean time of `body` in `batches` batches of `each`, after one that warms up. */
#define SAMPLE_BATCHES(batches, each, body)                 \
    for (int batch = 0; batch <= (batches); batch++) {      \
        int64_t began = clock_now();                        \
        for (int repeat = 0; repeat < (each); repeat++) {   \
            body;                                           \
        }                                                   \
        if (batch)                                          \
            sample((double)(clock_now() - began) / (each)); \
    }

/* Side 0 sends first, and takes the samples. */
#define PLAY(side, batches, each, send, receive)                      \
    if ((side) == 0) {                                                \
        SAMPLE_BATCHES(batches, each, send; receive)                  \
    } else {                                                          \
        for (int trip = 0; trip < ((batches) + 1) * (each); trip++) { \
            receive;                                                  \
            send;                                                     \
        }                                                             \
    }

/* Forks a peer onto `cpu`, keeps this process on the first, and returns each one's side. */
int game_start(pid_t *peer, int cpu);
void game_end(pid_t peer);

/* Pins a thread (0 for this one) to the first or second CPU allowed, or to both. */
void pin(pid_t thread, int cpu);

/* A member with default settings. */
shmsync_space *member(void);

/* Of all a process's threads. */
long process_sum(pid_t pid, const char *field);
int64_t process_cpu(pid_t pid);

/* Reads a whole `status`, and returns its size. */
size_t status_read_whole(void);

void sleep_for(int64_t duration);

/* Robust and process-shared, in shared memory. */
pthread_mutex_t *robust_mutex_new(void);
