/* An end of a channel is killed or stopped at every instruction of its calls. */
#include "tests/crash/letter.h"
#include "tests/crash/victim.h"

#define VISITS 3

/* Variants. */
enum {
    LARGE = 1, /* the messages exceed the ring */
    ALONE = 2, /* the victim is the only reader */
};

/* Two messages fill the ring, or else the heap. */
static const shmsync_channel_options small = {.capacity = 128, .limit = (size_t)2 * LETTER_HEAPED};

static shmsync_channel *writer;
static shmsync_channel *readers[2];
static struct sleeper sleeper;

static size_t size(void)
{
    return scenario->variant & LARGE ? LETTER_HEAPED : LETTER_SHORT;
}

static int send_letter(uint32_t number, int64_t timeout)
{
    return shmsync_channel_send(writer, letter(number), size(), timeout);
}

/* ---- The writer. Reader 0 sleeps until letter 2, which takes the place of letter 0. ---- */

static void writer_prepare(void)
{
    for (uint32_t rank = 0; rank < COUNT_OF(readers); rank++)
        readers[rank] = track_reader(self, rank);
}

static void close_writer(void)
{
    shmsync_channel_close(writer);
}

static void writer_enter(void)
{
    OK(shmsync_channel_open_writer(self, "c", COUNT_OF(readers), &small, 0, &writer));
    OK(send_letter(0, 0));
    OK(send_letter(1, 0));
}

static int sleep_on_reader(void *reader)
{
    return letter_recv(reader, 2, size(), FOREVER);
}

static void writer_gather(void)
{
    OK(letter_recv(readers[0], 0, size(), 0));
    OK(letter_recv(readers[0], 1, size(), 0));
    OK(letter_recv(readers[1], 0, size(), 0));
    sleeper_start(&sleeper, sleep_on_reader, readers[0]);
}

static void send_copied(void)
{
    OK(send_letter(2, FOREVER));
}

/* In halves, so that there are points at which it is half written. */
static void send_lent(void)
{
    size_t half = size() / 2;
    void *data;

    OK(shmsync_channel_reserve(writer, size(), FOREVER, &data));
    memcpy(data, letter(2), half);
    memcpy((char *)data + half, letter(2) + half, half);
    OK(shmsync_channel_commit(writer, size()));
}

/* Reader 1 catches up, and returns whether it finds letter 2. */
static bool is_sent(void)
{
    OK(letter_recv(readers[1], 1, size(), 0));
    int result = letter_recv(readers[1], 2, size(), 0);
    CHECK(result == 0 || result == SHMSYNC_ETIMEDOUT);
    return result == 0;
}

static bool send_killed(void)
{
    bool sent = is_sent();

    victim_kill();
    CHECK_WOKEN(&sleeper, sent ? 0 : SHMSYNC_EPEERDIED);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        CHECK_TOLD(shmsync_channel_poll(readers[i], 0, PATIENCE), SHMSYNC_EPEERDIED);
    return sent;
}

static bool send_stopped(void)
{
    bool sent = is_sent();

    victim_resume();
    OK(sleeper_join(&sleeper));
    if (!sent)
        OK(letter_recv(readers[1], 2, size(), 0));
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        CHECK_EQ(shmsync_channel_poll(readers[i], 0, 0), SHMSYNC_ETIMEDOUT);
    return sent;
}

static const struct plot sending = {
    .prepare = writer_prepare,
    .enter = writer_enter,
    .gather = writer_gather,
    .killed = send_killed,
    .stopped = send_stopped,
    .leave = close_writer,
    .visits_most = VISITS,
};

TEST(step_through_sending_on_a_channel)
{
    static const struct scenario scenarios[] = {
        {"send", &sending, send_copied, .least = 100},
        {"reserve and commit", &sending, send_lent, .least = 100},
        {"send more than the ring", &sending, send_copied, .least = 300, .variant = LARGE},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* Both readers are told the same, after all that was sent. */
static bool writer_close_killed(void)
{
    victim_kill();
    bool closed = sleeper_join(&sleeper) == SHMSYNC_ECLOSED;
    CHECK_WOKEN(&sleeper, closed ? SHMSYNC_ECLOSED : SHMSYNC_EPEERDIED);

    victim_await_gone();
    OK(letter_recv(readers[1], 1, size(), 0));
    CHECK_TOLD(shmsync_channel_poll(readers[1], 0, 0), sleeper.result);
    CHECK_TEXT(status_text(), closed ? "\"cause\":\"closed\"" : "\"cause\":\"died\"");
    return closed;
}

static bool writer_close_stopped(void)
{
    OK(letter_recv(readers[1], 1, size(), 0));
    bool closed = shmsync_channel_poll(readers[1], 0, 0) != SHMSYNC_ETIMEDOUT;
    CHECK_TOLD(shmsync_channel_poll(readers[1], 0, 0),
               closed ? SHMSYNC_ECLOSED : SHMSYNC_ETIMEDOUT);
    victim_resume();
    CHECK_WOKEN(&sleeper, SHMSYNC_ECLOSED);
    return closed;
}

/* ---- Reader 0. The writer sleeps until it can put letter 2 in the place of letter 0. ---- */

static char copy[LETTER_HEAPED];
static size_t copy_size;

static void reader_prepare(void)
{
    bool alone = scenario->variant & ALONE;

    writer = track_writer(self, alone ? 1 : 2, &small);
    OK(send_letter(0, 0));
    OK(send_letter(1, 0));
    if (!alone) {
        readers[1] = track_reader(self, 1);
        OK(letter_recv(readers[1], 0, size(), 0));
    }
}

static void reader_enter(void)
{
    OK(shmsync_channel_open_reader(self, "c", 0, 0, &readers[0]));
    OK(shmsync_channel_poll(readers[0], 0, 0));
}

static int sleep_on_writer(void *unused)
{
    (void)unused;
    return send_letter(2, FOREVER);
}

static void reader_gather(void)
{
    sleeper_start(&sleeper, sleep_on_writer, NULL);
}

static void receive(void)
{
    OK(shmsync_channel_recv(readers[0], copy, sizeof(copy), &copy_size, FOREVER));
}

static void close_reader(void)
{
    shmsync_channel_close(readers[0]);
}

static bool has_made_room(void)
{
    const char *status = status_text();
    return !strstr(status, "\"sent\":2,") || !strstr(status, "\"rank\":0,\"behind\":2");
}

/* A send that fails as the channel breaks may have gone out. One that succeeds has. */
static bool receive_killed(void)
{
    bool room = has_made_room();

    victim_kill();
    bool sent = sleeper_join(&sleeper) == 0;
    CHECK_WOKEN(&sleeper, sent && room ? 0 : SHMSYNC_EPEERDIED);
    OK(letter_recv(readers[1], 1, size(), 0));
    bool received = letter_recv(readers[1], 2, size(), PATIENCE) == 0;
    CHECK(received ? room : !sent);
    CHECK_TOLD(shmsync_channel_poll(readers[1], 0, PATIENCE), SHMSYNC_EPEERDIED);
    CHECK_TOLD(send_letter(3, 0), SHMSYNC_EPEERDIED);
    return room;
}

/* The other reader's wake reaches the writer, which writes over letter 0 as soon as it may. */
static bool receive_stopped(void)
{
    bool room = has_made_room();

    OK(letter_recv(readers[1], 1, size(), 0));
    if (room)
        OK(sleeper_join(&sleeper));
    else
        FAILS(send_letter(3, 0), SHMSYNC_ETIMEDOUT, "victim");
    victim_resume();
    OK(sleeper_join(&sleeper));
    OK(letter_recv(readers[1], 2, size(), 0));
    return room;
}

static void receive_leave(void)
{
    CHECK_LETTER(((shmsync_piece){copy, copy_size}), 0, size());
    OK(letter_recv(readers[0], 1, size(), 0));
    OK(letter_recv(readers[0], 2, size(), 0));
    close_reader();
}

static const struct plot receiving = {
    .prepare = reader_prepare,
    .enter = reader_enter,
    .gather = reader_gather,
    .killed = receive_killed,
    .stopped = receive_stopped,
    .leave = receive_leave,
};

TEST(step_through_receiving_from_a_channel)
{
    static const struct scenario scenarios[] = {
        {"receive", &receiving, receive, .least = 100},
        {"receive more than the ring", &receiving, receive, .least = 100, .variant = LARGE},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* The channel goes on without it, unless it was the last. */
static void check_reader_closed(void)
{
    CHECK_WOKEN(&sleeper, scenario->variant & ALONE ? SHMSYNC_ECLOSED : 0);
    for (uint32_t number = 1; number <= 3 && !(scenario->variant & ALONE); number++) {
        OK(letter_recv(readers[1], number, size(), 0));
        OK(send_letter(number + 2, 0));
    }
}

static bool reader_close_killed(void)
{
    victim_kill();
    bool closed = sleeper_join(&sleeper) != SHMSYNC_EPEERDIED;

    victim_await_gone();
    if (closed)
        check_reader_closed();
    else
        CHECK_TOLD(send_letter(2, 0), SHMSYNC_EPEERDIED);
    return closed;
}

static bool reader_close_stopped(void)
{
    bool closed = !victim_is_listed("holders");

    victim_resume();
    check_reader_closed();
    return closed;
}

TEST(step_through_closing_a_channel)
{
    static const struct plot writer_closing = {.prepare = writer_prepare,
                                               .enter = writer_enter,
                                               .gather = writer_gather,
                                               .killed = writer_close_killed,
                                               .stopped = writer_close_stopped};
    static const struct plot reader_closing = {.prepare = reader_prepare,
                                               .enter = reader_enter,
                                               .gather = reader_gather,
                                               .killed = reader_close_killed,
                                               .stopped = reader_close_stopped};
    static const struct scenario scenarios[] = {
        {"close the writer", &writer_closing, close_writer, .least = 100},
        {"close a reader", &reader_closing, close_reader, .least = 100},
        {"close the last reader", &reader_closing, close_reader, .least = 100, .variant = ALONE},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
