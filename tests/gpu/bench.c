/* The latency table of `./dev gpu`. A hand-off is half a round trip. */
#include <semaphore.h>

#include "tests/bench/bench.h"
#include "tests/gpu/gpu.h"

#define BATCHES 50
#define TRIPS 50

static struct {
    CUipcEventHandle events[2];
    _Atomic uint64_t recorded[2];
    _Atomic int finished;
    sem_t sems[2];
} * shared;

static shmsync_sem *out;
static shmsync_sem *in;
static CUevent own_event;
static CUevent peer_event;

struct player {
    void (*open)(int side);
    void (*send)(int side);
    void (*receive)(int side);
};

static void ours_open(int side)
{
    shmsync_space *space = member();
    out = registered(open_signaler(space, side ? "pong" : "ping", 1, 0));
    in = registered(open_waiter(space, side ? "ping" : "pong", 0));
}

static void stream_send(int side)
{
    (void)side;
    OK(shmsync_sem_signal_stream(out, stream));
}

static void stream_receive(int side)
{
    (void)side;
    OK(shmsync_sem_wait_stream(in, stream));
}

static void host_send(int side)
{
    (void)side;
    OK(shmsync_sem_signal(out));
}

static void host_receive(int side)
{
    (void)side;
    OK(shmsync_sem_wait(in, FOREVER));
}

static void events_open(int side)
{
    CU(cuEventCreate(&own_event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    CU(cuIpcGetEventHandle(&shared->events[side], own_event));
    step_post();
    step_await(2);
    CU(cuIpcOpenEventHandle(&peer_event, shared->events[!side]));
}

static void event_send(int side)
{
    CU(cuEventRecord(own_event, stream));
    shared->recorded[side]++;
}

/* A wait on an event means its latest record, so the hosts must agree that it has been made. */
static void event_receive(int side)
{
    while (shared->recorded[!side] < shared->recorded[side] + (uint64_t)side)
        cpu_relax();
    CU(cuStreamWaitEvent(stream, peer_event, 0));
}

static void posix_open(int side)
{
    (void)side;
}

static void posix_send(int side)
{
    CU(cuStreamSynchronize(stream));
    OK(sem_post(&shared->sems[side]));
}

static void posix_receive(int side)
{
    OK(sem_wait(&shared->sems[!side]));
}

static const struct player streams = {ours_open, stream_send, stream_receive};
static const struct player host = {ours_open, host_send, host_receive};
static const struct player events = {events_open, event_send, event_receive};
static const struct player posix = {posix_open, posix_send, posix_receive};

/* Each turn on a GPU is one small kernel, so that there is work to order. */
static void play(const struct player *player, int side)
{
    CUdeviceptr word;
    struct kernel_args args = {0};

    gpu_start();
    CU(cuMemAlloc(&word, sizeof(uint64_t)));
    memcpy(&args.data, &word, sizeof(args.data));
    player->open(side);

    for (int batch = 0; batch <= BATCHES; batch++) {
        int64_t start = clock_now();
        for (int trip = 0; trip < TRIPS; trip++) {
            if (side)
                player->receive(side);
            if (player != &host)
                launch(KERNEL_take_turn, stream, args);
            player->send(side);
            if (!side)
                player->receive(side);
        }
        CU(cuStreamSynchronize(stream));
        if (batch && !side)
            sample((double)(clock_now() - start) / (2 * TRIPS));
    }
    /* An exported event must outlive its importer's use of it. */
    shared->finished++;
    EVENTUALLY(shared->finished == 2);
    CU(cuMemFree(word));
}

static void match(const struct player *first, const struct player *second)
{
    pid_t pids[2];

    shared = shared_alloc(sizeof(*shared));
    CHECK(sem_init(&shared->sems[0], true, 0) == 0 && sem_init(&shared->sems[1], true, 0) == 0);
    for (int side = 0; side < 2; side++) {
        CHILD(pids[side])
            play(side ? second : first, side);
    }
    children_join(pids, 2);
}

#define MATCH(name, first, second)  \
    static void name(void)          \
    {                               \
        match(&(first), &(second)); \
    }

MATCH(stream_to_stream, streams, streams)
MATCH(host_to_stream, host, streams)
MATCH(event_to_event, events, events)
MATCH(sync_and_post, posix, posix)

static void release_parked_stream(void)
{
    pid_t victim;

    CHILD(victim) {
        gpu_start();
        ours_open(1);
        stream_send(1);
        child_park();
    }
    gpu_start();
    ours_open(0);
    host_receive(0);
    stream_receive(0);
    sleep_for(20 * MILLISECOND);

    int64_t start = clock_now();
    OK(kill(victim, SIGKILL));
    CU(cuStreamSynchronize(stream));
    sample((double)(clock_now() - start));
    CHECK_EQ(shmsync_sem_check_stream(in), SHMSYNC_EPEERDIED);
    child_reap(victim);
}

static const struct row gpu_rows[] = {
    {
        .name = "Hand-off from stream to stream",
        .rounds = 2,
        .subject = {"shmsync", stream_to_stream},
        .references = {{"CUDA IPC event", event_to_event}},
        .at_most = 1.0,
    },
    {
        .name = "Hand-off between the host and a stream, the mean of both directions",
        .rounds = 2,
        .subject = {"shmsync", host_to_stream},
        .references = {{"stream sync and sem_post", sync_and_post}},
    },
    {
        .name = "SIGKILL of a signaler until its parked stream is released",
        .rounds = 9,
        .subject = {"shmsync", release_parked_stream},
        .limit = 10 * MILLISECOND,
    },
    {0},
};

const struct row *const row_lists[] = {gpu_rows, NULL};
