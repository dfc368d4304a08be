#include "tests/crash/letter.h"

#define NUMBERS 4096

/* Each starts at another place in the same noise. */
const char *letter(uint32_t number)
{
    static uint32_t *noise;

    if (!noise) {
        uint64_t seed = 1;
        noise = shared_alloc(LETTER_MOST + NUMBERS); /* which a fork need not copy */
        for (size_t i = 0; i < (LETTER_MOST + NUMBERS) / sizeof(*noise); i++)
            noise[i] = random_next(&seed);
    }
    return (const char *)noise + number % NUMBERS;
}

void check_letter(const char *file, int line, shmsync_piece message, uint32_t number, size_t size)
{
    if (message.size != size || memcmp(message.data, letter(number), size) != 0)
        rig_failf(file, line, "these %zu bytes are not the %zu of letter %u", message.size, size,
                  number);
}

/* ---- Opening ---- */

static void close_channel(void *channel)
{
    shmsync_channel_close(channel);
}

static void close_queue(void *queue)
{
    shmsync_queue_close(queue);
}

static void close_event(void *event)
{
    shmsync_event_close(event);
}

shmsync_channel *track_writer(shmsync_space *space, uint32_t readers,
                              const shmsync_channel_options *options)
{
    shmsync_channel *channel;
    OK(shmsync_channel_open_writer(space, "c", readers, options, 0, &channel));
    return rig_track(channel, close_channel);
}

shmsync_channel *track_reader(shmsync_space *space, uint32_t rank)
{
    shmsync_channel *channel;
    OK(shmsync_channel_open_reader(space, "c", rank, 0, &channel));
    return rig_track(channel, close_channel);
}

shmsync_queue *track_caller(shmsync_space *space, const shmsync_queue_options *options)
{
    shmsync_queue *queue;
    OK(shmsync_queue_open(space, "q", options, 0, &queue));
    return rig_track(queue, close_queue);
}

shmsync_queue *track_worker(shmsync_space *space, const shmsync_queue_options *options)
{
    shmsync_queue *queue;
    OK(shmsync_queue_open_worker(space, "q", options, 0, &queue));
    return rig_track(queue, close_queue);
}

shmsync_event_handle *track_event(shmsync_space *space)
{
    shmsync_event_handle *event;
    OK(shmsync_event_open(space, "e", 0, &event));
    return rig_track(event, close_event);
}

/* ---- Carrying ---- */

int letter_recv(shmsync_channel *reader, uint32_t number, size_t size, int64_t timeout)
{
    shmsync_piece message;

    int result = shmsync_channel_borrow(reader, timeout, &message);
    if (result < 0)
        return result;
    CHECK_LETTER(message, number, size);
    return shmsync_channel_release(reader);
}

void letter_start(shmsync_queue *caller, uint32_t number, size_t size, shmsync_call *call)
{
    OK(shmsync_queue_start(caller, &(shmsync_piece){letter(number), size}, 1, PATIENCE, call));
}

void letter_echo(shmsync_job *job)
{
    OK(shmsync_job_reply(job, job->message.data, job->message.size, PATIENCE));
}

void letter_collect(shmsync_call *call, uint32_t number, size_t size)
{
    shmsync_piece reply;

    OK(shmsync_call_next(call, PATIENCE, &reply));
    CHECK_LETTER(reply, number, size);
    shmsync_call_close(call);
}

void letter_exchange(shmsync_queue *caller, shmsync_queue *worker, uint32_t number, size_t size)
{
    shmsync_call call;
    shmsync_job job;

    letter_start(caller, number, size, &call);
    OK(shmsync_queue_take(worker, 0, &job));
    letter_echo(&job);
    letter_collect(&call, number, size);
}
