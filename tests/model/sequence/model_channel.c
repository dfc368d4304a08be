/* A channel in the model. */
#include "tests/model/sequence/model.h"

#define WRITER LARGEST /* its place among the ends */

static struct end *end_of(struct object *object, const struct step *opening)
{
    return &object->channel.ends[opening->size ? WRITER : opening->argument];
}

struct outcome channel_admit(struct object *object, const struct step *opening)
{
    struct end *end = end_of(object, opening);

    if (!opening->size && object->size && opening->argument >= object->size)
        return outcome_of(SHMSYNC_EMISMATCH);
    if (end->state == OPENED)
        return outcome_of(SHMSYNC_EBUSY);
    if (end->state == LEFT)
        return object->fault.code ? outcome_of_fault(object->fault) : outcome_of(SHMSYNC_ECLOSED);
    return outcome_of(0);
}

static void close_if_deserted(struct object *object)
{
    for (uint32_t rank = 0; rank < object->size; rank++) {
        if (object->channel.ends[rank].state != LEFT)
            return;
    }
    if (object->size && !object->fault.code)
        object->fault = (struct fault){SHMSYNC_ECLOSED, object->channel.last_closer};
}

struct outcome channel_enter(struct handle *handle)
{
    struct end *end = end_of(handle->object, &handle->opening);

    if (handle->object->channel.lost) {
        handle_end(handle, false);
        end->state = UNOPENED;
        return outcome_of(SHMSYNC_EABORTED);
    }
    end->state = OPENED;
    close_if_deserted(handle->object);
    return outcome_of(0);
}

void channel_leave(struct object *object, const struct handle *handle, bool died)
{
    end_of(object, &handle->opening)->state = LEFT;
    if (died || handle->opening.size)
        object_break(object, died ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED, handle->member);
    object->channel.last_closer = handle->member->label;
    close_if_deserted(object);
}

static struct message *message_at(struct object *object, uint64_t number)
{
    return &object->channel.messages[number % COUNT_OF(object->channel.messages)];
}

/* Whether the slowest reader, which may have yet to open, leaves room for one more. */
static bool has_room(struct object *object, struct message message)
{
    uint64_t slowest = object->value;
    uint32_t ring = 0;
    uint32_t large = 0;

    for (uint32_t rank = 0; rank < object->size; rank++) {
        if (object->channel.ends[rank].state != LEFT)
            slowest = MIN(slowest, object->channel.ends[rank].read);
    }
    for (uint64_t number = slowest; number <= object->value; number++) {
        uint32_t bytes = number < object->value ? message_at(object, number)->bytes : message.bytes;
        ring += bytes > CAPACITY ? 64 : ROUND_UP(bytes + 16, 64U);
        large += bytes > CAPACITY ? chunked_size(bytes) : 0;
    }
    return ring <= CAPACITY && large <= LIMIT;
}

static struct outcome channel_send(struct handle *handle, struct message message)
{
    struct object *object = handle->object;

    if (!handle->opening.size)
        return outcome_of(SHMSYNC_EPERM);
    if (message.bytes > LIMIT)
        return outcome_of(SHMSYNC_ERANGE);
    if (object->fault.code || !has_room(object, message))
        return blocked(handle);
    *message_at(object, object->value++) = message;
    return outcome_of(0);
}

static struct outcome channel_receive(struct handle *handle, uint32_t room)
{
    struct object *object = handle->object;
    struct end *end = end_of(object, &handle->opening);

    if (handle->opening.size)
        return outcome_of(SHMSYNC_EPERM);
    if (object->size && handle->opening.argument >= object->size)
        return outcome_of(SHMSYNC_EMISMATCH);
    if (end->read == object->value)
        return blocked(handle);
    if (message_at(object, end->read)->bytes > room)
        return outcome_of(SHMSYNC_ERANGE);
    return (struct outcome){.message = *message_at(object, end->read++)};
}

/* An end that has come and closed has still opened. */
static struct outcome channel_connect(struct handle *handle)
{
    const struct object *object = handle->object;
    bool missing = object->channel.ends[WRITER].state == UNOPENED;

    for (uint32_t rank = 0; rank < object->size; rank++)
        missing |= object->channel.ends[rank].state == UNOPENED;
    return missing || (object->fault.code && object->fault.code != SHMSYNC_ECLOSED)
               ? blocked(handle)
               : outcome_of(0);
}

struct outcome channel_use(struct handle *handle, const struct step *step)
{
    return step->verb == SEND      ? channel_send(handle, step->message)
           : step->verb == RECEIVE ? channel_receive(handle, step->message.bytes)
                                   : channel_connect(handle);
}
