#include "client/core/relay.h"

#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "client/base/thread.h"
#include "shm/wake.h"

static void *door_run(void *argument)
{
    struct relay *relay = argument;
    _Atomic uint32_t *door = &relay->space->cell->door;
    uint32_t knocks = atomic_load(door) / 2;

    prctl(PR_SET_NAME, "shmsync-poller");
    thread_report(&relay->door.started, true);
    while (!atomic_load(&relay->stopping)) {
        uint32_t word = atomic_load(door);
        int64_t alarm = atomic_load(&relay->alarm);

        if (word / 2 == knocks) {
            if (futex_wait(door, word, FUTEX_EVERYONE, alarm) != -ETIMEDOUT)
                continue;
            atomic_compare_exchange_strong(&relay->alarm, &alarm, NEVER);
            atomic_store(&relay->alarm_rang, true);
        }
        knocks = word / 2;
        eventfd_write(relay->fd, 1);
    }
    return NULL;
}

static void *bell_run(void *argument)
{
    struct relay *relay = argument;
    struct bell *bell = &relay->space->arena->bell;
    unsigned tone = relay->space->tone;
    uint32_t rings = bell_rings(bell, tone);

    prctl(PR_SET_NAME, "shmsync-bell");
    thread_report(&relay->bell.started, true);
    while (!atomic_load(&relay->stopping)) {
        bell_sleep(bell, tone, rings, false, NEVER);
        rings = bell_rings(bell, tone);
        eventfd_write(relay->fd, 1);
    }
    return NULL;
}

/* A knock that leaves the door armed, or not, as it is. */
static void door_nudge(struct relay *relay)
{
    futex_change_and_wake(&relay->space->cell->door, FUTEX_OP_ADD, 2);
}

int relay_open(struct relay *relay, shmsync_space *space)
{
    *relay = (struct relay){
        .space = space, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .alarm = NEVER};
    if (relay->fd < 0)
        return FAIL_ERRNO(errno, "cannot make a poller");

    int result = thread_start(&relay->door.thread, door_run, relay, &relay->door.started);
    if (result < 0)
        close(relay->fd);
    return result;
}

int relay_hear_bell(struct relay *relay)
{
    return atomic_load(&relay->bell.started)
               ? 0
               : thread_start(&relay->bell.thread, bell_run, relay, &relay->bell.started);
}

void relay_set_alarm(struct relay *relay, int64_t when)
{
    if (when < atomic_load(&relay->alarm)) {
        atomic_store(&relay->alarm, when);
        door_nudge(relay);
    }
}

void relay_close(struct relay *relay)
{
    if (!space_is_forked(relay->space)) {
        atomic_store(&relay->stopping, true);
        door_nudge(relay);
        pthread_join(relay->door.thread, NULL);
        if (atomic_load(&relay->bell.started)) {
            bell_ring(&relay->space->arena->bell, 1U << relay->space->tone);
            pthread_join(relay->bell.thread, NULL);
        }
    }
    close(relay->fd);
}
