/*
 * Channels and queues. shmsync.h includes this, and its rules hold here too.
 *
 * A message is 0 or more bytes. One above the object's limit fails at once with ERANGE, and one for
 * which the machine has no memory with ENOMEM. A receiver never sees half a message.
 *
 * Sending copies one piece, gathers several (*v), or lends memory to fill (*_reserve). Lent memory
 * is aligned to 16 bytes.
 *
 * A *_poll call waits until the call that it names could go on, and takes nothing. It fails as that
 * call would. So does its *_async form, after whose event make the call with a timeout of 0. If
 * another came first and that times out, poll again.
 */
#ifndef SHMSYNC_MESSAGES_H
#define SHMSYNC_MESSAGES_H

#include "shmsync.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shmsync_piece {
    const void *data;
    size_t size;
} shmsync_piece;

/* ---- Channels ------------------------------------------------------------------------------ */

/* One writer, and 1 to SHMSYNC_GROUP_MAX readers that each get every message, in order. */
typedef struct shmsync_channel shmsync_channel;

/* Zero always means the default, and the reserved words must be zero. */
typedef struct shmsync_channel_options {
    size_t capacity; /* how far the writer may be ahead, in bytes: 4 MiB, and at most 1 GiB */
    /* The largest message, and the total of the unread ones that exceed the capacity: 2 GiB, and at
     * most 64 GiB. */
    size_t limit;
    uint64_t reserved[4];
} shmsync_channel_options;

/*
 * Either end may open first, and `options` may be NULL. Each end opens once: a second is EBUSY, or
 * the fault of one that has been and gone. With SHMSYNC_RENEW it replaces a broken or closed
 * channel.
 */
SHMSYNC_API int shmsync_channel_open_writer(shmsync_space *space, const char *name,
                                            uint32_t readers,
                                            const shmsync_channel_options *options, uint32_t flags,
                                            shmsync_channel **out);
SHMSYNC_API int shmsync_channel_open_reader(shmsync_space *space, const char *name, uint32_t rank,
                                            uint32_t flags, shmsync_channel **out);

/* The writer's close, or the last reader's, closes the channel. Lent memory goes too. */
SHMSYNC_API void shmsync_channel_close(shmsync_channel *channel);

/* As shmsync_sem_renew() and shmsync_sem_abort(). A reader that renews skips what is unread. */
SHMSYNC_API int shmsync_channel_renew(shmsync_channel *channel);
SHMSYNC_API int shmsync_channel_abort(shmsync_channel *channel, const char *reason);

/* As shmsync_cancel() and shmsync_cancel_clear(), for this handle alone. */
SHMSYNC_API int shmsync_channel_cancel(shmsync_channel *channel);
SHMSYNC_API int shmsync_channel_cancel_clear(shmsync_channel *channel);

/* Waits until the writer and every reader has opened. A timeout names those who have not. */
SHMSYNC_API int shmsync_channel_wait_connected(shmsync_channel *channel, int64_t timeout_ns);
SHMSYNC_API int shmsync_channel_wait_connected_async(shmsync_channel *channel,
                                                     shmsync_poller *poller, uint64_t tag);

/* These wait while the slowest reader is too far behind, and fail with the channel's fault. */
SHMSYNC_API int shmsync_channel_send(shmsync_channel *channel, const void *data, size_t size,
                                     int64_t timeout_ns);
SHMSYNC_API int shmsync_channel_sendv(shmsync_channel *channel, const shmsync_piece *pieces,
                                      size_t count, int64_t timeout_ns);

/*
 * Lends room for the next message, until a commit sends its first `size` bytes or a release sends
 * nothing. Meanwhile other threads' sends wait. One that would block this thread is EDEADLK.
 */
SHMSYNC_API int shmsync_channel_reserve(shmsync_channel *channel, size_t size, int64_t timeout_ns,
                                        void **data);
SHMSYNC_API int shmsync_channel_commit(shmsync_channel *channel, size_t size);

/*
 * Copies the next message. If it exceeds `capacity` this fails with ERANGE, sets `*size`, and
 * leaves it for the next call. All that was sent before a fault comes first.
 */
SHMSYNC_API int shmsync_channel_recv(shmsync_channel *channel, void *buffer, size_t capacity,
                                     size_t *size, int64_t timeout_ns);

/* Lends the next message, until a release moves past it. Other calls fare as for a reserve. */
SHMSYNC_API int shmsync_channel_borrow(shmsync_channel *channel, int64_t timeout_ns,
                                       shmsync_piece *message);
SHMSYNC_API int shmsync_channel_release(shmsync_channel *channel);

/* For a reader's next message, or for the writer's sending `size` bytes. */
SHMSYNC_API int shmsync_channel_poll(shmsync_channel *channel, size_t size, int64_t timeout_ns);
SHMSYNC_API int shmsync_channel_poll_async(shmsync_channel *channel, size_t size,
                                           shmsync_poller *poller, uint64_t tag);

/* ---- Queues -------------------------------------------------------------------------------- */

/*
 * Callers send jobs, and each goes to one worker at a time, oldest first. The job of a worker that
 * dies goes to another, so a job is done at least once, and may be done twice.
 */
typedef struct shmsync_queue shmsync_queue;

/* Zero means the creator's, or for the creator the default. The reserved words must be zero. */
typedef struct shmsync_queue_options {
    uint32_t slots;    /* the jobs that it holds, until each is over: 1,024, and at most 65,536 */
    uint32_t attempts; /* the workers that may die with one job: 3, and at most 255 */
    /* The largest message, and the total of the requests above 7 KiB, and again of such replies:
     * 2 GiB, and at most 64 GiB. */
    size_t limit;
    /* This handle's own: how long a wait goes on after the last worker has died or left. */
    int64_t grace_ns;
    uint64_t reserved[4];
} shmsync_queue_options;

/* `options` may be NULL. A worker's handle can send jobs too. */
SHMSYNC_API int shmsync_queue_open(shmsync_space *space, const char *name,
                                   const shmsync_queue_options *options, uint32_t flags,
                                   shmsync_queue **out);
SHMSYNC_API int shmsync_queue_open_worker(shmsync_space *space, const char *name,
                                          const shmsync_queue_options *options, uint32_t flags,
                                          shmsync_queue **out);

/*
 * Cancels the handle's calls, and gives its unfinished jobs to other workers. A detach does
 * neither, because the handle still lends their memory.
 */
SHMSYNC_API void shmsync_queue_close(shmsync_queue *queue);

/* As shmsync_cancel() and shmsync_cancel_clear(), for this handle alone. */
SHMSYNC_API int shmsync_queue_cancel(shmsync_queue *queue);
SHMSYNC_API int shmsync_queue_cancel_clear(shmsync_queue *queue);

/* ---- Calling ------------------------------------------------------------------------------- */

/* Sends a job that wants no reply. This waits only while the queue is full. */
SHMSYNC_API int shmsync_queue_put(shmsync_queue *queue, const void *data, size_t size,
                                  int64_t timeout_ns);
SHMSYNC_API int shmsync_queue_putv(shmsync_queue *queue, const shmsync_piece *pieces, size_t count,
                                   int64_t timeout_ns);

/*
 * Sends a job and copies its reply, with all the parts end to end. Any failure cancels the job. It
 * fails as shmsync_call_next() does, or with ERANGE if the reply exceeds `capacity`: for one whose
 * size is unknown, use shmsync_queue_start().
 */
SHMSYNC_API int shmsync_queue_call(shmsync_queue *queue, const void *data, size_t size, void *reply,
                                   size_t capacity, size_t *reply_size, int64_t timeout_ns);

/* A job, as its caller has it. One thread at a time may use it, and it must be closed. */
typedef struct shmsync_call {
    uint64_t id; /* the job's number, once it is sent */
    shmsync_queue *queue;
    uint64_t opaque[6];
} shmsync_call;

/* Sends a job, and does not wait for its reply. */
SHMSYNC_API int shmsync_queue_start(shmsync_queue *queue, const shmsync_piece *pieces, size_t count,
                                    int64_t timeout_ns, shmsync_call *call);

/* Lends room for a job. Either of the next two sends its first `size` bytes; put also closes. */
SHMSYNC_API int shmsync_queue_reserve(shmsync_queue *queue, size_t size, int64_t timeout_ns,
                                      shmsync_call *call, void **data);
SHMSYNC_API int shmsync_call_start(shmsync_call *call, size_t size);
SHMSYNC_API int shmsync_call_put(shmsync_call *call, size_t size);

/*
 * Lends the next part of the reply, until the next call or the close. It returns SHMSYNC_PART, and
 * in the end 0 with the reply itself, whose `data` is NULL if the worker gave none. A timeout does
 * not cancel the job.
 *
 * It fails with EFAILED and the worker's text. It fails with EPEERDIED or ECLOSED, naming the
 * worker, if the job cannot be tried again, or if the last worker has died or left and the grace is
 * over.
 */
SHMSYNC_API int shmsync_call_next(shmsync_call *call, int64_t timeout_ns, shmsync_piece *part);
SHMSYNC_API int shmsync_call_poll_async(shmsync_call *call, shmsync_poller *poller, uint64_t tag);

/* Cancels the job unless it is over. It accepts a call that is closed, or that failed to start. */
SHMSYNC_API void shmsync_call_close(shmsync_call *call);

/* For sending a job of `size` bytes. */
SHMSYNC_API int shmsync_queue_poll_room(shmsync_queue *queue, size_t size, int64_t timeout_ns);
SHMSYNC_API int shmsync_queue_poll_room_async(shmsync_queue *queue, size_t size,
                                              shmsync_poller *poller, uint64_t tag);

/* ---- Working ------------------------------------------------------------------------------- */

/* A job, as its worker has it. One thread at a time may use it. */
typedef struct shmsync_job {
    uint64_t id;
    shmsync_queue *queue;
    shmsync_piece message; /* lent until the job is over */
    uint32_t attempt;      /* from 1 */
    uint64_t opaque[6];
} shmsync_job;

/*
 * Takes the oldest job, which the worker must end with a reply, a finish or a failure.
 * SHMSYNC_OWNER_DIED means that another worker died with it.
 */
SHMSYNC_API int shmsync_queue_take(shmsync_queue *queue, int64_t timeout_ns, shmsync_job *job);

/* Waits for one job, and then up to `linger_ns` for more, until it has `most`. */
SHMSYNC_API int shmsync_queue_take_batch(shmsync_queue *queue, shmsync_job *jobs, size_t most,
                                         size_t *count, int64_t linger_ns, int64_t timeout_ns);

/* Takes a job, copies it and finishes it. ERANGE sets `*size`, and leaves the job at the front. */
SHMSYNC_API int shmsync_queue_get(shmsync_queue *queue, void *buffer, size_t capacity, size_t *size,
                                  int64_t timeout_ns);

/* For taking a job. */
SHMSYNC_API int shmsync_queue_poll_job(shmsync_queue *queue, int64_t timeout_ns);
SHMSYNC_API int shmsync_queue_poll_job_async(shmsync_queue *queue, shmsync_poller *poller,
                                             uint64_t tag);

/*
 * These send a part of the reply, or the reply itself, which ends the job; `last` says which. They
 * wait while the caller has 64 KiB of parts unread. After a failure the job is still the worker's.
 * What is sent for a cancelled job, or for one from a put, is discarded without an error.
 */
SHMSYNC_API int shmsync_job_send(shmsync_job *job, const void *data, size_t size,
                                 int64_t timeout_ns);
SHMSYNC_API int shmsync_job_reply(shmsync_job *job, const void *data, size_t size,
                                  int64_t timeout_ns);
SHMSYNC_API int shmsync_job_sendv(shmsync_job *job, const shmsync_piece *pieces, size_t count,
                                  int last, int64_t timeout_ns);

/* Lends room for the next part. This alone fails with ECANCELED if nobody wants the reply. */
SHMSYNC_API int shmsync_job_reserve(shmsync_job *job, size_t size, int64_t timeout_ns, void **data);
SHMSYNC_API int shmsync_job_commit(shmsync_job *job, size_t size, int last);

/* For sending a part of `size` bytes. */
SHMSYNC_API int shmsync_job_poll_async(shmsync_job *job, size_t size, shmsync_poller *poller,
                                       uint64_t tag);

/* These end the job without waiting: with no reply, or with EFAILED and up to 1 KiB of `text`. */
SHMSYNC_API int shmsync_job_finish(shmsync_job *job);
SHMSYNC_API int shmsync_job_fail(shmsync_job *job, const char *text);

/* Returns 1 if its caller has given up or is gone, and otherwise 0. */
SHMSYNC_API int shmsync_job_cancelled(const shmsync_job *job);

/* Returns what shmsync_queue_take() would have for this job of a batch: 0 or SHMSYNC_OWNER_DIED. */
SHMSYNC_API int shmsync_job_owner_died(const shmsync_job *job);

#ifdef __cplusplus
}
#endif

#endif
