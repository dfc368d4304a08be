/* What the sweeps of a queue share: a small queue, and the survivor's workers that sleep at it. */
#pragma once

#include "tests/crash/letter.h"
#include "tests/crash/victim.h"

#define SMALL_SLOTS 3
#define SMALL_LIMIT ((size_t)3 * LETTER_HEAPED)
#define CREW_SIZE 2
#define QUEUE_VISITS 3 /* for a plot's `visits_most` */

/* Variants. */
enum {
    HEAPED = 1,  /* the messages are too long for a slot */
    CROWDED = 2, /* the crew are other members, and sleep in the line */
    FIRST_OWN_VARIANT = 4,
};

extern const shmsync_queue_options small_options;

/* Each process's own handle. The survivor's is a worker, so that there always is one. */
extern shmsync_queue *small_queue;

void small_open_worker(void);

/* The size of the scenario's messages. */
size_t small_size(void);

/* There is no job, and every slot and every chunk of both heaps can be used. */
void small_check_empty(void);

/* A worker that waits for one job, and keeps it. */
struct hand {
    struct sleeper sleeper;
    shmsync_queue *queue;
    shmsync_job job;
};

void crew_start(void);

/* How many of them have a job. */
size_t crew_busy(void);

/* Waits until one of them has that letter. */
struct hand *crew_await(uint32_t number);

/* Ends their waits. Exactly `jobs` of them must have taken one. */
void crew_dismiss(size_t jobs);
