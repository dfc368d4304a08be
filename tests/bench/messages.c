/* Channels and queues between two cores, against a ring that only spins and copies. */
#include "tests/bench/bench.h"

#define RING_SIZE ((size_t)4 << 20) /* as a channel's */
#define LINE 64
#define STAMP_SIZE 16
#define SHORT 48
#define PAGE 4096
#define LONG ((size_t)64 << 10)
#define HUGE ((size_t)16 << 20)

static struct {
    size_t size;
    int batches;
    int each;
    bool one_way;
} game;

static _Alignas(PAGE) char message[HUGE];

#define PLAY_EITHER(side, send, receive)                                    \
    if (!game.one_way) {                                                    \
        PLAY(side, game.batches, game.each, send, receive)                  \
    } else {                                                                \
        SAMPLE_BATCHES(                                                     \
            game.batches, game.each, if (side) { receive; } else { send; }) \
    }

/* ---- The bare ring. Its count is in a line of its own, or else in each message's first. ---- */

struct ring {
    _Alignas(128) _Atomic uint64_t sent;
    _Alignas(128) _Atomic uint64_t read;
    _Alignas(PAGE) char entries[RING_SIZE];
};

struct ring_end {
    struct ring *ring;
    uint64_t count;
    uint64_t room; /* the writer's: it may send this many */
    size_t offset;
    size_t span;
    bool stamped;
    bool pausing;
};

static ALWAYS_INLINE _Atomic uint64_t *ring_count(const struct ring_end *end)
{
    return end->stamped ? (_Atomic uint64_t *)(end->ring->entries + end->offset) : &end->ring->sent;
}

static ALWAYS_INLINE void ring_advance(struct ring_end *end)
{
    end->offset = end->offset + 2 * end->span > RING_SIZE ? 0 : end->offset + end->span;
}

static ALWAYS_INLINE void ring_send(struct ring_end *end)
{
    while (end->count == end->room)
        end->room =
            atomic_load_explicit(&end->ring->read, memory_order_acquire) + RING_SIZE / end->span;
    memcpy(end->ring->entries + end->offset + STAMP_SIZE, message, game.size);
    atomic_store_explicit(ring_count(end), ++end->count, memory_order_release);
    ring_advance(end);
}

static ALWAYS_INLINE void ring_recv(struct ring_end *end)
{
    for (end->count++; atomic_load_explicit(ring_count(end), memory_order_acquire) < end->count;) {
        if (end->pausing)
            cpu_relax();
    }
    memcpy(message, end->ring->entries + end->offset + STAMP_SIZE, game.size);
    atomic_store_explicit(&end->ring->read, end->count, memory_order_release);
    ring_advance(end);
}

static ALWAYS_INLINE void play_ring(bool stamped, bool pausing)
{
    struct ring *rings = shared_alloc(2 * sizeof(*rings));
    pid_t peer;
    int side = game_start(&peer, 1);
    size_t span = ROUND_UP(STAMP_SIZE + game.size, LINE);
    struct ring_end out = {&rings[side], .span = span, .stamped = stamped};
    struct ring_end in = {&rings[!side], .span = span, .stamped = stamped, .pausing = pausing};

    PLAY_EITHER(side, ring_send(&out), ring_recv(&in))
    game_end(peer);
}

/* ---- Ours ---- */

static void play_channel(size_t capacity)
{
    shmsync_channel *out;
    shmsync_channel *in;
    size_t size;
    pid_t peer;
    int side = game_start(&peer, 1);
    shmsync_space *space = member();

    OK(shmsync_channel_open_writer(space, side ? "pong" : "ping", 1,
                                   &(shmsync_channel_options){.capacity = capacity}, 0, &out));
    OK(shmsync_channel_open_reader(space, side ? "ping" : "pong", 0, 0, &in));
    OK(shmsync_channel_wait_connected(out, FOREVER));
    PLAY_EITHER(side, OK(shmsync_channel_send(out, message, game.size, FOREVER)),
                OK(shmsync_channel_recv(in, message, game.size, &size, FOREVER)))
    game_end(peer);
}

static void play_queue(void)
{
    shmsync_queue *queue;
    shmsync_job job;
    size_t size;
    pid_t peer;
    int side = game_start(&peer, 1);

    OK((side ? shmsync_queue_open_worker : shmsync_queue_open)(member(), "q", NULL, 0, &queue));
    if (side == 0) {
        SAMPLE_BATCHES(
            game.batches, game.each,
            OK(shmsync_queue_call(queue, message, game.size, message, game.size, &size, FOREVER)))
    }
    for (int trip = 0; side && trip < (game.batches + 1) * game.each; trip++) {
        OK(shmsync_queue_take(queue, FOREVER, &job));
        memcpy(message, job.message.data, job.message.size);
        OK(shmsync_job_reply(&job, message, job.message.size, FOREVER));
    }
    game_end(peer);
}

/* A batch, of which the first warms up, is at least one lap of the ring. */
#define SETTING(name, play, ...)                \
    static void name(void)                      \
    {                                           \
        game = (__typeof__(game)){__VA_ARGS__}; \
        play;                                   \
    }
#define SETTINGS(name, ...)                                      \
    SETTING(name##_channel, play_channel(0), __VA_ARGS__)        \
    SETTING(name##_counted, play_ring(false, true), __VA_ARGS__) \
    SETTING(name##_stamped, play_ring(true, true), __VA_ARGS__)  \
    SETTING(name##_stamped_tight, play_ring(true, false), __VA_ARGS__)
#define RINGS(name)                                                                     \
    {                                                                                   \
        {"ring, count apart", name##_counted}, {"ring, count in line", name##_stamped}, \
            {"the same, without pause", name##_stamped_tight},                          \
    }

SETTINGS(short, SHORT, 3, RING_SIZE / LINE, false)
SETTINGS(page, PAGE, 20, RING_SIZE / PAGE, false)
SETTINGS(long, LONG, 50, 2 * RING_SIZE / LONG, true)
SETTING(short_queue, play_queue(), SHORT, 3, RING_SIZE / LINE, false)
SETTING(huge_in_the_heap, play_channel(0), HUGE, 10, 8, false)
SETTING(huge_in_the_ring, play_channel(4 * HUGE), HUGE, 10, 8, false)

const struct row message_rows[] = {
    {
        .name = "Messages: channel round trip, 48 B",
        .rounds = 30,
        .subject = {"shmsync", short_channel},
        .references = RINGS(short),
        .at_most = 1.2,
    },
    {
        .name = "Messages: channel round trip, 4 KiB",
        .rounds = 30,
        .subject = {"shmsync", page_channel},
        .references = RINGS(page),
        .at_most = 1.1,
    },
    {
        .name = "Messages: queue call, 48 B",
        .rounds = 30,
        .subject = {"shmsync", short_queue},
        .references = RINGS(short),
        .at_most = 2,
    },
    {
        .name = "Messages: channel throughput, 64 KiB (time for each)",
        .rounds = 20,
        .subject = {"shmsync", long_channel},
        .references = RINGS(long),
        .faster_by = 0.9,
    },
    {
        .name = "Messages: round trip of 16 MiB",
        .rounds = 4,
        .subject = {"a channel of 4 MiB", huge_in_the_heap},
        .references = {{"a channel of 64 MiB", huge_in_the_ring}},
        .at_most = 1.5,
    },
    {0},
};
