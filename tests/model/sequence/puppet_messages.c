#include "tests/model/sequence/puppet_messages.h"

static uint8_t bytes[LIMIT + 1];

int puppet_open_channel(shmsync_space *space, const struct step *step, shmsync_channel **channel)
{
    shmsync_channel_options options = {.capacity = CAPACITY, .limit = LIMIT};
    const char *name = object_names[step->name];

    return step->size
               ? shmsync_channel_open_writer(space, name, step->size, &options, step->flags,
                                             channel)
               : shmsync_channel_open_reader(space, name, step->argument, step->flags, channel);
}

int puppet_open_queue(shmsync_space *space, const struct step *step, shmsync_queue **queue)
{
    shmsync_queue_options options = {.slots = step->size, .attempts = ATTEMPTS, .limit = LIMIT};
    const char *name = object_names[step->name];

    return step->argument ? shmsync_queue_open_worker(space, name, &options, step->flags, queue)
                          : shmsync_queue_open(space, name, &options, step->flags, queue);
}

static shmsync_piece piece_of(struct message message)
{
    memset(bytes, (int)message.fill, message.bytes);
    return (shmsync_piece){bytes, message.bytes};
}

static struct message message_of(shmsync_piece piece)
{
    const uint8_t *data = piece.data;

    for (size_t i = 1; i < piece.size; i++)
        CHECK_EQ(data[i], data[0]);
    return (struct message){(uint32_t)piece.size, piece.size ? data[0] : 0};
}

/* The daemon holds free chunks for a moment as it gives back their pages. */
static int64_t room_timeout(const struct step *step)
{
    return step->succeeds && step->message.bytes > CAPACITY ? 10 * SECOND : 0;
}

int puppet_use_channel(shmsync_channel *channel, const struct step *step, struct outcome *outcome)
{
    shmsync_piece piece = piece_of(step->message);

    if (step->verb == SEND)
        return shmsync_channel_send(channel, piece.data, piece.size, room_timeout(step));
    if (step->verb == RENEW)
        return shmsync_channel_renew(channel);
    if (step->verb == ABORT_OBJECT)
        return shmsync_channel_abort(channel, "why");
    if (step->verb == CONNECT)
        return shmsync_channel_wait_connected(channel, 0);

    int result = shmsync_channel_recv(channel, bytes, piece.size, &piece.size, 0);
    if (result == 0)
        outcome->message = message_of(piece);
    return result;
}

static int queue_receive(struct queue_user *user, const struct step *step, struct outcome *outcome)
{
    shmsync_piece piece = piece_of(step->message);
    shmsync_job *job = &user->jobs[step->argument];

    int result = step->verb == NEXT ? shmsync_call_next(&user->calls[step->argument], 0, &piece)
                 : step->verb == TAKE
                     ? shmsync_queue_take(user->handle, 0, job)
                     : shmsync_queue_get(user->handle, bytes, piece.size, &piece.size, 0);
    if (result >= 0)
        outcome->message = message_of(step->verb == TAKE ? job->message : piece);
    if (result >= 0 && step->verb == TAKE)
        outcome->value = job_value(job->id, job->attempt);
    return result;
}

int puppet_use_queue(struct queue_user *user, const struct step *step, struct outcome *outcome)
{
    shmsync_piece piece = piece_of(step->message);
    shmsync_call *call = &user->calls[step->argument];
    shmsync_job *job = &user->jobs[step->argument];
    int result;

    switch (step->verb) {
    case PUT:
        return shmsync_queue_put(user->handle, piece.data, piece.size, room_timeout(step));
    case START:
        result = shmsync_queue_start(user->handle, &piece, 1, room_timeout(step), call);
        outcome->value = result ? 0 : call->id;
        return result;
    case CLOSE_CALL:
        shmsync_call_close(call);
        return 0;
    case SEND_PART:
        return shmsync_job_send(job, piece.data, piece.size, room_timeout(step));
    case REPLY:
        return shmsync_job_reply(job, piece.data, piece.size, room_timeout(step));
    case FINISH:
        return shmsync_job_finish(job);
    case FAIL:
        return shmsync_job_fail(job, "why");
    case ASK:
        return shmsync_job_cancelled(job);
    default:
        return queue_receive(user, step, outcome);
    }
}
