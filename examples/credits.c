/*
 * A producer and a consumer exchange blocks and credits, while either is killed and restarted.
 *
 * "filled" and "emptied" hold positions in the stream. Each side signals one and is bound to the
 * other, so a death breaks both, and the survivor learns of it wherever it waits. The survivor
 * renews its handles, and the newcomer opens them with SHMSYNC_RENEW.
 *
 * A successor starts at 0. So each side records its position in the shared buffer, with the store
 * that commits its block, and announces it with advance(), which is safe to repeat. A fresh
 * semaphore can then only say too little, never too much: no block is overwritten, and none that
 * was committed is replayed.
 */
#include <stdatomic.h>

#include "example.h"

#define SLOTS 4
#define BLOCK_WORDS 64
#define KILLS 40
#define BLOCKS_BETWEEN_KILLS 500

enum side {
    PRODUCER,
    CONSUMER,
};

static const char *const roles[] = {"producer", "consumer"};
static const char *const positions[] = {"filled", "emptied"};

struct channel {
    _Atomic uint64_t position[2];
    _Atomic uint64_t errors;
    uint64_t blocks[SLOTS][BLOCK_WORDS];
};

static struct channel *channel_open(shmsync_space *space, shmsync_buffer **buffer)
{
    const shmsync_view *view;
    void *memory;

    must(shmsync_buffer_open(space, "channel", SHMSYNC_WRITABLE, buffer));
    if (must(shmsync_buffer_begin(*buffer, SHMSYNC_FOREVER)) > 0) {
        must(shmsync_buffer_allocate(*buffer, sizeof(struct channel), &memory));
        must(shmsync_buffer_publish(*buffer, NULL, 0));
    }
    must(shmsync_buffer_view(*buffer, &view));
    return view->data;
}

static void process_block(struct channel *channel, enum side side, uint64_t number)
{
    uint64_t *block = channel->blocks[number % SLOTS];

    for (int word = 0; word < BLOCK_WORDS; word++) {
        if (side == PRODUCER)
            block[word] = number;
        else if (block[word] != number)
            channel->errors++;
    }
    if (atomic_exchange(&channel->position[side], number + 1) != number)
        channel->errors++;
}

static void run_side(int side)
{
    shmsync_space *space = attach_as(roles[side], -1);
    shmsync_buffer *buffer;
    struct channel *channel = channel_open(space, &buffer);
    shmsync_sem *out;
    shmsync_sem *in;
    shmsync_sem *progress;

    must(shmsync_sem_open_signaler(space, positions[side], 1, SHMSYNC_RENEW, &out));
    must(shmsync_sem_open(space, positions[!side], SHMSYNC_BOUND | SHMSYNC_RENEW, &in));
    must(shmsync_sem_open_signaler(space, "progress", SHMSYNC_ANYONE, 0, &progress));

    for (;;) {
        uint64_t number = channel->position[side];
        uint64_t needed = side == CONSUMER ? number + 1 : number < SLOTS ? 0 : number - SLOTS + 1;

        /* The second target is never reached. It is there to report a break of this side's own
         * semaphore, which may be the only one that a short-lived peer had opened. */
        shmsync_sem_target targets[] = {{in, needed}, {out, SHMSYNC_COUNT_MAX}};
        int result = shmsync_sem_advance(out, number);
        if (result == 0)
            result = shmsync_sem_wait_any(targets, 2, SHMSYNC_FOREVER, NULL);
        if (result == SHMSYNC_EPEERDIED) {
            must(shmsync_sem_renew(in));
            must(shmsync_sem_renew(out));
            continue;
        }
        must(result);
        process_block(channel, (enum side)side, number);
        if (side == CONSUMER && number % BLOCKS_BETWEEN_KILLS == 0)
            must(shmsync_sem_signal(progress));
    }
}

int main(void)
{
    shmsync_space *space = attach_as("supervisor", -1);
    shmsync_buffer *buffer;
    struct channel *channel = channel_open(space, &buffer);
    shmsync_sem *progress;
    pid_t pids[] = {spawn(run_side, PRODUCER), spawn(run_side, CONSUMER)};

    must(shmsync_sem_open(space, "progress", 0, &progress));
    for (int kills = 0; kills < KILLS; kills++) {
        int side = kills / 2 % 2;
        uint64_t seen;

        /* Every other kill comes while the last one's replacement is still starting. */
        if (kills % 2 == 0) {
            must(shmsync_sem_value(progress, &seen));
            must(shmsync_sem_wait_value(progress, seen + 2, SHMSYNC_FOREVER));
        } else {
            side = kills / 4 % 2;
        }
        kill_and_reap(pids[side]);
        pids[side] = spawn(run_side, side);
    }
    kill_and_reap(pids[PRODUCER]);
    kill_and_reap(pids[CONSUMER]);

    require(channel->errors == 0, "no block is overwritten or replayed");
    printf("%" PRIu64 " blocks arrived intact across %d kills\n",
           (uint64_t)channel->position[CONSUMER], KILLS);
    shmsync_sem_close(progress);
    shmsync_buffer_close(buffer);
    shmsync_detach(space);
    return 0;
}
