/* A queue in the model. */
#include "tests/model/sequence/model.h"

static uint32_t large_size(struct message message)
{
    return message.bytes > SHORT_MOST ? chunked_size(message.bytes) : 0;
}

static bool is_worker(const struct step *opening)
{
    return opening->kind == QUEUE && opening->argument;
}

/* ---- Ends of jobs ---- */

static void job_end(struct job *job, enum job_state state)
{
    job->state = state;
    job->worker = NULL;
    if (!job->caller)
        *job = (struct job){0};
}

static void job_cancel(struct job *job)
{
    job->caller = NULL;
    job->cancelled = true;
    if (!job->worker)
        *job = (struct job){0};
}

static void job_take_back(struct job *job, struct fault end)
{
    bool died = end.code == SHMSYNC_EPEERDIED;

    job->worker = NULL;
    if (job->cancelled || job->written || (died && job->attempt == ATTEMPTS)) {
        job->loss = end;
        job_end(job, LOST);
        return;
    }
    job->state = WAITING;
    job->attempt += died;
    job->died = died ? end.culprit : job->died;
}

void queue_enter(struct handle *handle)
{
    if (is_worker(&handle->opening))
        handle->object->queue.vacancy = (struct fault){0};
}

void queue_leave(struct object *object, const struct handle *handle, bool died)
{
    struct fault end = {died ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED, handle->member->label};
    bool last = is_worker(&handle->opening);

    EACH(job, object->queue.jobs) {
        if (job->worker == handle)
            job_take_back(job, end);
        if (job->caller == handle)
            job_cancel(job);
    }
    EACH(other, model.handles)
        last &= other->object != object || !is_worker(&other->opening);
    if (last)
        object->queue.vacancy = end;
}

/* ---- Callers ---- */

/* For a call that only a worker could let go on. */
static struct outcome blocked_on_workers(const struct handle *handle)
{
    struct fault vacancy = handle->object->queue.vacancy;
    return vacancy.code && !handle->member->end.code ? outcome_of_fault(vacancy) : blocked(handle);
}

static struct outcome job_send(struct handle *handle, const struct step *step)
{
    struct object *object = handle->object;
    uint32_t large = large_size(step->message);
    struct job *vacant = NULL;

    if (step->message.bytes > LIMIT)
        return outcome_of(SHMSYNC_ERANGE);
    for (struct job *job = object->queue.jobs; job < object->queue.jobs + object->size; job++) {
        large += large_size(job->request);
        vacant = job->state == VACANT ? job : vacant;
    }
    if (!vacant || large > LIMIT)
        return blocked_on_workers(handle);

    *vacant = (struct job){
        .state = WAITING, .id = ++object->value, .request = step->message, .attempt = 1};
    if (step->verb == PUT)
        return outcome_of(0);
    vacant->caller = handle;
    handle->calls[step->argument] = vacant;
    return (struct outcome){.value = vacant->id};
}

static struct outcome call_next(const struct handle *handle, struct job *job)
{
    job->returned = job->read;
    if (job->read < job->written) {
        struct message part = job->parts[job->read++];
        bool last = job->state == REPLIED && job->read == job->written;
        return (struct outcome){.result = last ? 0 : SHMSYNC_PART, .message = part};
    }
    switch (job->state) {
    case WAITING:
        return blocked_on_workers(handle);
    case TAKEN:
        return blocked(handle);
    case LOST:
        return outcome_of_fault(handle->member->end.code ? handle->member->end : job->loss);
    default:
        return outcome_of(job->state == REFUSED ? SHMSYNC_EFAILED : 0);
    }
}

/* ---- Workers ---- */

static struct outcome job_take(struct handle *handle, const struct step *step)
{
    struct job *oldest = NULL;

    if (!is_worker(&handle->opening))
        return outcome_of(SHMSYNC_EPERM);
    EACH(job, handle->object->queue.jobs) {
        if (job->state == WAITING && (!oldest || job->id < oldest->id))
            oldest = job;
    }
    if (!oldest)
        return blocked(handle);
    if (step->verb == RECEIVE && oldest->request.bytes > step->message.bytes)
        return outcome_of(SHMSYNC_ERANGE);

    struct outcome outcome = {.result = oldest->died ? SHMSYNC_OWNER_DIED : 0,
                              .culprit = oldest->died,
                              .message = oldest->request};
    if (step->verb == RECEIVE) {
        job_end(oldest, FINISHED);
        return outcome;
    }
    oldest->state = TAKEN;
    oldest->worker = handle;
    handle->jobs[step->argument] = oldest;
    outcome.value = job_value(oldest->id, oldest->attempt);
    return outcome;
}

/* A part takes up memory until its caller's next call, or until its job has no slot. */
static uint32_t large_replies(const struct object *object)
{
    uint32_t large = 0;

    EACH(job, object->queue.jobs) {
        for (uint32_t part = job->returned; part < job->written; part++)
            large += large_size(job->parts[part]);
    }
    return large;
}

static struct outcome job_answer(const struct handle *handle, struct job *job,
                                 const struct step *step)
{
    bool has_message = step->verb == SEND_PART || step->verb == REPLY;

    if (has_message && step->message.bytes > LIMIT)
        return outcome_of(SHMSYNC_ERANGE);
    if (has_message && job->caller) {
        if (large_replies(handle->object) + large_size(step->message) > LIMIT)
            return blocked(handle);
        job->parts[job->written++] = step->message;
    }
    if (step->verb != SEND_PART)
        job_end(job, step->verb == REPLY ? REPLIED : step->verb == FAIL ? REFUSED : FINISHED);
    return outcome_of(0);
}

struct outcome queue_use(struct handle *handle, const struct step *step)
{
    struct job **call = &handle->calls[step->argument];
    struct job **job = &handle->jobs[step->argument];

    switch (step->verb) {
    case PUT:
    case START:
        return job_send(handle, step);
    case NEXT:
        return call_next(handle, *call);
    case CLOSE_CALL:
        job_cancel(*call);
        *call = NULL;
        return outcome_of(0);
    case TAKE:
    case RECEIVE:
        return job_take(handle, step);
    case ASK:
        return outcome_of((*job)->cancelled);
    default: {
        struct outcome outcome = job_answer(handle, *job, step);
        *job = (*job)->worker ? *job : NULL;
        return outcome;
    }
    }
}
