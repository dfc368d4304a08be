/* What channels, queues and events refuse. */
#include "tests/integration/messages.h"

#define REFUSED(call) CHECK_EQ(call, SHMSYNC_EINVAL)

TEST(messages_opens_refuse_sizes_and_flags_out_of_range)
{
    shmsync_channel_options channels[] = {
        {.capacity = GIB + 1}, {.capacity = SIZE_MAX}, {.limit = 64 * GIB + 1}, {.reserved[3] = 1}};
    shmsync_queue_options queues[] = {{.slots = 65537},        {.slots = UINT32_MAX},
                                      {.attempts = 256},       {.grace_ns = -2},
                                      {.limit = 64 * GIB + 1}, {.reserved[0] = 1}};
    shmsync_space *space = attach("main", 0);
    shmsync_event_handle *event;
    shmsync_channel *channel;
    shmsync_queue *queue;

    for (size_t i = 0; i < COUNT_OF(channels); i++)
        REFUSED(shmsync_channel_open_writer(space, "c", 1, &channels[i], 0, &channel));
    REFUSED(shmsync_channel_open_writer(space, "c", 0, NULL, 0, &channel));
    REFUSED(shmsync_channel_open_writer(space, "c", 1025, NULL, 0, &channel));
    REFUSED(shmsync_channel_open_reader(space, "c", 1024, 0, &channel));
    REFUSED(shmsync_channel_open_reader(space, "c", 0, SHMSYNC_BOUND, &channel));
    REFUSED(shmsync_channel_open_reader(space, "", 0, 0, &channel));
    REFUSED(shmsync_channel_open_reader(space, "c", 0, 0, NULL));
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        REFUSED(shmsync_queue_open(space, "q", &queues[i], 0, &queue));
    REFUSED(shmsync_queue_open_worker(space, "q", NULL, SHMSYNC_RENEW, &queue));
    REFUSED(shmsync_queue_open_worker(NULL, "q", NULL, 0, &queue));
    REFUSED(shmsync_event_open(space, "e", SHMSYNC_WRITABLE, &event));

    CHECK_EQ(shmsync_channel_open_reader(space, "c", 0, SHMSYNC_EXISTING, &channel),
             SHMSYNC_ENOENT);
    CHECK_EQ(shmsync_queue_open(space, "q", NULL, SHMSYNC_EXISTING, &queue), SHMSYNC_ENOENT);
    CHECK_EQ(shmsync_event_open(space, "e", SHMSYNC_EXISTING, &event), SHMSYNC_ENOENT);
    CHECK_EQ(status_count("objects"), 0);

    queue = open_worker(space, "q", QUEUE(.slots = 65536, .attempts = 255, .limit = 64 * GIB));
    OK(shmsync_queue_poll_room(queue, 64 * GIB, 0));
    put_nth(queue, 0, 8 * KIB);
    finish_nth(queue, 0, 8 * KIB);
}

TEST(messages_opens_must_agree_with_the_creators)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *stray = open_reader(space, "c", 2, 0);
    shmsync_event_handle *event;
    shmsync_channel *channel;
    shmsync_queue *queue;

    channel = open_writer(space, "c", 2, CHANNEL(.capacity = KIB), 0);
    FAILS(recv_within(stray, FOREVER), SHMSYNC_EMISMATCH, "readers 0 to 1, not 2");
    CLOSE(stray);
    send_nth(channel, 0, 8);
    FAILS(shmsync_channel_open_reader(space, "c", 3, 0, &channel), SHMSYNC_EMISMATCH, "not 3");
    FAILS(shmsync_channel_open_writer(space, "c", 3, NULL, 0, &channel), SHMSYNC_EMISMATCH,
          "2 readers");

    open_caller(space, "q", QUEUE(.slots = 2, .attempts = 5, .limit = KIB));
    FAILS(shmsync_queue_open(space, "q", QUEUE(.slots = 3), 0, &queue), SHMSYNC_EMISMATCH,
          "2 slots");
    FAILS(shmsync_queue_open(space, "q", QUEUE(.attempts = 3), 0, &queue), SHMSYNC_EMISMATCH,
          "attempts of 5, not 3");
    FAILS(shmsync_queue_open(space, "q", QUEUE(.limit = MIB), 0, &queue), SHMSYNC_EMISMATCH,
          "limit of 1024");
    queue = open_worker(space, "q", QUEUE(.slots = 2));
    CHECK_EQ(shmsync_queue_put(queue, nth(0), KIB + 1, 0), SHMSYNC_ERANGE);

    FAILS(shmsync_queue_open(space, "c", NULL, 0, &queue), SHMSYNC_EMISMATCH, "channel");
    FAILS(shmsync_event_open(space, "q", 0, &event), SHMSYNC_EMISMATCH, "queue");
}

TEST(channel_refuses_the_other_ends_calls_and_missing_arguments)
{
    shmsync_piece endless[] = {{"", SIZE_MAX}, {"", 2}};
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 1, NULL, 0);
    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    shmsync_piece message;
    size_t size;

    FAILS(shmsync_channel_send(reader, "x", 1, 0), SHMSYNC_EPERM, "cannot send");
    FAILS(recv_within(writer, 0), SHMSYNC_EPERM, "cannot receive");
    FAILS(shmsync_channel_commit(writer, 0), SHMSYNC_EPERM, "nothing");
    FAILS(shmsync_channel_release(reader), SHMSYNC_EPERM, "nothing");
    CHECK_EQ(shmsync_channel_sendv(writer, endless, 2, FOREVER), SHMSYNC_ERANGE);
    CHECK_EQ(shmsync_channel_reserve(writer, SIZE_MAX - 8, FOREVER, &(void *){0}), SHMSYNC_ERANGE);
    REFUSED(shmsync_channel_send(writer, NULL, 1, 0));
    REFUSED(shmsync_channel_sendv(writer, NULL, 1, 0));
    REFUSED(shmsync_channel_reserve(writer, 1, 0, NULL));
    REFUSED(recv_within(reader, -2));

    send_nth(writer, 0, 8);
    REFUSED(shmsync_channel_recv(reader, NULL, 8, &size, 0));
    REFUSED(shmsync_channel_recv(reader, &size, 8, NULL, 0));
    REFUSED(shmsync_channel_borrow(reader, 0, NULL));
    REFUSED(shmsync_channel_poll_async(reader, 0, NULL, 0));
    REFUSED(shmsync_channel_poll_async(reader, 0, open_poller(attach("other", 0)), 0));
    OK(shmsync_channel_borrow(reader, 0, &message));
    CHECK_EQ(shmsync_channel_commit(reader, 0), SHMSYNC_EPERM);
    IS_NTH(message, 0, 8);
    OK(shmsync_channel_release(reader));
}

TEST(queue_refuses_a_callers_take_and_missing_arguments)
{
    shmsync_piece endless[] = {{"", SIZE_MAX}, {"", 2}};
    shmsync_space *space = attach("main", 0);
    shmsync_queue *caller = open_caller(space, "q", NULL);
    shmsync_queue *worker = open_worker(space, "q", NULL);
    shmsync_call call;
    shmsync_job job;
    size_t size;

    FAILS(shmsync_queue_take(caller, 0, &job), SHMSYNC_EPERM, "no worker");
    CHECK_EQ(shmsync_queue_poll_job(caller, 0), SHMSYNC_EPERM);
    memset(&call, 0xff, sizeof(call));
    CHECK_EQ(shmsync_queue_start(caller, endless, 2, FOREVER, &call), SHMSYNC_ERANGE);
    shmsync_call_close(&call);
    memset(&call, 0xff, sizeof(call));
    REFUSED(shmsync_queue_start(caller, NULL, 1, 0, &call));
    shmsync_call_close(&call);
    REFUSED(next_within(&call, 0));
    REFUSED(shmsync_queue_start(caller, NULL, 0, 0, NULL));
    REFUSED(shmsync_queue_put(caller, NULL, 1, 0));
    REFUSED(shmsync_queue_put(caller, NULL, 0, -2));
    REFUSED(shmsync_queue_reserve(caller, 1, 0, &call, NULL));
    REFUSED(shmsync_queue_call(caller, NULL, 0, NULL, 1, &size, 0));
    REFUSED(shmsync_queue_call(caller, NULL, 0, NULL, 0, NULL, 0));

    call = start_nth(caller, 0, 8);
    REFUSED(shmsync_queue_take(worker, 0, NULL));
    REFUSED(shmsync_queue_get(worker, NULL, 8, &size, 0));
    REFUSED(shmsync_queue_get(worker, &size, 8, NULL, 0));
    REFUSED(shmsync_queue_take_batch(worker, &job, 0, &size, 0, 0));
    REFUSED(shmsync_queue_take_batch(worker, &job, 1, &size, -2, 0));
    REFUSED(shmsync_queue_take_batch(worker, &job, 1, NULL, 0, 0));
    job = take_nth(worker, 0, 8);
    CHECK_EQ(shmsync_job_sendv(&job, endless, 2, true, FOREVER), SHMSYNC_ERANGE);
    CHECK_EQ(shmsync_job_poll_async(&job, (size_t)1 << 44, open_poller(space), 0), SHMSYNC_ERANGE);
    REFUSED(shmsync_job_reply(&job, NULL, 1, 0));
    REFUSED(shmsync_job_reserve(&job, 1, 0, NULL));
    REFUSED(shmsync_call_next(&call, 0, NULL));
    OK(shmsync_job_reply(&job, nth(1), 8, 0));
    next_nth(&call, 0, 1, 8);
}

/* Each call that takes only handles and numbers. */
static void check_all_fail(int code, shmsync_channel *channel, shmsync_queue *queue,
                           shmsync_event_handle *event, shmsync_poller *poller)
{
    int results[] = {
        shmsync_channel_renew(channel),
        shmsync_channel_abort(channel, NULL),
        shmsync_channel_cancel(channel),
        shmsync_channel_cancel_clear(channel),
        shmsync_channel_wait_connected(channel, 0),
        shmsync_channel_wait_connected_async(channel, poller, 0),
        shmsync_channel_commit(channel, 0),
        shmsync_channel_release(channel),
        shmsync_channel_poll(channel, 0, 0),
        shmsync_channel_poll_async(channel, 0, poller, 0),
        sleep_on_send(channel),
        sleep_on_recv(channel),
        shmsync_queue_cancel(queue),
        shmsync_queue_cancel_clear(queue),
        shmsync_queue_poll_room(queue, 0, 0),
        shmsync_queue_poll_room_async(queue, 0, poller, 0),
        shmsync_queue_poll_job(queue, 0),
        shmsync_queue_poll_job_async(queue, poller, 0),
        sleep_on_put(queue),
        sleep_on_get(queue),
        shmsync_event_set(event),
        shmsync_event_clear(event),
        shmsync_event_is_set(event),
        shmsync_event_wait(event, 0),
        shmsync_event_wait_async(event, poller, 0),
    };
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        if (results[i] != code)
            rig_failf(__FILE__, __LINE__, "call %zu gave %d, not %d", i, results[i], code);
    }
}

static void check_job_fails(int code, shmsync_job *job, shmsync_poller *poller)
{
    CHECK_EQ(shmsync_job_send(job, NULL, 0, 0), code);
    CHECK_EQ(shmsync_job_commit(job, 0, true), code);
    CHECK_EQ(shmsync_job_poll_async(job, 0, poller, 0), code);
    CHECK_EQ(shmsync_job_finish(job), code);
    CHECK_EQ(shmsync_job_fail(job, NULL), code);
    CHECK_EQ(shmsync_job_cancelled(job), code);
}

TEST(messages_calls_refuse_null_handles)
{
    shmsync_poller *poller = open_poller(attach("main", 0));

    check_all_fail(SHMSYNC_EINVAL, NULL, NULL, NULL, poller);
    check_job_fails(SHMSYNC_EINVAL, NULL, poller);
    check_job_fails(SHMSYNC_EINVAL, &(shmsync_job){0}, poller);
    REFUSED(shmsync_job_owner_died(NULL));
    REFUSED(shmsync_call_start(NULL, 0));
    REFUSED(shmsync_call_put(NULL, 0));
    REFUSED(shmsync_call_poll_async(NULL, poller, 0));
    REFUSED(next_within(NULL, 0));
    shmsync_call_close(NULL);
    shmsync_channel_close(NULL);
    shmsync_queue_close(NULL);
    shmsync_event_close(NULL);
}

TEST(messages_handles_refuse_a_forked_child_whose_closes_change_nothing)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 1, NULL, 0);
    shmsync_queue *queue = open_worker(space, "q", NULL);
    shmsync_event_handle *event = open_event(space, "e", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_call call = start_nth(queue, 0, 8);
    shmsync_job job = take_nth(queue, 0, 8);
    pid_t pid;

    OK(shmsync_channel_reserve(writer, 0, 0, &(void *){0}));
    CHILD(pid) {
        check_all_fail(SHMSYNC_EFORKED, writer, queue, event, poller);
        check_job_fails(SHMSYNC_EFORKED, &job, poller);
        CHECK_EQ(next_within(&call, 0), SHMSYNC_EFORKED);
        shmsync_call_close(&call);
        CLOSE(writer);
        CLOSE(queue);
        CLOSE(event);
        put_nth(open_caller(attach("child", 0), "q", NULL), 2, 8);
    }
    child_join(pid);
    OK(shmsync_channel_commit(writer, 0));
    recv_nth(open_reader(space, "c", 0, 0), 0, 0);
    OK(shmsync_job_reply(&job, nth(1), 8, 0));
    next_nth(&call, 0, 1, 8);
    finish_nth(queue, 2, 8);
}
