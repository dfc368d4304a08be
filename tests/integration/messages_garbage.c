/*
 * Seeded garbage over the cells and spools of a channel and a queue that are in use. Any call may
 * then fail, but it must return, and what it lends must lie in the spool.
 */
#include "client/kinds/channel.h"
#include "client/kinds/queue.h"
#include "tests/integration/messages.h"

#define ROUNDS 150
#define CALLS 200
#define SLOTS 4

static uint64_t seed;
static size_t loans;
static size_t damages;

static uint32_t draw(uint32_t below)
{
    return random_next(&seed) % below;
}

static size_t size_draw(void)
{
    return draw(4) ? draw(200) : draw(20 * KIB);
}

/* One word in `rarity`. A small change gets past more checks than noise does. */
static void scribble(void *memory, size_t size, uint32_t rarity)
{
    _Atomic uint64_t *words = memory;

    for (size_t i = draw(rarity); i < size / sizeof(*words); i += 1 + draw(2 * rarity - 1)) {
        uint64_t noise = (uint64_t)random_next(&seed) << 33 ^ random_next(&seed);
        uint64_t forms[] = {noise,
                            noise >> draw(64),
                            0,
                            UINT64_MAX,
                            words[i] + 1,
                            words[i] ^ UINT64_C(1) << draw(64),
                            words[i] ^ noise << 32,
                            words[draw((uint32_t)i + 1)]};
        words[i] = forms[draw(COUNT_OF(forms))];
    }
}

static void object_scribble(struct handle *handle, const struct spool *spool, size_t ring_size)
{
    uint32_t rarity = 1U << draw(7);

    if (draw(2))
        scribble(spool->data, ring_size, rarity);
    else
        scribble(handle->cell, handle->object->record.cell_size, rarity);
}

/* Returns whether the call that gave `result` has lent anything. */
static bool check_loan(int result, const struct spool *spool, const shmsync_piece *loan)
{
    damages += result == SHMSYNC_EABORTED && strstr(shmsync_last_error(), "is damaged");
    if (result < 0 || !loan->data)
        return false;

    uintptr_t offset = (uintptr_t)loan->data - (uintptr_t)spool->data;
    CHECK(offset <= spool_size(&spool->plan) && loan->size <= spool_size(&spool->plan) - offset);
    loans++;
    return true;
}

static void channel_use(shmsync_channel *writer, shmsync_channel *reader)
{
    shmsync_piece loan = {.size = size_draw()};

    if (draw(2)) {
        if (check_loan(shmsync_channel_reserve(writer, loan.size, 0, (void **)&loan.data),
                       &writer->spool, &loan))
            shmsync_channel_commit(writer, loan.size);
    } else if (check_loan(shmsync_channel_borrow(reader, 0, &loan), &reader->spool, &loan)) {
        shmsync_channel_release(reader);
    }
}

static void queue_use(shmsync_queue *queue, shmsync_call *call, shmsync_job *job)
{
    shmsync_piece loan = {.size = size_draw()};
    void **data = (void **)&loan.data;

    switch (draw(6)) {
    case 0:
        shmsync_call_close(call);
        if (check_loan(shmsync_queue_reserve(queue, loan.size, 0, call, data), &queue->spool,
                       &loan))
            (draw(4) ? shmsync_call_start : shmsync_call_put)(call, loan.size);
        break;
    case 1:
        shmsync_job_fail(job, "failed");
        check_loan(shmsync_queue_take(queue, 0, job), &queue->spool, &job->message);
        break;
    case 2:
    case 3:
        if (check_loan(shmsync_job_reserve(job, loan.size, 0, data), &queue->spool, &loan))
            shmsync_job_commit(job, loan.size, !draw(8));
        break;
    default:
        check_loan(shmsync_call_next(call, 0, &loan), &queue->spool, &loan);
    }
}

/* Its death has the daemon repair both objects. */
static pid_t victim_start(void)
{
    pid_t pid;

    PEER(pid)
    {
        shmsync_space *space = attach_with("bad", (shmsync_options){.label = "victim"});
        shmsync_queue *queue = open_worker(space, "q", NULL);
        open_reader(space, "c", 1, 0);
        start_nth(queue, 0, 8 * KIB);
        take_nth(queue, 0, 8 * KIB);
    }
    return pid;
}

static void round_play(void)
{
    shmsync_space *space = attach_with("bad", (shmsync_options){.label = "main"});
    shmsync_channel *writer =
        open_writer(space, "c", 2, CHANNEL(.capacity = 16 * KIB, .limit = 256 * KIB), 0);
    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    shmsync_queue *queue = open_worker(space, "q", QUEUE(.slots = SLOTS, .limit = 64 * KIB));
    shmsync_call calls[SLOTS - 1] = {0};
    shmsync_job jobs[SLOTS - 1] = {0};
    pid_t pid = victim_start();

    for (int i = 1; i <= CALLS; i++) {
        channel_use(writer, reader);
        queue_use(queue, &calls[draw(COUNT_OF(calls))], &jobs[draw(COUNT_OF(jobs))]);
        if (i % (CALLS / 4))
            continue;

        object_scribble(&writer->handle, &writer->spool, 2 * writer->capacity);
        object_scribble(&queue->handle, &queue->spool, (size_t)SLOTS * AREA_SIZE);
        if (i == CALLS / 2)
            child_kill(pid);
        cJSON *status = cJSON_Parse(status_text());
        CHECK(status);
        cJSON_Delete(status);
    }
    CLOSE(queue);
    CLOSE(reader);
    CLOSE(writer);
    CLOSE(space);
    EVENTUALLY(!status_has_space("bad"));
}

TEST(messages_garbage_harms_neither_the_daemon_nor_a_members_memory)
{
    daemon_is_quiet = true;
    daemon_restart();
    shmsync_queue *bystander = open_worker(attach("bystander", 0), "q", NULL);
    put_nth(bystander, 0, MIB);

    for (uint64_t round = 0; round < ROUNDS; round++) {
        seed = round;
        round_play();
    }
    CHECK(loans > (size_t)ROUNDS * CALLS / 4 && damages > ROUNDS);
    finish_nth(bystander, 0, MIB);
}
