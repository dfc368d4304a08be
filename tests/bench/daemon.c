/* What involves the daemon: opening, hearing of a death, large buffers, and idling. */
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/bench/bench.h"

#define OPENS 1000
#define MESSAGE_SIZE 64
#define VICTIM_SIZE ((size_t)4 << 30)
#define BUFFER_SIZE ((size_t)8 << 30)

/* ---- Opening. The server, be it the daemon or an echo, is on `server_cpu`. ---- */

static void open_objects(int server_cpu)
{
    shmsync_space *space = member();

    pin(daemon_pid, server_cpu);
    pin(0, 0);
    for (int i = 0; i < OPENS; i++) {
        char name[32];
        snprintf(name, sizeof(name), "object-%d", i);
        int64_t start = clock_now();
        open_waiter(space, name, 0);
        sample((double)(clock_now() - start));
    }
    pin(daemon_pid, ANY_CPU);
}

static void echo_messages(int server_cpu)
{
    char message[MESSAGE_SIZE] = "";
    int ends[2];
    pid_t server;

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    CHILD(server) {
        pin(0, server_cpu);
        for (int i = 0; i <= OPENS; i++)
            CHECK(read(ends[1], message, MESSAGE_SIZE) > 0 &&
                  write(ends[1], message, MESSAGE_SIZE));
    }
    pin(0, 0);
    SAMPLE_BATCHES(
        OPENS, 1,
        CHECK(write(ends[0], message, MESSAGE_SIZE) && read(ends[0], message, MESSAGE_SIZE)))
    child_join(server);
}

static void open_across(void)
{
    open_objects(1);
}

static void echo_across(void)
{
    echo_messages(1);
}

static void open_beside(void)
{
    open_objects(0);
}

static void echo_beside(void)
{
    echo_messages(0);
}

/* ---- A death. The reference hears of the same kill, and hands its time over. ---- */

static double *pidfd_time;

static void hear_of_death(void)
{
    _Atomic int64_t *killed_at = shared_alloc(sizeof(*killed_at));
    pid_t victim;
    pid_t waiter;

    CHILD(victim) {
        void *memory = mmap(NULL, VICTIM_SIZE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        CHECK(memory != MAP_FAILED);
        open_signaler(member(), "s", 1, 0);
        step_post();
        child_park();
    }
    CHILD(waiter) {
        shmsync_sem *sem = open_waiter(member(), "s", 0);
        step_post();
        CHECK_EQ(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED);
        sample((double)(clock_now() - *killed_at));
    }
    struct pollfd ended = {.fd = (int)syscall(SYS_pidfd_open, victim, 0), .events = POLLIN};
    step_await(2);
    sleep_for(20 * MILLISECOND);

    *killed_at = clock_now();
    OK(kill(victim, SIGKILL));
    CHECK_EQ(poll(&ended, 1, -1), 1);
    *pidfd_time = (double)(clock_now() - *killed_at);
    child_reap(victim);
    child_join(waiter);
}

static void pidfd_on_that_death(void)
{
    sample(*pidfd_time);
}

__attribute__((constructor)) static void pidfd_time_create(void)
{
    pidfd_time = shared_alloc(sizeof(*pidfd_time));
}

/* ---- Another client's requests, while a large buffer is created and then freed ---- */

static long shared_memory_kib(void)
{
    char line[128];
    long kib = 0;
    FILE *file = fopen("/proc/meminfo", "re");

    CHECK(file);
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, "Shmem:", strlen("Shmem:")) == 0)
            kib = strtol(line + strlen("Shmem:"), NULL, 10);
    }
    fclose(file);
    return kib;
}

static void requests_beside_a_buffer(void)
{
    _Atomic bool *freed = shared_alloc(sizeof(*freed));
    shmsync_space *space = member();
    pid_t creator;

    CHILD(creator) {
        shmsync_space *own = member();
        shmsync_buffer *buffer = open_buffer(own, "large", 0);
        long before = shared_memory_kib();
        void *data;

        CHECK_EQ(shmsync_buffer_begin(buffer, 0), SHMSYNC_CHOSEN);
        OK(shmsync_buffer_allocate(buffer, BUFFER_SIZE, &data));
        OK(shmsync_buffer_publish(buffer, NULL, 0));
        CLOSE(buffer);
        OK(shmsync_unlink(own, "large")); /* which leaves the freeing to the daemon */
        while (shared_memory_kib() > before + (long)(BUFFER_SIZE / 1024 / 100))
            sleep_for(10 * MILLISECOND);
        *freed = true;
    }
    while (!*freed) {
        shmsync_atomic *atomic;
        int64_t start = clock_now();
        OK(shmsync_atomic_open(space, "n", 0, &atomic));
        sample((double)(clock_now() - start));
        shmsync_atomic_close(atomic);
        sleep_for(MILLISECOND);
    }
    child_join(creator);
}

/* ---- Idling ---- */

/* One member only holds a handle, one sleeps in a wait, and one has a wait in a poller. */
static void idle(void)
{
    pid_t pids[4] = {daemon_pid};

    for (size_t i = 1; i < COUNT_OF(pids); i++) {
        CHILD(pids[i]) {
            shmsync_space *space = member();
            shmsync_sem *sem = open_waiter(space, "s", 0);
            shmsync_poller *poller = i == 3 ? open_poller(space) : NULL;
            if (poller)
                CHECK(!shmsync_sem_wait_async(sem, poller, 0) &&
                      !shmsync_poller_next(poller, &(shmsync_event){0}));
            step_post();
            if (i == 2)
                shmsync_sem_wait(sem, FOREVER);
            child_park();
        }
    }
    step_await(COUNT_OF(pids) - 1);
    sleep_for(200 * MILLISECOND);

    long switches = 0;
    for (size_t i = 0; i < COUNT_OF(pids); i++)
        switches -= process_sum(pids[i], "ctxt_switches:");
    sleep_for(10 * SECOND);
    for (size_t i = 0; i < COUNT_OF(pids); i++)
        switches += process_sum(pids[i], "ctxt_switches:");
    sample((double)switches);

    for (size_t i = 1; i < COUNT_OF(pids); i++)
        child_kill(pids[i]);
}

const struct row daemon_rows[] = {
    {
        .name = "Opening an object, with the daemon on the other core",
        .rounds = 10,
        .subject = {"shmsync", open_across},
        .references = {{"Unix socket round trip", echo_across}},
        .at_most = 2,
    },
    {
        .name = "Opening an object, with the daemon on the same core",
        .rounds = 10,
        .subject = {"shmsync", open_beside},
        .references = {{"Unix socket round trip", echo_beside}},
        .at_most = 2,
    },
    {
        .name = "SIGKILL of a 4 GiB signaler until its waiter returns",
        .rounds = 200,
        .subject = {"shmsync", hear_of_death},
        .references = {{"pidfd, on the same kill", pidfd_on_that_death}},
        .faster_by = 100,
        .limit = 300 * MICROSECOND,
        .limit_on_p99 = 1500 * MICROSECOND,
    },
    {
        .name = "A request while another client creates and frees 8 GiB",
        .rounds = 2,
        .subject = {"shmsync", requests_beside_a_buffer},
        .limit = 50 * MILLISECOND,
        .limit_on_max = true,
    },
    {
        .name = "Idle daemon and three idle members, over 10 s",
        .unit = "wake-ups",
        .rounds = 1,
        .subject = {"shmsync", idle},
        .limit_on_max = true,
    },
    {0},
};
