/* What a channel carries, while its ends stay. */
#include "tests/integration/messages.h"

static shmsync_space *space;
static shmsync_channel *writer;
static shmsync_channel *reader;

static void ends_open(const char *name, const shmsync_channel_options *options)
{
    space = space ?: attach("main", 0);
    writer = open_writer(space, name, 1, options, 0);
    reader = open_reader(space, name, 0, 0);
}

/* Sends messages until there is no room, and returns how many. */
static size_t fill(size_t size)
{
    size_t count = 0;
    int result;

    while ((result = shmsync_channel_send(writer, nth(count), size, 0)) == 0)
        count++;
    CHECK_EQ(result, SHMSYNC_ETIMEDOUT);
    return count;
}

/* Mostly short, and sometimes above the capacity of 4 KiB. */
static size_t size_draw(uint64_t *seed)
{
    return random_next(seed) % 16 ? random_next(seed) % 300 : random_next(seed) % (16 * KIB);
}

TEST(channel_gives_every_reader_every_message_in_order)
{
    const size_t count = 20000;
    uint64_t seed = 1;
    pid_t pids[3];

    for (uint32_t rank = 0; rank < COUNT_OF(pids); rank++) {
        CHILD(pids[rank]) {
            reader = open_reader(attach("reader", 0), "c", rank, 0);
            for (size_t n = 0; n < count; n++) {
                OK(shmsync_channel_poll(reader, 0, FOREVER));
                recv_nth(reader, n, size_draw(&seed));
            }
            CHECK_EQ(recv_within(reader, FOREVER), SHMSYNC_ECLOSED);
        }
    }
    writer = open_writer(attach("writer", 0), "c", COUNT_OF(pids),
                         CHANNEL(.capacity = 4 * KIB, .limit = 64 * KIB), 0);
    for (size_t n = 0; n < count; n++)
        OK(shmsync_channel_send(writer, nth(n), size_draw(&seed), FOREVER));
    CLOSE(writer);
    children_join(pids, COUNT_OF(pids));
}

TEST(channel_carries_every_size_from_every_place_in_its_ring)
{
    static const size_t capacities[] = {1, 64, 100, 512};

    for (size_t i = 0; i < COUNT_OF(capacities); i++) {
        ends_open("c", CHANNEL(.capacity = capacities[i]));
        for (size_t size = 0; size <= 600; size++) {
            /* Each pair moves on by an odd number of lines. */
            for (size_t n = 0; n < 8; n++) {
                size_t odd = size <= 496 && (size + 15) / 64 % 2 ? 0 : 64;
                send_nth(writer, n, size);
                recv_nth(reader, n, size);
                send_nth(writer, size, odd);
                recv_nth(reader, size, odd);
            }
        }
        CHECK_EQ(recv_within(reader, 0), SHMSYNC_ETIMEDOUT);
        OK(shmsync_unlink(space, "c"));
    }
}

TEST(channel_counts_a_message_as_its_size_plus_16_rounded_up_to_64)
{
    static const size_t fits[][2] = {{0, 16},  {48, 16}, {49, 8},   {112, 8},   {113, 5},
                                     {496, 2}, {497, 1}, {1008, 1}, {1009, 16}, {4096, 16}};

    ends_open("c", CHANNEL(.capacity = KIB));
    for (size_t i = 0; i < COUNT_OF(fits); i++) {
        CHECK_EQ(fill(fits[i][0]), fits[i][1]);
        for (size_t n = 0; n < fits[i][1]; n++)
            recv_nth(reader, n, fits[i][0]);
    }
    ends_open("usual", NULL);
    CHECK_EQ(fill(4 * KIB - 16), 1024);
    CHECK_TEXT(shmsync_last_error(), "is 1024 messages behind");
}

TEST(channel_takes_messages_above_its_capacity_up_to_its_limit)
{
    struct sleeper sleeper;

    ends_open("c", CHANNEL(.capacity = KIB, .limit = 32 * KIB));
    FAILS(shmsync_channel_send(writer, nth(0), 32 * KIB + 1, FOREVER), SHMSYNC_ERANGE, "32768");
    CHECK_EQ(shmsync_channel_poll(writer, 32 * KIB + 1, FOREVER), SHMSYNC_ERANGE);
    CHECK_EQ(fill(4 * KIB + 1), 4);
    send_nth(writer, 4, 8);

    /* Each took two whole chunks of 4 KiB. */
    recv_nth(reader, 0, 4 * KIB + 1);
    CHECK_EQ(shmsync_channel_poll(writer, 8 * KIB + 1, 0), SHMSYNC_ETIMEDOUT);
    OK(shmsync_channel_poll(writer, 8 * KIB, 0));
    for (size_t n = 1; n < 4; n++)
        recv_nth(reader, n, 4 * KIB + 1);
    send_nth(writer, 5, 32 * KIB);
    recv_nth(reader, 4, 8);
    recv_nth(reader, 5, 32 * KIB);

    fill(0);
    sleeper_start(&sleeper, sleep_on_send, writer);
    recv_nth(reader, 0, 0);
    OK(sleeper_join(&sleeper));

    ends_open("below its capacity", CHANNEL(.limit = 10));
    send_nth(writer, 0, 10);
    CHECK_EQ(shmsync_channel_send(writer, nth(0), 11, FOREVER), SHMSYNC_ERANGE);
}

TEST(channel_carries_a_message_of_1_gib_by_default)
{
    shmsync_piece pieces[GIB / PATTERN_SIZE];
    shmsync_piece message;

    for (size_t n = 0; n < COUNT_OF(pieces); n++)
        pieces[n] = (shmsync_piece){nth(n), PATTERN_SIZE};
    ends_open("c", NULL);
    CHECK_EQ(shmsync_channel_poll(writer, 2 * GIB + 1, 0), SHMSYNC_ERANGE);
    OK(shmsync_channel_poll(writer, 2 * GIB, 0));

    int result = shmsync_channel_sendv(writer, pieces, COUNT_OF(pieces), 0);
    if (result == SHMSYNC_ENOMEM)
        test_skip(shmsync_last_error());
    OK(result);
    OK(shmsync_channel_borrow(reader, 0, &message));
    CHECK_EQ(message.size, GIB);
    for (size_t n = 0; n < COUNT_OF(pieces); n++)
        OK(memcmp((const char *)message.data + n * PATTERN_SIZE, nth(n), PATTERN_SIZE));
}

TEST(channel_gathers_pieces_and_keeps_a_message_that_the_buffer_cannot_hold)
{
    shmsync_piece pieces[] = {{nth(0), 3}, {NULL, 0}, {nth(3), 97}};
    char buffer[99];
    size_t size;

    ends_open("c", NULL);
    OK(shmsync_channel_sendv(writer, pieces, COUNT_OF(pieces), 0));
    OK(shmsync_channel_sendv(writer, NULL, 0, 0));
    OK(shmsync_channel_send(writer, NULL, 0, 0));
    FAILS(shmsync_channel_recv(reader, buffer, sizeof(buffer), &size, 0), SHMSYNC_ERANGE, "100");
    CHECK_EQ(size, 100);
    recv_nth(reader, 0, 100);
    recv_nth(reader, 0, 0);
    OK(shmsync_channel_recv(reader, NULL, 0, &size, 0));
    CHECK_EQ(size, 0);
}

TEST(channel_lends_room_of_which_all_or_some_or_none_is_sent)
{
    static const size_t sizes[] = {1, 1008, 1009, 16 * KIB};
    shmsync_piece message;
    void *data;

    ends_open("c", CHANNEL(.capacity = KIB, .limit = 16 * KIB));
    for (size_t n = 0; n < 3 * COUNT_OF(sizes); n++) {
        size_t size = sizes[n / 3];
        size_t sent = size * (n % 3) / 2;

        OK(shmsync_channel_reserve(writer, size, 0, &data));
        OK(shmsync_channel_release(writer));
        OK(shmsync_channel_reserve(writer, size, 0, &data));
        CHECK_EQ((uintptr_t)data % 16, 0);
        memcpy(data, nth(n), size);
        CHECK_EQ(shmsync_channel_commit(writer, size + 1), SHMSYNC_EINVAL);
        CHECK_EQ(recv_within(reader, 0), SHMSYNC_ETIMEDOUT);
        OK(shmsync_channel_commit(writer, sent));

        OK(shmsync_channel_borrow(reader, 0, &message));
        CHECK_EQ((uintptr_t)message.data % 16, 0);
        IS_NTH(message, n, sent);
        OK(shmsync_channel_release(reader));
    }
}

TEST(channel_keeps_a_borrowed_message_from_the_writer)
{
    shmsync_piece message;

    for (size_t size = 1008; size <= 1009; size++) {
        ends_open(size % 2 ? "heap" : "ring", CHANNEL(.capacity = KIB, .limit = 4 * KIB));
        send_nth(writer, 7, size);
        OK(shmsync_channel_borrow(reader, 0, &message));
        CHECK_EQ(fill(size), 0);
        IS_NTH(message, 7, size);
        OK(shmsync_channel_release(reader));
        CHECK_EQ(fill(size), 1);
    }
}

TEST(channel_loan_keeps_the_turn)
{
    struct sleeper sleeper;
    shmsync_piece message;
    void *data;

    ends_open("c", NULL);
    OK(shmsync_channel_reserve(writer, 8, 0, &data));
    CHECK_EQ(shmsync_channel_send(writer, NULL, 0, FOREVER), SHMSYNC_EDEADLK);
    CHECK_EQ(shmsync_channel_reserve(writer, 8, FOREVER, &(void *){0}), SHMSYNC_EDEADLK);
    CHECK_EQ(shmsync_channel_renew(writer), SHMSYNC_EBUSY);
    sleeper_start(&sleeper, sleep_on_send, writer);
    memcpy(data, nth(1), 8);
    OK(shmsync_channel_commit(writer, 8));
    OK(sleeper_join(&sleeper));

    OK(shmsync_channel_borrow(reader, 0, &message));
    CHECK_EQ(recv_within(reader, FOREVER), SHMSYNC_EDEADLK);
    sleeper_start(&sleeper, sleep_on_recv, reader);
    CHECK(!sleeper.done);
    IS_NTH(message, 1, 8);
    OK(shmsync_channel_release(reader));
    OK(sleeper_join(&sleeper));
    CHECK_EQ(recv_within(reader, 0), SHMSYNC_ETIMEDOUT);
}

TEST(channel_polls_take_nothing)
{
    ends_open("c", CHANNEL(.capacity = 128));
    shmsync_poller *poller = open_poller(space);

    FAILS(shmsync_channel_poll(reader, 0, MILLISECOND), SHMSYNC_ETIMEDOUT, "written by");
    OK(shmsync_channel_poll_async(reader, 0, poller, 1));
    NO_EVENT(poller);
    CHECK_EQ(fill(8), 2);
    OK(await_result(poller, 1));
    OK(shmsync_channel_poll(reader, 0, 0));

    OK(shmsync_channel_poll_async(writer, 48, poller, 2));
    OK(shmsync_channel_poll_async(writer, 49, poller, 3));
    for (size_t n = 0; n < 2; n++) {
        NO_EVENT(poller);
        recv_nth(reader, n, 8);
        OK(await_result(poller, 2 + n));
    }
    OK(shmsync_channel_poll(writer, 49, 0));
    CHECK_EQ(fill(8), 2);

    OK(shmsync_channel_poll_async(writer, 0, poller, 4));
    NO_EVENT(poller);
    CLOSE(reader);
    CHECK_EQ(await_result(poller, 4), SHMSYNC_ECLOSED);
}

TEST(channel_cancel_ends_the_waits_of_one_handle_until_it_is_cleared)
{
    struct sleeper sleepers[2];

    space = attach("main", 0);
    writer = open_writer(space, "c", 2, CHANNEL(.capacity = 64), 0);
    shmsync_channel *readers[] = {open_reader(space, "c", 0, 0), open_reader(space, "c", 1, 0)};
    shmsync_poller *poller = open_poller(space);
    for (size_t i = 0; i < 2; i++)
        sleeper_start(&sleepers[i], sleep_on_recv, readers[i]);
    OK(shmsync_channel_poll_async(readers[0], 0, poller, 1));
    NO_EVENT(poller);

    OK(shmsync_channel_cancel(readers[0]));
    CHECK_EQ(sleeper_join(&sleepers[0]), SHMSYNC_ECANCELED);
    CHECK_EQ(await_result(poller, 1), SHMSYNC_ECANCELED);
    send_nth(writer, 0, 8);
    OK(sleeper_join(&sleepers[1]));
    FAILS(recv_within(readers[0], FOREVER), SHMSYNC_ECANCELED, "channel 'c'");

    sleeper_start(&sleepers[0], sleep_on_send, writer);
    OK(shmsync_channel_cancel(writer));
    CHECK_EQ(sleeper_join(&sleepers[0]), SHMSYNC_ECANCELED);
    OK(shmsync_channel_cancel_clear(writer));
    sleeper_start(&sleepers[0], sleep_on_send, writer);
    OK(shmsync_cancel(space));
    CHECK_EQ(sleeper_join(&sleepers[0]), SHMSYNC_ECANCELED);
    OK(shmsync_cancel_clear(space));

    OK(shmsync_channel_cancel_clear(readers[0]));
    recv_nth(readers[0], 0, 8);
    CHECK_EQ(recv_within(readers[0], 0), SHMSYNC_ETIMEDOUT);
}

/* The first of each round finds nothing unread, and so goes to the tray. */
TEST(channel_keeps_a_long_message_in_one_place_until_every_reader_has_it)
{
    space = attach("main", 0);
    writer = open_writer(space, "c", 2, CHANNEL(.capacity = MIB + 64), 0);
    shmsync_channel *readers[] = {open_reader(space, "c", 0, 0), open_reader(space, "c", 1, 0)};
    void *first = NULL;
    void *data;

    for (size_t n = 0; n < 40; n += 2) {
        size_t size = 100 * KIB + n * 9001;
        OK(shmsync_channel_reserve(writer, size + KIB, 0, &data));
        CHECK(data == (first = first ?: data));
        memcpy(data, nth(n), size);
        OK(shmsync_channel_commit(writer, size));
        recv_nth(readers[0], n, size);
        send_nth(writer, n + 1, size);
        recv_nth(readers[1], n, size);
        for (size_t i = 0; i < 2; i++)
            recv_nth(readers[i], n + 1, size);
    }
}
