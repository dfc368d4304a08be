/* The model's opening, renewing and closing. */
#include "tests/model/sequence/model.h"

struct object *object_named(uint32_t name)
{
    EACH(object, model.objects) {
        if (object->named && object->name == name)
            return object;
    }
    return NULL;
}

/* Counts the object's handles that pass `test`, or all if that is NULL. */
static size_t handles_count(const struct object *object, bool (*test)(const struct handle *handle))
{
    size_t count = 0;
    EACH(handle, model.handles)
        count += handle->object == object && (!test || test(handle));
    return count;
}

size_t object_handle_count(const struct object *object)
{
    return handles_count(object, NULL);
}

static bool keeps_alive(const struct handle *handle)
{
    return is_keeper(handle->member);
}

static bool signals(const struct handle *handle)
{
    return is_signaler(&handle->opening);
}

static bool is_counted(const struct step *opening)
{
    return is_signaler(opening) && opening->size != SHMSYNC_ANYONE;
}

static bool is_participant(const struct step *opening)
{
    return opening->kind == BARRIER || opening->kind == CHANNEL || is_signaler(opening) ||
           (opening->flags & SHMSYNC_BOUND);
}

static bool may_own(const struct handle *handle)
{
    const struct object *object = handle->object;
    return object->kind == LOCK ||
           (object->phase == RUNNING && object->possessions->owner == handle);
}

void object_outlive(struct object *object, enum overdue overdue)
{
    object->overdue = object->named && handles_count(object, may_own) ? overdue : NOT_OVERDUE;
    object->named &= !overdue || object->overdue;
    object->expired |= overdue == EXPIRING && !object->named;
}

/* ---- Opening ---- */

static bool flags_are_valid(const struct step *opening)
{
    uint32_t flags = opening->flags;

    return (flags & LIFETIMES) != LIFETIMES &&
           (!(flags & SHMSYNC_BOUND) || (opening->kind == SEMAPHORE && !is_signaler(opening))) &&
           (!(flags & SHMSYNC_RENEW) || is_participant(opening)) &&
           (!(flags & SHMSYNC_WRITABLE) || opening->kind == BUFFER);
}

/* `predecessor` may be NULL. */
static struct object *object_create(const struct step *opening, struct object *predecessor)
{
    struct object *object = model.objects;
    while (object->named || object_handle_count(object))
        object++;

    *object = (struct object){.kind = opening->kind, .name = opening->name, .named = true};
    if (predecessor && !(opening->flags & LIFETIMES))
        object->lifetime = predecessor->lifetime;
    if (predecessor)
        predecessor->named = false;
    return object;
}

static struct outcome object_admit(struct object *object, const struct step *opening)
{
    bool is_writer = opening->kind == CHANNEL && opening->size;

    if (object->fault.code && (opening->kind == BARRIER || is_signaler(opening) || is_writer))
        return outcome_of_fault(object->fault);
    if (((object->lifetime | opening->flags) & LIFETIMES) == LIFETIMES ||
        (object->size && opening->size && object->size != opening->size))
        return outcome_of(SHMSYNC_EMISMATCH);
    if (is_counted(opening) && object->come == opening->size)
        return outcome_of(SHMSYNC_EBUSY);

    EACH(other, model.handles) {
        if (object->kind == BARRIER && other->object == object &&
            other->opening.argument == opening->argument)
            return outcome_of(SHMSYNC_EBUSY);
    }
    return object->kind == CHANNEL ? channel_admit(object, opening) : outcome_of(0);
}

/* Leaves `handle` alone if it fails. With `renew`, a broken holder of the name is replaced. */
static struct outcome handle_bind(struct handle *handle, struct step opening, bool renew)
{
    struct object *object = object_named(opening.name);
    if (object)
        object_outlive(object, object->overdue);
    object = object_named(opening.name);

    if (object && object->kind != opening.kind)
        return outcome_of(SHMSYNC_EMISMATCH);
    if (!object || (renew && object->fault.code))
        object = object_create(&opening, object);
    struct outcome outcome = object_admit(object, &opening);
    if (outcome.result)
        return outcome;

    object->overdue = NOT_OVERDUE;
    object->lifetime |= opening.flags & LIFETIMES;
    object->size = MAX(object->size, opening.size);
    object->come += is_counted(&opening);
    *handle = (struct handle){
        .object = object, .member = &model.members[opening.member], .opening = opening};
    if (object->kind == QUEUE)
        queue_enter(handle);
    return object->kind == CHANNEL ? channel_enter(handle) : outcome;
}

struct outcome handle_open(struct handle *handle, const struct step *step)
{
    if (!flags_are_valid(step))
        return outcome_of(SHMSYNC_EINVAL);
    return handle_bind(handle, *step, step->flags & SHMSYNC_RENEW);
}

struct outcome handle_renew(struct handle *handle)
{
    if (handle->member->end.code || !handle->object->fault.code)
        return outcome_of_fault(handle->member->end);

    /* A plain waiter moves past no semaphore but its own, or it would skip signals. */
    return handle_bind(handle, handle->opening,
                       is_participant(&handle->opening) || handle->object->named);
}

/* ---- Ending ---- */

void object_break(struct object *object, int code, const struct member *culprit)
{
    if (!object->fault.code)
        object->fault = (struct fault){code, culprit->label};
}

struct outcome handle_abort(struct handle *handle)
{
    if (!is_participant(&handle->opening))
        return outcome_of(SHMSYNC_EPERM);
    object_break(handle->object, SHMSYNC_EABORTED, handle->member);
    return outcome_of(0);
}

void handle_end(struct handle *handle, bool died)
{
    struct object *object = handle->object;
    const struct step *opening = &handle->opening;

    handle->object = NULL;
    bool last_signaler =
        is_counted(opening) && object->come == object->size && !handles_count(object, signals);
    if (object->kind == CHANNEL)
        channel_leave(object, handle, died);
    else if (object->kind == QUEUE)
        queue_leave(object, handle, died);
    else if (died && is_participant(opening) && opening->size != SHMSYNC_ANYONE)
        object_break(object, SHMSYNC_EPEERDIED, handle->member);
    else if (last_signaler || object->kind == BARRIER)
        object_break(object, SHMSYNC_ECLOSED, handle->member);

    EACH(possession, object->possessions) {
        if (possession->owner != handle)
            continue;
        *possession = (struct possession){.died = died ? handle->member->label : 0};
        object->phase = EMPTY;
    }

    bool last = object->lifetime == SHMSYNC_TRANSIENT &&
                !handles_count(object, keeps_alive(handle) ? keeps_alive : NULL);
    object_outlive(object, last ? UNLINKING : object->overdue);
}
