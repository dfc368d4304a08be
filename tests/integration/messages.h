/* What the tests of channels, queues and events share. */
#pragma once

#include "tests/crash/sleeper.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define CHANNEL(...) (&(shmsync_channel_options){__VA_ARGS__})
#define QUEUE(...) (&(shmsync_queue_options){__VA_ARGS__})

/* Runs the block that follows in a child, which is then parked. The parent waits for that. */
#define PEER(pid)                   \
    if (((pid) = peer_fork()) == 0) \
        for (;; step_post(), child_park())

pid_t peer_fork(void);

/* The bytes of message number `n`, for any size up to PATTERN_SIZE. */
#define PATTERN_SIZE (8 * MIB)
const char *nth(size_t n);

#define IS_NTH(message, n, length) \
    (CHECK_EQ((message).size, length), CHECK(memcmp((message).data, nth(n), length) == 0))

/* None of these waits. */
void send_nth(shmsync_channel *writer, size_t n, size_t size);
void recv_nth(shmsync_channel *reader, size_t n, size_t size);
void put_nth(shmsync_queue *queue, size_t n, size_t size);
shmsync_call start_nth(shmsync_queue *queue, size_t n, size_t size);
shmsync_job take_nth(shmsync_queue *worker, size_t n, size_t size);
void finish_nth(shmsync_queue *worker, size_t n, size_t size);

/* The next part is this one, with SHMSYNC_PART or 0 as its `result`. */
void next_nth(shmsync_call *call, int result, size_t n, size_t size);

/* These discard what they get, and return the result. */
int recv_within(shmsync_channel *reader, int64_t timeout);
int next_within(shmsync_call *call, int64_t timeout);

/* Waits without a timeout, for sleeper_start(). */
int sleep_on_recv(void *reader);
int sleep_on_send(void *writer);
int sleep_on_put(void *queue);
int sleep_on_get(void *worker);
int sleep_on_next(void *call);

/* A member, "victim", takes the next job of queue "q", sends `parts` of a reply, and is parked. */
pid_t victim_take(size_t parts);

/* A number from the entry in `status` of the first space's object of this name. */
size_t object_number(const char *name, const char *field);

#define NO_EVENT(poller) OK(shmsync_poller_next(poller, &(shmsync_event){0}))

/* Waits for the poller's next event, which must have this tag, and returns its result. */
int await_result(shmsync_poller *poller, uint64_t tag);
