/*
 * One writer broadcasts through a ring to several readers, with back-pressure.
 *
 * "written" counts the messages, and every reader follows it with its own cursor. Each reader
 * counts what it has read in a semaphore of its own. The writer may reuse a slot when all of those
 * have passed it; if a reader dies, even before it attaches, that wait says which.
 */
#include "example.h"

#define READERS 3
#define SLOTS 8
#define MESSAGES 100000

static uint64_t *ring_open(shmsync_space *space, shmsync_buffer **buffer)
{
    const shmsync_view *view;
    void *memory;

    must(shmsync_buffer_open(space, "ring", SHMSYNC_WRITABLE, buffer));
    if (must(shmsync_buffer_begin(*buffer, SHMSYNC_FOREVER)) > 0) {
        must(shmsync_buffer_allocate(*buffer, SLOTS * sizeof(uint64_t), &memory));
        must(shmsync_buffer_publish(*buffer, NULL, 0));
    }
    must(shmsync_buffer_view(*buffer, &view));
    return view->data;
}

static const char *read_name(int reader)
{
    static char name[32];
    snprintf(name, sizeof(name), "read-by-%d", reader);
    return name;
}

static void reader(int number)
{
    shmsync_space *space = attach_as("reader", number);
    shmsync_buffer *buffer;
    const uint64_t *ring = ring_open(space, &buffer);
    shmsync_sem *written;
    shmsync_sem *read;
    uint64_t count = 0;
    int result;

    must(shmsync_sem_open(space, "written", 0, &written));
    must(shmsync_sem_open_signaler(space, read_name(number), 1, 0, &read));
    while ((result = shmsync_sem_wait(written, SHMSYNC_FOREVER)) != SHMSYNC_ECLOSED) {
        must(result);
        require(ring[count % SLOTS] == count * count, "each message arrives once, in order");
        count++;
        must(shmsync_sem_signal(read));
    }

    require(count == MESSAGES, "the close comes after the last message");
    printf("reader%d read %" PRIu64 " messages\n", number, count);
    shmsync_sem_close(read);
    shmsync_sem_close(written);
    shmsync_buffer_close(buffer);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space = attach_as("writer", -1);
    shmsync_buffer *buffer;
    uint64_t *ring = ring_open(space, &buffer);
    shmsync_sem *written;
    shmsync_sem_target read[READERS];
    pid_t readers[READERS];

    must(shmsync_sem_open_signaler(space, "written", 1, 0, &written));
    for (int number = 0; number < READERS; number++) {
        must(shmsync_sem_open(space, read_name(number), 0, &read[number].sem));
        readers[number] = spawn(reader, number);

        char label[32];
        snprintf(label, sizeof(label), "reader%d", number);
        must(shmsync_expect(space, label, readers[number]));
    }

    for (uint64_t count = 0; count < MESSAGES; count++) {
        for (int number = 0; number < READERS; number++)
            read[number].value = count < SLOTS ? 0 : count - SLOTS + 1;
        must(shmsync_sem_wait_all(read, READERS, SHMSYNC_FOREVER, NULL));
        ring[count % SLOTS] = count * count;
        must(shmsync_sem_signal(written));
    }

    shmsync_sem_close(written);
    for (int number = 0; number < READERS; number++) {
        join(readers[number]);
        shmsync_sem_close(read[number].sem);
    }
    shmsync_buffer_close(buffer);
    shmsync_detach(space);
    return 0;
}
