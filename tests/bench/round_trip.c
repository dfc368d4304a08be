/* Two processes pass a token back and forth. */
#include <X11/xshmfence.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/sem.h>

#include "tests/bench/bench.h"

static struct {
    int peer_cpu;
    int batches;
    int each;
} game;

static void play_shmsync(void)
{
    pid_t peer;
    int side = game_start(&peer, game.peer_cpu);
    shmsync_space *space = member();
    shmsync_sem *out = open_signaler(space, side ? "pong" : "ping", 1, 0);
    shmsync_sem *in = open_waiter(space, side ? "ping" : "pong", 0);

    PLAY(side, game.batches, game.each, OK(shmsync_sem_signal(out)),
         OK(shmsync_sem_wait(in, FOREVER)))
    game_end(peer);
}

static ALWAYS_INLINE void play_counters(bool pause)
{
    struct {
        _Alignas(128) _Atomic uint64_t count;
    } *counters = shared_alloc(2 * sizeof(*counters));
    pid_t peer;
    int side = game_start(&peer, game.peer_cpu);
    uint64_t sent = 0;
    uint64_t seen = 0;

    PLAY(side, game.batches, game.each,
         atomic_store_explicit(&counters[side].count, ++sent, memory_order_release),
         for (seen++; atomic_load_explicit(&counters[!side].count, memory_order_acquire) < seen;)
                 pause
             ? cpu_relax()
             : (void)0)
    game_end(peer);
}

static void play_posix(void)
{
    struct {
        _Alignas(128) sem_t sem;
    } *sems = shared_alloc(2 * sizeof(*sems));
    pid_t peer;

    CHECK(sem_init(&sems[0].sem, true, 0) == 0 && sem_init(&sems[1].sem, true, 0) == 0);
    int side = game_start(&peer, game.peer_cpu);
    PLAY(side, game.batches, game.each, OK(sem_post(&sems[side].sem)),
         OK(sem_wait(&sems[!side].sem)))
    game_end(peer);
}

static void play_eventfd(void)
{
    int fds[] = {eventfd(0, 0), eventfd(0, 0)};
    eventfd_t count;
    pid_t peer;
    int side = game_start(&peer, game.peer_cpu);

    PLAY(side, game.batches, game.each, OK(eventfd_write(fds[side], 1)),
         OK(eventfd_read(fds[!side], &count)))
    game_end(peer);
}

static void play_system_v(void)
{
    int set = semget(IPC_PRIVATE, 2, 0600);
    pid_t peer;
    int side = game_start(&peer, game.peer_cpu);
    struct sembuf up = {.sem_num = (unsigned short)side, .sem_op = 1};
    struct sembuf down = {.sem_num = !side, .sem_op = -1};

    PLAY(side, game.batches, game.each, OK(semop(set, &up, 1)), OK(semop(set, &down, 1)))
    game_end(peer);
    OK(semctl(set, 0, IPC_RMID));
}

static void play_xshmfence(void)
{
    struct xshmfence *fences[] = {xshmfence_map_shm(xshmfence_alloc_shm()),
                                  xshmfence_map_shm(xshmfence_alloc_shm())};
    pid_t peer;
    int side = game_start(&peer, game.peer_cpu);

    PLAY(side, game.batches, game.each, OK(xshmfence_trigger(fences[side])),
         (OK(xshmfence_await(fences[!side])), xshmfence_reset(fences[!side])))
    game_end(peer);
}

/* A spinning round trip is too short to time alone. A sleeping one is timed in tens. */
#define SETTING(name, play, cpu, batch_count, trips) \
    static void name(void)                           \
    {                                                \
        game.peer_cpu = cpu;                         \
        game.batches = batch_count;                  \
        game.each = trips;                           \
        play;                                        \
    }

static void beside_a_busy_process(void (*play)(void))
{
    pid_t busy;
    CHILD(busy) {
        pin(0, 0);
        for (;;)
            cpu_relax();
    }
    play();
    child_kill(busy);
}

SETTING(shmsync_apart, play_shmsync(), 1, 1000, 100)
SETTING(counters_pausing, play_counters(true), 1, 1000, 100)
SETTING(counters_tight, play_counters(false), 1, 1000, 100)
SETTING(posix_two_cores, play_posix(), 1, 200, 10)
SETTING(eventfd_two_cores, play_eventfd(), 1, 200, 10)
SETTING(system_v_two_cores, play_system_v(), 1, 200, 10)
SETTING(xshmfence_two_cores, play_xshmfence(), 1, 200, 10)
SETTING(shmsync_one_core, play_shmsync(), 0, 1000, 10)
SETTING(posix_one_core, play_posix(), 0, 1000, 10)
/* These batches are long, so that each includes the busy process's turns. */
SETTING(shmsync_busy, beside_a_busy_process(play_shmsync), 0, 20, 2000)
SETTING(posix_busy, beside_a_busy_process(play_posix), 0, 20, 2000)

void shmsync_two_cores(void)
{
    shmsync_apart();
}

const struct row round_trip_rows[] = {
    {
        .name = "Round trip, two cores, against spinning",
        .rounds = 30,
        .subject = {"shmsync", shmsync_two_cores},
        .references = {{"bare counters", counters_tight},
                       {"bare counters, with pause", counters_pausing}},
        .at_most = 1.2,
    },
    {
        .name = "Round trip, two cores, against the kernel's primitives",
        .rounds = 5,
        .subject = {"shmsync", shmsync_two_cores},
        .references = {{"sem_t", posix_two_cores},
                       {"eventfd", eventfd_two_cores},
                       {"System V", system_v_two_cores},
                       {"libxshmfence", xshmfence_two_cores}},
        .faster_by = 20,
    },
    {
        .name = "Round trip, both on one core",
        .rounds = 15,
        .subject = {"shmsync", shmsync_one_core},
        .references = {{"sem_t", posix_one_core}},
        .at_most = 1.15,
    },
    {
        .name = "Round trip, both on one core beside a busy process",
        .rounds = 5,
        .subject = {"shmsync", shmsync_busy},
        .references = {{"sem_t", posix_busy}},
        .at_most = 1.5,
    },
    {0},
};
