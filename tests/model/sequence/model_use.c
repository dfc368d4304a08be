/* What each kind of object does in the model, but for those that carry messages. */
#include "tests/model/sequence/model.h"

struct outcome blocked(const struct handle *handle)
{
    if (handle->member->end.code)
        return outcome_of_fault(handle->member->end);
    if (handle->object->fault.code)
        return outcome_of_fault(handle->object->fault);
    return outcome_of(handle->object->expired ? SHMSYNC_ECLOSED : SHMSYNC_ETIMEDOUT);
}

static struct outcome possession_take(struct possession *possession, const struct handle *handle,
                                      int result)
{
    struct outcome outcome = {.result = possession->died ? SHMSYNC_OWNER_DIED : result,
                              .culprit = possession->died};
    *possession = (struct possession){.owner = handle};
    return outcome;
}

static struct outcome semaphore_signal(struct handle *handle)
{
    if (!is_signaler(&handle->opening))
        return outcome_of(SHMSYNC_EPERM);
    if (handle->object->fault.code)
        return blocked(handle);
    handle->object->value++;
    return outcome_of(0);
}

static struct outcome semaphore_wait(struct handle *handle)
{
    if (handle->cursor == handle->object->value)
        return blocked(handle);
    handle->cursor++;
    return outcome_of(0);
}

static struct outcome barrier_arrive(struct handle *handle)
{
    struct object *barrier = handle->object;

    barrier->value += !handle->arrived && !barrier->fault.code;
    handle->arrived = barrier->value / barrier->size == handle->cursor;
    if (handle->arrived)
        return blocked(handle);
    handle->cursor++;
    return outcome_of(0);
}

static struct outcome lock_acquire(struct handle *handle)
{
    struct object *lock = handle->object;

    for (uint32_t permit = 0; permit < lock->size; permit++) {
        if (lock->possessions[permit].owner)
            continue;
        struct outcome outcome = possession_take(&lock->possessions[permit], handle, 0);
        outcome.value = permit;
        return outcome;
    }
    return blocked(handle);
}

static struct outcome lock_release(struct handle *handle, uint32_t permit)
{
    struct object *lock = handle->object;

    if (permit >= lock->size)
        return outcome_of(SHMSYNC_EINVAL);
    if (lock->possessions[permit].owner != handle)
        return outcome_of(SHMSYNC_EPERM);
    lock->possessions[permit].owner = NULL;
    return outcome_of(0);
}

static struct outcome once_begin(struct handle *handle)
{
    struct object *once = handle->object;

    if (once->phase == READY || once->phase == FAILED)
        return outcome_of(once->phase == READY ? 0 : SHMSYNC_EFAILED);
    if (once->phase == RUNNING)
        return once->possessions->owner->member == handle->member ? outcome_of(SHMSYNC_EDEADLK)
                                                                  : blocked(handle);
    once->phase = RUNNING;
    once->attempt++;
    return possession_take(once->possessions, handle, SHMSYNC_CHOSEN);
}

static struct outcome once_finish(struct handle *handle, const struct step *step)
{
    struct object *once = handle->object;

    if (once->phase != RUNNING || once->possessions->owner != handle)
        return outcome_of(SHMSYNC_EPERM);
    once->phase = step->verb == FAIL ? EMPTY : step->verb == FAIL_FOR_GOOD ? FAILED : READY;
    once->value = step->argument;
    once->possessions->owner = step->verb == PUBLISH_BOUND ? handle : NULL;
    return outcome_of(0);
}

static struct outcome once_get(const struct object *once)
{
    if (once->phase == READY)
        return (struct outcome){.value = once->value};
    return outcome_of(once->phase == FAILED ? SHMSYNC_EFAILED : SHMSYNC_EAGAIN);
}

static struct outcome once_reset(struct object *once, uint64_t generation)
{
    if ((once->phase != READY && once->phase != FAILED) || generation != once->attempt)
        return outcome_of(0);
    once->phase = EMPTY;
    once->possessions->owner = NULL;
    return outcome_of(SHMSYNC_CHOSEN);
}

static struct outcome event_use(const struct handle *handle, enum verb verb)
{
    if (verb == WAIT)
        return handle->object->value ? outcome_of(0) : blocked(handle);
    if (verb == ASK)
        return outcome_of((int)handle->object->value);
    handle->object->value = verb == SET;
    return outcome_of(0);
}

struct outcome handle_use(struct handle *handle, const struct step *step)
{
    struct object *object = handle->object;

    if (object->kind == EVENT)
        return event_use(handle, step->verb);
    if (object->kind == CHANNEL)
        return channel_use(handle, step);
    if (object->kind == QUEUE)
        return queue_use(handle, step);

    switch (step->verb) {
    case SIGNAL:
        return semaphore_signal(handle);
    case WAIT:
        return semaphore_wait(handle);
    case ARRIVE:
        return barrier_arrive(handle);
    case ACQUIRE:
        return lock_acquire(handle);
    case RELEASE:
        return lock_release(handle, step->argument);
    case BEGIN:
        return once_begin(handle);
    case GET:
        return once_get(object);
    case RESET:
        return once_reset(object, step->argument);
    case ADD:
        object->value += step->argument;
        return (struct outcome){.value = object->value - step->argument};
    default:
        return once_finish(handle, step);
    }
}
