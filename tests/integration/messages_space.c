/* How channels and queues follow their space and their member. */
#include "tests/integration/messages.h"

#define CROWD 7 /* enough that some are in the line */

static struct sleeper sleepers[5 + 2 * CROWD];
static shmsync_call call;
static shmsync_job job;

static int sleep_on_connected(void *channel)
{
    return shmsync_channel_wait_connected(channel, FOREVER);
}

static int sleep_on_part(void *taken)
{
    return shmsync_job_send(taken, NULL, 0, FOREVER);
}

/* Starts a wait in every place where one can sleep. */
static void sleepers_start(shmsync_space *space)
{
    shmsync_channel *writer = open_writer(space, "full", 1, CHANNEL(.capacity = 64), 0);
    shmsync_queue *queue = open_worker(space, "q", QUEUE(.slots = 2));

    start_nth(queue, 0, 8);
    job = take_nth(queue, 0, 8);
    for (int i = 0; i < 1024; i++)
        OK(sleep_on_part(&job));
    call = start_nth(queue, 1, 8);
    take_nth(queue, 1, 8);
    send_nth(writer, 0, 8);

    sleeper_start(&sleepers[0], sleep_on_send, writer);
    sleeper_start(&sleepers[1], sleep_on_connected, writer);
    sleeper_start(&sleepers[2], sleep_on_recv, open_reader(space, "empty", 0, 0));
    sleeper_start(&sleepers[3], sleep_on_next, &call);
    sleeper_start(&sleepers[4], sleep_on_part, &job);
    for (size_t i = 5; i < COUNT_OF(sleepers); i++)
        sleeper_start(&sleepers[i], i % 2 ? sleep_on_put : sleep_on_get, queue);
}

static void sleepers_join(int expected)
{
    for (size_t i = 0; i < COUNT_OF(sleepers); i++)
        CHECK_EQ(sleeper_join(&sleepers[i]), expected);
}

TEST(messages_waits_all_end_with_their_space)
{
    pid_t pid;

    PEER(pid)
    attach("vital", SHMSYNC_VITAL);
    sleepers_start(attach("main", 0));
    child_kill(pid);
    sleepers_join(SHMSYNC_EPEERDIED);
}

TEST(messages_waits_all_end_with_their_members_cancel)
{
    shmsync_space *space = attach("main", 0);

    sleepers_start(space);
    OK(shmsync_cancel(space));
    sleepers_join(SHMSYNC_ECANCELED);
}

TEST(messages_waits_all_end_with_their_members_detach)
{
    shmsync_space *space = attach("main", 0);

    sleepers_start(space);
    CLOSE(space);
    sleepers_join(SHMSYNC_ECLOSED);
}

static void on_signal(int signal)
{
    (void)signal;
}

TEST(messages_waits_can_all_be_interrupted)
{
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL));
    sleepers_start(attach("main", SHMSYNC_INTERRUPTIBLE));
    for (size_t i = 0; i < COUNT_OF(sleepers); i++)
        EVENTUALLY(sleepers[i].done || pthread_kill(sleepers[i].thread, SIGUSR1));
    sleepers_join(SHMSYNC_EINTR);
}

TEST(queue_keeps_its_jobs_past_the_last_member_only_if_it_persists)
{
    shmsync_queue *queue;
    pid_t pid;

    PEER(pid)
    {
        shmsync_space *space = attach("first", 0);
        put_nth(open_caller(space, "plain", NULL), 0, 8);
        OK(shmsync_queue_open(space, "kept", NULL, SHMSYNC_PERSIST, &queue));
        put_nth(queue, 1, MIB);
    }
    child_kill(pid);
    EVENTUALLY(status_count("members") == 0);

    shmsync_space *space = attach("second", 0);
    CHECK_EQ(shmsync_queue_poll_job(open_worker(space, "plain", NULL), 0), SHMSYNC_ETIMEDOUT);
    queue = open_worker(space, "kept", NULL);
    OK(shmsync_unlink(space, "kept"));
    finish_nth(queue, 1, MIB);
}
