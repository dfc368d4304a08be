/*
 * One writer broadcasts through a channel to several readers, and the slowest holds it back.
 *
 * If a reader dies, even before it attaches, the writer's wait ends and says which.
 */
#include "example.h"

#define READERS 3
#define MESSAGES 100000

static void reader(int rank)
{
    shmsync_space *space = attach_as("reader", rank);
    shmsync_channel *squares;
    uint64_t count = 0;
    uint64_t square;
    size_t size;
    int result;

    must(shmsync_channel_open_reader(space, "squares", (uint32_t)rank, 0, &squares));
    while ((result = shmsync_channel_recv(squares, &square, sizeof(square), &size,
                                          SHMSYNC_FOREVER)) != SHMSYNC_ECLOSED) {
        must(result);
        require(square == count * count, "each message arrives once, in order");
        count++;
    }

    require(count == MESSAGES, "the close comes after the last message");
    printf("reader%d read %" PRIu64 " messages\n", rank, count);
    shmsync_channel_close(squares);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space = attach_as("writer", -1);
    shmsync_channel *squares;
    pid_t readers[READERS];

    must(shmsync_channel_open_writer(space, "squares", READERS, NULL, 0, &squares));
    for (int rank = 0; rank < READERS; rank++) {
        char label[32];
        snprintf(label, sizeof(label), "reader%d", rank);
        readers[rank] = spawn(reader, rank);
        must(shmsync_expect(space, label, readers[rank]));
    }

    for (uint64_t count = 0; count < MESSAGES; count++) {
        uint64_t square = count * count;
        must(shmsync_channel_send(squares, &square, sizeof(square), SHMSYNC_FOREVER));
    }

    shmsync_channel_close(squares);
    for (int rank = 0; rank < READERS; rank++)
        join(readers[rank]);
    shmsync_detach(space);
    return 0;
}
