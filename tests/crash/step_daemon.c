/*
 * The daemon is killed at every point of each request, of a repair and of its start. Each request
 * is one whose loss, or whose repetition, the actor would notice.
 */
#include <sys/socket.h>

#include "client/link/link.h"
#include "tests/crash/outage.h"

#define REASON "it gave up"
#define BUFFER_SIZE 4096

/* The actor is two members, so that one can watch what the other does. */
static shmsync_space *actor;
static shmsync_space *peer;

static shmsync_poller *changes;
static shmsync_sem *in;
static shmsync_sem *out;
static pid_t child;

static void enter(void)
{
    peer = attach("peer", 0);
    actor = attach("actor", 0);
}

static void watch_members(void)
{
    changes = open_poller(peer);
    OK(shmsync_poller_watch_members(changes, 0));
}

static void check_change(uint32_t change, const char *label)
{
    shmsync_event event = await_event(changes);
    OK(event.result);
    CHECK_EQ(event.change, change);
    CHECK_TEXT(event.member.label, label);
}

static void check_no_change(void)
{
    shmsync_event event;
    CHECK_EQ(shmsync_poller_next(changes, &event), 0);
}

/* How often `status` says this. */
static int status_mentions(const char *text)
{
    int count = 0;
    for (const char *rest = status_text(); (rest = strstr(rest, text)); rest++)
        count++;
    return count;
}

/* ---- HELLO and JOIN ---- */

static void attach_vital(void)
{
    actor = attach("actor", SHMSYNC_VITAL);
}

/* A first try that was taken for a member would have ended the space by leaving. */
static void attach_check(void)
{
    OK(shmsync_check(actor));
    CHECK_EQ(status_mentions("\"name\":\"default\""), 1);
    CHECK_EQ(status_mentions("\"vital\":true"), 1);
}

static void join_enter(void)
{
    peer = attach("peer", 0);
    watch_members();
}

static void join_check(void)
{
    attach_check();
    check_change(SHMSYNC_MEMBER_JOINED, "actor");
    check_no_change();
}

TEST(step_daemon_through_attaching)
{
    static const struct outage outages[] = {
        {"attach to a new space", NULL, attach_vital, attach_check, 40, 15, WHILE_SERVING},
        {"attach beside a member", join_enter, attach_vital, join_check, 24, 15, WHILE_SERVING},
    };
    SWEEP(outages);
}

/* ---- OPEN, REVIEW and UNLINK ---- */

/* Done twice, this would fail with EBUSY. */
static void open_only_signaler(void)
{
    out = open_signaler(actor, "s", 1, 0);
}

static void open_check(void)
{
    in = open_waiter(peer, "s", 0);
    OK(shmsync_sem_signal(out));
    CLOSE(out);
    CHECK_EQ(shmsync_sem_poll(in), 1);
    CHECK_EQ(shmsync_sem_poll(in), SHMSYNC_ECLOSED);
}

static void pair_enter(void)
{
    enter();
    open_only_signaler();
    in = open_waiter(peer, "s", 0);
}

static void renew_enter(void)
{
    pair_enter();
    OK(shmsync_sem_abort(out, NULL));
}

static void renew(void)
{
    OK(shmsync_sem_renew(out));
}

static void renew_check(void)
{
    CHECK_EQ(shmsync_sem_poll(in), SHMSYNC_EABORTED);
    open_check();
}

static void close_enter(void)
{
    enter();
    out = open_signaler(actor, "s", 1, SHMSYNC_TRANSIENT);
}

/* A close has no answer, but the daemon takes a member's messages in order. */
static void close_last(void)
{
    CLOSE(out);
    CHECK_EQ(shmsync_unlink(actor, "nothing"), SHMSYNC_ENOENT);
}

static void close_check(void)
{
    CHECK_EQ(status_mentions("\"name\":\"s\""), 0);
}

/* Done twice, this would fail with ENOENT. */
static void unlink_name(void)
{
    OK(shmsync_unlink(actor, "s"));
}

static void unlink_check(void)
{
    CHECK_EQ(shmsync_unlink(peer, "s"), SHMSYNC_ENOENT);
    OK(shmsync_sem_signal(out));
    CHECK_EQ(shmsync_sem_poll(in), 1);
}

TEST(step_daemon_through_opening_and_closing)
{
    static const struct outage outages[] = {
        {"open", enter, open_only_signaler, open_check, 8, 12, WHILE_SERVING},
        {"renew", renew_enter, renew, renew_check, 8, 12, WHILE_SERVING},
        {"close", close_enter, close_last, close_check, 10, 8, WHILE_SERVING},
        {"unlink", pair_enter, unlink_name, unlink_check, 8, 4, WHILE_SERVING},
    };
    SWEEP(outages);
}

/* ---- ABORT, BREAK, FAIL and EXPECT ---- */

static void check_reason(int code)
{
    CHECK_EQ(shmsync_sem_wait(in, PATIENCE), code);
    CHECK_FAULT(code, "actor", getpid());
    CHECK_TEXT(shmsync_last_fault()->reason, REASON);
}

static void abort_space(void)
{
    OK(shmsync_abort(actor, REASON));
    check_reason(SHMSYNC_EABORTED);
}

static void abort_sem(void)
{
    OK(shmsync_sem_abort(out, REASON));
    check_reason(SHMSYNC_EABORTED);
}

static void abandon_enter(void)
{
    peer = attach("peer", 0);
    in = open_waiter(peer, "s", 0);
    OK(shmsync_attach(NULL, &(shmsync_options){.label = "actor", .connect_timeout_ns = PATIENCE},
                      &actor));
    open_only_signaler();
}

/* It waits only so long for a daemon to take the reason. */
static void abandon(void)
{
    int64_t late = clock_now() + REASON_PATIENCE;

    shmsync_abandon(actor, REASON);
    if (clock_now() < late)
        check_reason(SHMSYNC_EPEERDIED);
    CHECK_EQ(shmsync_sem_wait(in, PATIENCE), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "actor", getpid());
}

static void expect_enter(void)
{
    CHILD(child)
        child_park();
    pair_enter();
}

static void expect(void)
{
    OK(shmsync_expect(actor, "child", child));
}

static void expect_check(void)
{
    CHECK_EQ(status_count("expected"), 1);
    child_kill(child);
    CHECK_EQ(shmsync_sem_wait(in, PATIENCE), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "child", child);
}

TEST(step_daemon_through_aborting_and_expecting)
{
    static const struct outage outages[] = {
        {"abort the space", pair_enter, abort_space, NULL, 10, 4, WHILE_SERVING},
        {"abort a semaphore", pair_enter, abort_sem, NULL, 8, 10, WHILE_SERVING},
        {"abandon", abandon_enter, abandon, NULL, 16, 10, WHILE_SERVING},
        {"expect", expect_enter, expect, expect_check, 12, 8, WHILE_SERVING},
    };
    SWEEP(outages);
}

/* ---- REPLACE ---- */

static shmsync_once *swapped;

static void replace_enter(void)
{
    enter();
    swapped = open_once(actor, "o");
    CHECK_EQ(shmsync_once_begin(swapped, 0), SHMSYNC_CHOSEN);
    OK(shmsync_once_publish(swapped, "the old value", sizeof("the old value")));
}

static void replace(void)
{
    char value[32];
    uint64_t generation;

    CHECK_EQ(shmsync_once_replace(swapped, 1, "the new value", sizeof("the new value")),
             SHMSYNC_CHOSEN);
    OK(shmsync_once_get(open_once(peer, "o"), value, sizeof(value), NULL, &generation));
    CHECK(generation == 2 && strcmp(value, "the new value") == 0);
}

TEST(step_daemon_through_replacing_a_value)
{
    static const struct outage outages[] = {
        {"replace", replace_enter, replace, NULL, 8, 4, WHILE_SERVING},
    };
    SWEEP(outages);
}

/* ---- DEPOSIT, FETCH and RESUME ---- */

static shmsync_buffer *made;
static shmsync_buffer *wanted;

static void publish_enter(void)
{
    void *data;

    enter();
    made = open_buffer(actor, "b", 0);
    wanted = open_buffer(peer, "b", 0);
    CHECK_EQ(shmsync_buffer_begin(made, 0), SHMSYNC_CHOSEN);
    OK(shmsync_buffer_allocate(made, BUFFER_SIZE, &data));
    memcpy(data, REASON, sizeof(REASON));
}

static void publish(void)
{
    OK(shmsync_buffer_publish(made, NULL, 0));
}

static void fetch_enter(void)
{
    publish_enter();
    publish();
}

/* It would be chosen if the daemon had given the buffer up for lost. */
static void fetch(void)
{
    const shmsync_view *view;

    OK(shmsync_buffer_begin(wanted, PATIENCE));
    OK(shmsync_buffer_view(wanted, &view));
    CHECK(view->size == BUFFER_SIZE && view->generation == 1);
    CHECK_TEXT(view->data, REASON);
}

/* Now only the member that fetched it can bring it back. */
static void fetch_check(void)
{
    CLOSE(made);
    wanted = open_buffer(actor, "b", 0);
    fetch();
}

TEST(step_daemon_through_buffers)
{
    static const struct outage outages[] = {
        {"publish", publish_enter, publish, fetch, 10, 5, WHILE_SERVING},
        {"fetch", fetch_enter, fetch, fetch_check, 8, 2, WHILE_SERVING},
        {"resume", fetch_enter, fetch, fetch_check, 24, 4, WHILE_RECONNECTING},
    };
    SWEEP(outages);
}

/* ---- The repair after a death, and after the last member ---- */

static shmsync_lock *lock;
static shmsync_once *begun;
static shmsync_once *bound;
static shmsync_barrier *barrier;

static void open_one_of_each(shmsync_space *space, uint32_t rank)
{
    lock = open_lock(space, "l", 1);
    begun = open_once(space, "begun");
    bound = open_once(space, "bound");
    barrier = open_barrier(space, "b", 2, rank, 0);
}

static void death_enter(void)
{
    CHILD(child) {
        shmsync_space *space = attach("victim", 0);
        open_one_of_each(space, 0);
        OK(shmsync_lock_acquire(lock, 0, NULL));
        CHECK_EQ(shmsync_once_begin(begun, 0), SHMSYNC_CHOSEN);
        CHECK_EQ(shmsync_once_begin(bound, 0), SHMSYNC_CHOSEN);
        OK(shmsync_once_publish_bound(bound, NULL, 0));
        OK(shmsync_sem_signal(open_signaler(space, "s", 1, 0)));
        child_park();
    }
    peer = attach("peer", 0);
    open_one_of_each(peer, 1);
    in = open_waiter(peer, "s", 0);
    OK(shmsync_sem_wait(in, PATIENCE));
    watch_members();
}

#define CHECK_BLAMES_CHILD(call, result) \
    (CHECK_EQ(call, result), CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", child))

/* The permit is taken as soon as it is free, so that a second repair would have one to spoil. */
static void death(void)
{
    child_kill(child);
    CHECK_BLAMES_CHILD(shmsync_lock_acquire(lock, PATIENCE, NULL), SHMSYNC_OWNER_DIED);
    CHECK_BLAMES_CHILD(shmsync_once_begin(begun, PATIENCE), SHMSYNC_OWNER_DIED);
    CHECK_BLAMES_CHILD(shmsync_once_begin(bound, PATIENCE), SHMSYNC_OWNER_DIED);
    check_change(SHMSYNC_MEMBER_DIED, "victim");
    check_change(SHMSYNC_MEMBER_GONE, "victim");
}

static void death_check(void)
{
    CHECK_BLAMES_CHILD(shmsync_sem_poll(in), SHMSYNC_EPEERDIED);
    CHECK_BLAMES_CHILD(shmsync_barrier_wait(barrier, 0), SHMSYNC_EPEERDIED);
    OK(shmsync_once_publish(begun, NULL, 0));
    OK(shmsync_once_publish(bound, NULL, 0));
    OK(shmsync_lock_release(lock, 0));
    OK(shmsync_lock_acquire(lock, 0, NULL));
    check_no_change();
}

static void vital_death_enter(void)
{
    peer = attach("peer", 0);
    in = open_waiter(peer, "s", 0);
    watch_members();
    CHILD(child) {
        attach("victim", SHMSYNC_VITAL);
        child_park();
    }
    check_change(SHMSYNC_MEMBER_JOINED, "victim");
}

static void vital_death(void)
{
    child_kill(child);
    CHECK_BLAMES_CHILD(shmsync_sem_wait(in, PATIENCE), SHMSYNC_EPEERDIED);
    check_change(SHMSYNC_MEMBER_DIED, "victim");
    check_change(SHMSYNC_MEMBER_GONE, "victim");
}

static void last_enter(void)
{
    actor = attach("actor", 0);
    OK(shmsync_atomic_store(open_atomic(actor, "a", 0), 1));
}

static void last_detach(void)
{
    rig_close_all();
    SOON(rig_regions("arena", NULL) == 1);
}

static void last_check(void)
{
    CHECK_EQ(load(open_atomic(attach("next", 0), "a", 0)), 0);
}

TEST(step_daemon_through_repairs)
{
    static const struct outage outages[] = {
        {"death", death_enter, death, death_check, 24, 30, WHILE_SERVING},
        {"death of a vital member", vital_death_enter, vital_death, check_no_change, 20, 15,
         WHILE_SERVING},
        {"last detach", last_enter, last_detach, last_check, 24, 10, WHILE_SERVING},
    };
    SWEEP(outages);
}

TEST(step_daemon_through_its_start)
{
    static const struct outage outages[] = {
        {"start", death_enter, death, death_check, 200, 30, WHILE_STARTING},
    };
    SWEEP(outages);
}

/* ---- The mark and the end of a holder that is the only member ---- */

/* The next member opens the first two while the holder runs, and the others when it is gone. */
static const struct {
    const char *name;
    uint32_t flags;
} held[] = {
    {"wanted", 0},
    {"wanted, transient", SHMSYNC_TRANSIENT},
    {"forgotten", 0},
    {"forgotten, transient", SHMSYNC_TRANSIENT},
};
#define WANTED 2

static int holder_line;

static shmsync_lock *held_open(shmsync_space *space, size_t index)
{
    shmsync_lock *opened;
    OK(shmsync_lock_open(space, held[index].name, 1, held[index].flags, &opened));
    return opened;
}

static void line_pass(int line)
{
    char turn = 0;
    CHECK_EQ(write(line, &turn, 1), 1);
    CHECK_EQ(read(line, &turn, 1), 1);
}

static void holder_enter(void)
{
    int ends[2];
    char turn;

    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHILD(child) {
        shmsync_space *space = attach("victim", 0);
        for (size_t i = 0; i < COUNT_OF(held); i++)
            OK(shmsync_lock_acquire(held_open(space, i), 0, NULL));
        line_pass(ends[1]);
        shmsync_report_crash(space, SIGABRT);
        line_pass(ends[1]);
    }
    holder_line = ends[0];
    CHECK_EQ(read(holder_line, &turn, 1), 1);
}

/* The daemon applies a mark before it answers an attach, and this one does not keep the space. */
static void holder_mark(void)
{
    shmsync_options options = {.flags = SHMSYNC_JOIN, .connect_timeout_ns = PATIENCE};

    line_pass(holder_line);
    CHECK_BLAMES_CHILD(shmsync_attach(NULL, &options, &peer), SHMSYNC_EPEERDIED);
}

static void check_fresh_from(size_t first)
{
    for (size_t i = first; i < COUNT_OF(held); i++) {
        lock = held_open(peer, i);
        OK(shmsync_lock_acquire(lock, 0, NULL));
        shmsync_lock_close(lock);
    }
}

static void holder_mark_check(void)
{
    shmsync_lock *locks[WANTED];

    peer = attach("next", 0);
    for (size_t i = 0; i < WANTED; i++) {
        locks[i] = held_open(peer, i);
        FAILS(shmsync_lock_acquire(locks[i], 0, NULL), SHMSYNC_ETIMEDOUT, "victim");
    }
    child_kill(child);
    for (size_t i = 0; i < WANTED; i++) {
        CHECK_BLAMES_CHILD(shmsync_lock_acquire(locks[i], PATIENCE, NULL), SHMSYNC_OWNER_DIED);
        shmsync_lock_close(locks[i]);
    }
    check_fresh_from(WANTED);
}

static void holder_end_enter(void)
{
    holder_enter();
    holder_mark();
}

static void holder_end(void)
{
    child_kill(child);
    SOON(rig_regions("arena", NULL) == 1);
}

static void holder_end_check(void)
{
    peer = attach("next", 0);
    check_fresh_from(0);
}

TEST(step_daemon_through_a_sole_holders_death)
{
    static const struct outage outages[] = {
        {"mark", holder_enter, holder_mark, holder_mark_check, 16, 30, WHILE_SERVING},
        {"end", holder_end_enter, holder_end, holder_end_check, 16, 30, WHILE_SERVING},
    };
    SWEEP(outages);
}

TEST(step_daemon_through_its_start_after_a_sole_holders_mark)
{
    static const struct outage outages[] = {
        {"start", holder_enter, holder_mark, holder_mark_check, 200, 30, WHILE_STARTING},
    };
    SWEEP(outages);
}
