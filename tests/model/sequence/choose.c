#include "tests/model/sequence/choose.h"

#include "tests/model/sequence/model.h"

#define VERBS_OF_KIND 10

#define DRAW_FROM(array) (array)[draw(COUNT_OF(array))]

static uint64_t dice;
static uint32_t last_label;

/* Most of a sequence's objects are of one kind, or their histories would all stay short. */
static enum kind favourite;

void choose_seed(uint64_t seed)
{
    static const enum kind kinds[] = {SEMAPHORE, BARRIER, SEMAPHORE, LOCK,  ONCE,
                                      CHANNEL,   QUEUE,   CHANNEL,   QUEUE, QUEUE};

    dice = seed;
    last_label = 0;
    favourite = kinds[seed % COUNT_OF(kinds)];
}

static uint32_t draw(size_t bound)
{
    return (uint32_t)(random_next(&dice) % bound);
}

static bool one_in(uint32_t odds)
{
    return draw(odds) == 0;
}

static uint32_t flag(uint32_t bit, uint32_t odds)
{
    return one_in(odds) ? bit : 0;
}

static void choose_attach(struct step *step)
{
    step->verb = ATTACH;
    step->argument = ++last_label;
    step->flags |= flag(SHMSYNC_VITAL, 16);
    step->flags |= flag(SHMSYNC_OBSERVER, 4);
    step->flags |= flag(SHMSYNC_JOIN, 3);
}

/* A flag that does not apply is tried too, but rarely. */
static void choose_open(struct step *step)
{
    const struct object *holder = object_named(step->name);

    step->verb = OPEN;
    step->kind = one_in(8) ? draw(KIND_COUNT) : holder ? holder->kind : favourite;
    bool has_sides = step->kind == SEMAPHORE || step->kind == CHANNEL;
    if (step->kind == LOCK || step->kind == BARRIER || (has_sides && one_in(2)))
        step->size = 1 + draw(LARGEST);
    if (step->kind == SEMAPHORE && one_in(10))
        step->size = SHMSYNC_ANYONE;
    if (step->kind == BARRIER)
        step->argument = draw(step->size);
    if (step->kind == CHANNEL && !step->size)
        step->argument = draw(LARGEST);
    if (step->kind == QUEUE) {
        step->size = QUEUE_SLOTS - one_in(20);
        step->argument = one_in(2);
    }

    step->flags |= flag(SHMSYNC_BOUND, step->kind == SEMAPHORE && !step->size ? 3 : 50);
    bool may_renew =
        step->kind == BARRIER || step->kind == CHANNEL || is_signaler(step) || step->flags;
    step->flags |= flag(SHMSYNC_RENEW, may_renew ? 2 : 50);
    step->flags |= flag(SHMSYNC_WRITABLE, step->kind == BUFFER ? 2 : 50);
    step->flags |= flag(SHMSYNC_PERSIST, 12);
    step->flags |= flag(SHMSYNC_TRANSIENT, 5);
    step->flags |= flag(SHMSYNC_IDLE, 8);
    step->flags |= flag(SHMSYNC_INTERRUPTIBLE, 8);
}

static struct message choose_message(void)
{
    static const uint32_t sizes[] = {
        0,         1,     48,       48, 49, 49, CAPACITY - 16, SHORT_MOST, SHORT_MOST + 1,
        LIMIT / 2, LIMIT, LIMIT + 1};
    uint32_t bytes = DRAW_FROM(sizes);
    return (struct message){bytes, bytes ? 1 + draw(255) : 0};
}

/* What a queue's handle can do depends on the calls and jobs that it has. */
static enum verb choose_queue_verb(const struct handle *handle, uint32_t which)
{
    static const enum verb for_call[] = {NEXT, NEXT, NEXT, NEXT, CLOSE_CALL};
    static const enum verb for_job[] = {SEND_PART, SEND_PART, REPLY, REPLY, FINISH, FAIL, ASK, ASK};
    const struct job *job = handle->jobs[which];

    if (one_in(30))
        return CLOSE_HANDLE;
    if (one_in(10) == (bool)handle->opening.argument)
        return handle->calls[which] ? DRAW_FROM(for_call) : one_in(4) ? PUT : START;
    if (!job)
        return one_in(6) ? RECEIVE : TAKE;
    return job->written == PARTS ? FINISH : DRAW_FROM(for_job);
}

/* The rest of each row is 0, which stands for a close. */
static void choose_use(struct step *step, const struct handle *handle)
{
    static const enum verb verbs[KIND_COUNT][VERBS_OF_KIND] = {
        [SEMAPHORE] = {SIGNAL, SIGNAL, WAIT, WAIT, WAIT, RENEW, RENEW, RENEW, ABORT_OBJECT},
        [BARRIER] = {ARRIVE, ARRIVE, ARRIVE, ARRIVE, ARRIVE, RENEW, RENEW, RENEW, ABORT_OBJECT},
        [LOCK] = {ACQUIRE, ACQUIRE, ACQUIRE, ACQUIRE, ACQUIRE, RELEASE, RELEASE, RELEASE, RELEASE},
        [ONCE] = {BEGIN, BEGIN, BEGIN, PUBLISH, PUBLISH_BOUND, FAIL, FAIL_FOR_GOOD, GET, RESET},
        [ATOMIC] = {ADD, ADD, ADD, ADD, ADD},
        [EVENT] = {SET, SET, CLEAR, CLEAR, WAIT, WAIT, WAIT, ASK, ASK},
        [CHANNEL] = {SEND, SEND, SEND, SEND, SEND, SEND, RECEIVE, CONNECT, RENEW},
    };
    const struct object *object = handle->object;
    enum verb verb = DRAW_FROM(verbs[object->kind]);

    step->verb = verb ? verb : CLOSE_HANDLE;
    step->kind = object->kind;
    if (verb == RESET)
        step->argument = (uint32_t)object->attempt + one_in(4);
    else
        step->argument = draw(verb == RELEASE ? LARGEST : 100);

    if (object->kind == QUEUE) {
        step->argument = draw(AT_ONCE);
        step->verb = choose_queue_verb(handle, step->argument);
    }
    if (verb == CONNECT && one_in(4))
        step->verb = ABORT_OBJECT;
    if ((verb == SEND || verb == RECEIVE) && !handle->opening.size)
        step->verb = verb == SEND ? RECEIVE : SEND;
    if (object->kind == CHANNEL || object->kind == QUEUE)
        step->message = choose_message();
    if (step->verb == RECEIVE && !one_in(4))
        step->message = (struct message){.bytes = LIMIT};
}

struct step choose_step(void)
{
    static const enum verb endings[] = {DETACH, DETACH, ABANDON, DIE, DIE};
    static const enum verb others[] = {UNLINK, UNLINK, CHECK_SPACE};
    struct step step = {0};

    /* Apart, because the order in which an initialiser is evaluated is the compiler's to choose. */
    step.member = draw(MEMBERS);
    step.slot = draw(SLOTS);
    /* A message needs two ends of one object, and a job several steps. */
    bool of_messages = favourite == CHANNEL || favourite == QUEUE;
    step.name = draw(of_messages && !one_in(4) ? 1 : NAMES);
    const struct member *member = &model.members[step.member];
    const struct handle *handle = handle_at(step.member, step.slot);

    if (one_in(60))
        step.verb = RESTART;
    else if (!member->label)
        choose_attach(&step);
    else if (one_in(member->end.code ? 5 : of_messages ? 30 : 14))
        step.verb = DRAW_FROM(endings);
    else if (one_in(200))
        step.verb = ABORT_SPACE;
    else if (one_in(of_messages ? 60 : 20))
        step.verb = DRAW_FROM(others);
    else if (handle->object)
        choose_use(&step, handle);
    else
        choose_open(&step);
    return step;
}
