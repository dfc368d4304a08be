#include "tests/model/sequence/puppet.h"

#include <sys/socket.h>

#include "tests/model/sequence/puppet_messages.h"

static struct puppet {
    pid_t pid;
    int socket;
} puppets[MEMBERS];

/* ---- In a member's process ---- */

static shmsync_space *space;
static struct slot {
    enum kind kind;
    union {
        shmsync_sem *sem;
        shmsync_barrier *barrier;
        shmsync_lock *lock;
        shmsync_once *once;
        shmsync_atomic *atomic;
        shmsync_buffer *buffer;
        shmsync_event_handle *event;
        shmsync_channel *channel;
        struct queue_user queue;
    };
} slots[SLOTS];

static int slot_open(struct slot *slot, const struct step *step)
{
    const char *name = object_names[step->name];

    slot->kind = step->kind;
    switch (step->kind) {
    case SEMAPHORE:
        return step->size
                   ? shmsync_sem_open_signaler(space, name, step->size, step->flags, &slot->sem)
                   : shmsync_sem_open(space, name, step->flags, &slot->sem);
    case BARRIER:
        return shmsync_barrier_open(space, name, step->size, step->argument, step->flags,
                                    &slot->barrier);
    case LOCK:
        return shmsync_lock_open(space, name, step->size, step->flags, &slot->lock);
    case ONCE:
        return shmsync_once_open(space, name, step->flags, &slot->once);
    case ATOMIC:
        return shmsync_atomic_open(space, name, step->flags, &slot->atomic);
    case EVENT:
        return shmsync_event_open(space, name, step->flags, &slot->event);
    case CHANNEL:
        return puppet_open_channel(space, step, &slot->channel);
    case QUEUE:
        return puppet_open_queue(space, step, &slot->queue.handle);
    default:
        return shmsync_buffer_open(space, name, step->flags, &slot->buffer);
    }
}

static void slot_close(struct slot *slot)
{
    shmsync_sem_close(slot->kind == SEMAPHORE ? slot->sem : NULL);
    shmsync_barrier_close(slot->kind == BARRIER ? slot->barrier : NULL);
    shmsync_lock_close(slot->kind == LOCK ? slot->lock : NULL);
    shmsync_once_close(slot->kind == ONCE ? slot->once : NULL);
    shmsync_atomic_close(slot->kind == ATOMIC ? slot->atomic : NULL);
    shmsync_buffer_close(slot->kind == BUFFER ? slot->buffer : NULL);
    shmsync_event_close(slot->kind == EVENT ? slot->event : NULL);
    shmsync_channel_close(slot->kind == CHANNEL ? slot->channel : NULL);
    shmsync_queue_close(slot->kind == QUEUE ? slot->queue.handle : NULL);
    *slot = (struct slot){0};
}

static int slot_use(struct slot *slot, const struct step *step, struct outcome *outcome)
{
    uint64_t *value = &outcome->value;
    uint64_t argument = step->argument;
    uint32_t permit = 0;
    int result;

    if (slot->kind == CHANNEL)
        return puppet_use_channel(slot->channel, step, outcome);
    if (slot->kind == QUEUE)
        return puppet_use_queue(&slot->queue, step, outcome);

    switch (step->verb) {
    case RENEW:
        return slot->kind == BARRIER ? shmsync_barrier_renew(slot->barrier)
                                     : shmsync_sem_renew(slot->sem);
    case ABORT_OBJECT:
        return slot->kind == BARRIER ? shmsync_barrier_abort(slot->barrier, "why")
                                     : shmsync_sem_abort(slot->sem, NULL);
    case SIGNAL:
        return shmsync_sem_signal(slot->sem);
    case WAIT:
        return slot->kind == EVENT ? shmsync_event_wait(slot->event, 0)
                                   : shmsync_sem_wait(slot->sem, 0);
    case SET:
        return shmsync_event_set(slot->event);
    case CLEAR:
        return shmsync_event_clear(slot->event);
    case ASK:
        return shmsync_event_is_set(slot->event);
    case ARRIVE:
        return shmsync_barrier_wait(slot->barrier, 0);
    case ACQUIRE:
        result = shmsync_lock_acquire(slot->lock, 0, &permit);
        *value = permit;
        return result;
    case RELEASE:
        return shmsync_lock_release(slot->lock, step->argument);
    case BEGIN:
        return shmsync_once_begin(slot->once, 0);
    case PUBLISH:
        return shmsync_once_publish(slot->once, &argument, sizeof(argument));
    case PUBLISH_BOUND:
        return shmsync_once_publish_bound(slot->once, &argument, sizeof(argument));
    case FAIL:
        return shmsync_once_fail(slot->once);
    case FAIL_FOR_GOOD:
        return shmsync_once_fail_for_good(slot->once, "why");
    case GET:
        return shmsync_once_get(slot->once, value, sizeof(*value), NULL, NULL);
    case RESET:
        return shmsync_once_reset(slot->once, argument, NULL, NULL);
    default:
        return shmsync_atomic_add(slot->atomic, argument, value);
    }
}

static int member_attach(const char *name, const struct step *step)
{
    char label[16];
    shmsync_options options = {
        .label = label, .flags = step->flags, .connect_timeout_ns = SHMSYNC_FOREVER};

    snprintf(label, sizeof(label), "%u", step->argument);
    return shmsync_attach(name, &options, &space);
}

static int member_act(const char *name, const struct step *step, struct outcome *outcome)
{
    switch (step->verb) {
    case ATTACH:
        return member_attach(name, step);
    case DETACH:
        shmsync_detach(space);
        return 0;
    case ABANDON:
        shmsync_abandon(space, "why");
        return 0;
    case ABORT_SPACE:
        return shmsync_abort(space, "why");
    case CHECK_SPACE:
        return shmsync_check(space);
    case UNLINK:
        return shmsync_unlink(space, object_names[step->name]);
    case OPEN:
        return slot_open(&slots[step->slot], step);
    case CLOSE_HANDLE:
        slot_close(&slots[step->slot]);
        return 0;
    default:
        return slot_use(&slots[step->slot], step, outcome);
    }
}

/* Some calls answer a question with a positive number. */
static bool has_fault(const struct step *step, int result)
{
    return (result == SHMSYNC_OWNER_DIED && step->verb != ASK) || result == SHMSYNC_EPEERDIED ||
           result == SHMSYNC_EABORTED || result == SHMSYNC_ECLOSED;
}

static void member_serve(const char *name, int socket)
{
    for (struct step step; recv(socket, &step, sizeof(step), 0) == sizeof(step);) {
        struct outcome outcome = {0};

        outcome.result = member_act(name, &step, &outcome);
        if (has_fault(&step, outcome.result) && shmsync_last_fault())
            outcome.culprit = (uint32_t)strtoul(shmsync_last_fault()->label, NULL, 10);
        CHECK_EQ(send(socket, &outcome, sizeof(outcome), MSG_NOSIGNAL), sizeof(outcome));
    }
}

/* ---- In the test's ---- */

static void puppet_start(struct puppet *puppet, const char *name)
{
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    CHILD(puppet->pid)
        member_serve(name, ends[1]);
    close(ends[1]);
    puppet->socket = ends[0];
}

struct outcome puppets_take(const char *name, const struct step *step)
{
    struct puppet *puppet = &puppets[step->member];
    struct outcome outcome = {0};

    if (step->verb == RESTART) {
        daemon_restart();
        return outcome;
    }
    if (step->verb == ATTACH)
        puppet_start(puppet, name);
    if (step->verb != DIE) {
        CHECK_EQ(send(puppet->socket, step, sizeof(*step), MSG_NOSIGNAL), sizeof(*step));
        CHECK_EQ(recv(puppet->socket, &outcome, sizeof(outcome), 0), sizeof(outcome));
    }

    /* A kill that follows a detach must count for nothing, although handles are still open. */
    if (step->verb == DETACH || step->verb == ABANDON || step->verb == DIE ||
        (step->verb == ATTACH && outcome.result < 0)) {
        child_kill(puppet->pid);
        fd_close(&puppet->socket);
    }
    return outcome;
}
