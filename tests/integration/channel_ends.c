/* How the ends of a channel come, go and die. */
#include <sys/resource.h>

#include "tests/integration/messages.h"

static int sleep_on_connected(void *channel)
{
    return shmsync_channel_wait_connected(channel, FOREVER);
}

TEST(channel_is_connected_when_every_end_has_opened_in_any_order)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *early = open_reader(space, "c", 1, 0);
    shmsync_poller *poller = open_poller(space);
    struct sleeper sleeper;

    FAILS(shmsync_channel_wait_connected(early, 0), SHMSYNC_ETIMEDOUT, "no writer yet");
    FAILS(recv_within(early, 0), SHMSYNC_ETIMEDOUT, "no writer yet");
    sleeper_start(&sleeper, sleep_on_recv, early);
    shmsync_channel *writer = open_writer(space, "c", 4, CHANNEL(.capacity = 64), 0);
    send_nth(writer, 0, 8);
    OK(sleeper_join(&sleeper));
    FAILS(shmsync_channel_wait_connected(writer, 0), SHMSYNC_ETIMEDOUT, "readers: 0, 2-3");
    FAILS(shmsync_channel_send(writer, NULL, 0, 0), SHMSYNC_ETIMEDOUT, "readers: 0, 2-3");

    sleeper_start(&sleeper, sleep_on_connected, writer);
    OK(shmsync_channel_wait_connected_async(early, poller, 1));
    recv_nth(open_reader(space, "c", 3, 0), 0, 8);
    recv_nth(open_reader(space, "c", 0, 0), 0, 8);
    NO_EVENT(poller);
    CHECK(!sleeper.done);
    recv_nth(open_reader(space, "c", 2, 0), 0, 8);
    OK(sleeper_join(&sleeper));
    OK(await_result(poller, 1));
    send_nth(writer, 1, 8);
}

TEST(channel_is_held_back_by_any_one_of_1024_readers)
{
    static shmsync_channel *readers[SHMSYNC_GROUP_MAX];
    struct rlimit files;

    OK(getrlimit(RLIMIT_NOFILE, &files));
    if ((files.rlim_cur = files.rlim_max) < 2 * COUNT_OF(readers))
        test_skip("each end needs a descriptor");
    OK(setrlimit(RLIMIT_NOFILE, &files));
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer =
        open_writer(space, "c", COUNT_OF(readers), CHANNEL(.capacity = 64, .limit = 64), 0);
    for (uint32_t rank = 0; rank < COUNT_OF(readers); rank++)
        readers[rank] = open_reader(space, "c", rank, 0);

    for (size_t slowest = 0; slowest < COUNT_OF(readers); slowest += 93) {
        send_nth(writer, slowest, 8);
        for (size_t i = 1; i <= COUNT_OF(readers); i++) {
            if (i == COUNT_OF(readers))
                FAILS(shmsync_channel_poll(writer, 8, 0), SHMSYNC_ETIMEDOUT, "1 message behind");
            recv_nth(readers[(slowest + i) % COUNT_OF(readers)], slowest, 8);
        }
    }
}

TEST(channel_end_opens_once)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 2, NULL, 0);
    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    shmsync_channel *other;

    for (uint32_t flags = 0; flags <= SHMSYNC_RENEW; flags += SHMSYNC_RENEW) {
        FAILS(shmsync_channel_open_writer(space, "c", 2, NULL, flags, &other), SHMSYNC_EBUSY,
              "the writer");
        FAILS(shmsync_channel_open_reader(space, "c", 0, flags, &other), SHMSYNC_EBUSY, "reader 0");
    }
    CLOSE(reader);
    FAILS(shmsync_channel_open_reader(space, "c", 0, 0, &other), SHMSYNC_ECLOSED, "would miss");
    CLOSE(writer);
    FAILS(shmsync_channel_open_writer(space, "c", 2, NULL, 0, &other), SHMSYNC_ECLOSED, "RENEW");

    writer = open_writer(space, "c", 1, NULL, SHMSYNC_RENEW);
    send_nth(writer, 0, 8);
    recv_nth(open_reader(space, "c", 0, 0), 0, 8);
}

/* The writer goes with room reserved, and the second reader opens only afterwards. */
static void check_writer_ends(bool dies)
{
    int code = dies ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED;
    shmsync_space *space = attach("main", 0);
    shmsync_channel *readers[] = {open_reader(space, "c", 0, 0), NULL};
    struct sleeper sleeper;
    void *data;
    pid_t pid;

    CHILD(pid) {
        shmsync_channel *writer =
            open_writer(attach("writer", 0), "c", 2, CHANNEL(.capacity = KIB), 0);
        send_nth(writer, 0, 8);
        send_nth(writer, 1, 64 * KIB);
        OK(shmsync_channel_reserve(writer, 8, 0, &data));
        step_post();
        step_await(2);
    }
    step_await(1);
    recv_nth(readers[0], 0, 8);
    recv_nth(readers[0], 1, 64 * KIB);
    sleeper_start(&sleeper, sleep_on_recv, readers[0]);
    if (dies) {
        child_kill(pid);
    } else {
        step_post();
        child_join(pid);
    }
    CHECK_EQ(sleeper_join(&sleeper), code);

    readers[1] = open_reader(space, "c", 1, 0);
    recv_nth(readers[1], 0, 8);
    recv_nth(readers[1], 1, 64 * KIB);
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        CHECK_EQ(shmsync_channel_poll(readers[i], 0, FOREVER), code);
        CHECK_EQ(recv_within(readers[i], FOREVER), code);
        CHECK_FAULT(code, "writer", pid);
    }
}

TEST(channel_delivers_what_was_sent_before_its_writer_died)
{
    check_writer_ends(true);
}

TEST(channel_delivers_what_was_sent_before_its_writer_closed)
{
    check_writer_ends(false);
}

TEST(channel_breaks_when_a_reader_dies_and_is_renewed)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 2, CHANNEL(.capacity = 128), 0);
    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    struct sleeper sleeper;
    shmsync_channel *other;
    pid_t pid;

    PEER(pid)
    open_reader(attach("victim", 0), "c", 1, 0);
    send_nth(writer, 0, 8);
    OK(shmsync_channel_renew(writer)); /* it is sound, and stays as it is */
    OK(shmsync_channel_renew(reader));
    send_nth(writer, 1, 8);
    sleeper_start(&sleeper, sleep_on_send, writer);
    child_kill(pid);
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_EPEERDIED);
    CHECK_EQ(shmsync_channel_wait_connected(writer, FOREVER), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    recv_nth(reader, 0, 8);
    CHECK_EQ(shmsync_channel_open_reader(space, "c", 1, 0, &other), SHMSYNC_EPEERDIED);

    OK(shmsync_channel_renew(reader));
    CHECK_EQ(recv_within(reader, 0), SHMSYNC_ETIMEDOUT); /* message 1 is skipped */
    CHECK_EQ(shmsync_channel_send(writer, NULL, 0, 0), SHMSYNC_EPEERDIED);
    OK(shmsync_channel_renew(writer));
    send_nth(writer, 2, 112);
    CHECK_EQ(shmsync_channel_poll(writer, 0, 0), SHMSYNC_ETIMEDOUT); /* the capacity is as it was */
    recv_nth(reader, 2, 112);
    recv_nth(open_reader(space, "c", 1, SHMSYNC_RENEW), 2, 112);
}

TEST(channel_is_aborted_by_either_end_and_renewed_by_either_first)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *ends[] = {open_writer(space, "c", 1, NULL, 0), open_reader(space, "c", 0, 0)};
    void *data;

    for (size_t n = 0; n < 4; n++) {
        send_nth(ends[0], n, 8);
        OK(shmsync_channel_reserve(ends[0], 8, 0, &data));
        OK(shmsync_channel_abort(ends[n % 2], "out of step"));
        FAILS(shmsync_channel_commit(ends[0], 8), SHMSYNC_EABORTED, "out of step");
        FAILS(shmsync_channel_send(ends[0], NULL, 0, 0), SHMSYNC_EABORTED, "out of step");
        recv_nth(ends[1], n, 8);
        FAILS(recv_within(ends[1], FOREVER), SHMSYNC_EABORTED, "out of step");
        OK(shmsync_channel_renew(ends[n / 2]));
        OK(shmsync_channel_renew(ends[1 - n / 2]));
    }
}

TEST(channel_reader_that_closes_holds_nothing_back)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 3, CHANNEL(.capacity = 64, .limit = KIB), 0);
    shmsync_channel *last = open_reader(attach("last", 0), "c", 0, 0);
    shmsync_channel *slow = open_reader(space, "c", 1, 0);
    struct sleeper sleeper;
    pid_t pid;

    PEER(pid)
    CLOSE(open_reader(attach("closed", 0), "c", 2, 0));
    child_kill(pid);
    send_nth(writer, 0, KIB);
    recv_nth(last, 0, KIB);
    OK(shmsync_channel_borrow(slow, 0, &(shmsync_piece){0}));
    sleeper_start(&sleeper, sleep_on_send, writer);
    CLOSE(slow);
    OK(sleeper_join(&sleeper));
    recv_nth(last, 0, 0);
    send_nth(writer, 1, KIB);

    sleeper_start(&sleeper, sleep_on_send, writer);
    CLOSE(last);
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_ECLOSED);
    CHECK_EQ(shmsync_channel_send(writer, NULL, 0, FOREVER), SHMSYNC_ECLOSED);
    CHECK_FAULT(SHMSYNC_ECLOSED, "last", getpid());
}

TEST(channel_whose_readers_left_before_the_writer_came_is_closed)
{
    shmsync_space *space = attach("main", 0);

    CLOSE(open_reader(space, "c", 0, 0));
    CHECK_EQ(sleep_on_send(open_writer(space, "c", 1, NULL, 0)), SHMSYNC_ECLOSED);
}
