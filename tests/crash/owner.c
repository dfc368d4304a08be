/* A name stays for as long as its object may have an owner, although nobody else has it open. */
#include "tests/support/test.h"

static const uint32_t lifetimes[] = {0, SHMSYNC_TRANSIENT, SHMSYNC_PERSIST};

/* A lock, a once or a buffer. */
struct kind {
    void *(*open)(shmsync_space *space, uint32_t flags);
    int (*take)(void *handle, int64_t timeout);
    int taken; /* its result without news */
};

static void lock_close(void *lock)
{
    shmsync_lock_close(lock);
}

static void *lock_open(shmsync_space *space, uint32_t flags)
{
    shmsync_lock *lock;
    OK(shmsync_lock_open(space, "x", 1, flags, &lock));
    return rig_track(lock, lock_close);
}

static int lock_take(void *lock, int64_t timeout)
{
    return shmsync_lock_acquire(lock, timeout, NULL);
}

static void once_close(void *once)
{
    shmsync_once_close(once);
}

static void *once_open(shmsync_space *space, uint32_t flags)
{
    shmsync_once *once;
    OK(shmsync_once_open(space, "x", flags, &once));
    return rig_track(once, once_close);
}

static int once_take(void *once, int64_t timeout)
{
    return shmsync_once_begin(once, timeout);
}

static void *buffer_open(shmsync_space *space, uint32_t flags)
{
    return open_buffer(space, "x", flags);
}

static int buffer_take(void *buffer, int64_t timeout)
{
    return shmsync_buffer_begin(buffer, timeout);
}

static const struct kind kinds[] = {
    {lock_open, lock_take, 0},
    {once_open, once_take, SHMSYNC_CHOSEN},
    {buffer_open, buffer_take, SHMSYNC_CHOSEN},
};

/* Runs a case for each kind and lifetime. */
static void for_all(void (*run)(const struct kind *kind, uint32_t lifetime))
{
    for (size_t i = 0; i < COUNT_OF(kinds) * COUNT_OF(lifetimes); i++) {
        run(&kinds[i % COUNT_OF(kinds)], lifetimes[i / COUNT_OF(kinds)]);
        rig_close_all();
        shmsync_unlink(attach("tidy", 0), "x");
        rig_close_all();
        EVENTUALLY(rig_regions("", NULL) == 0);
    }
}

/* A member that is marked, and still runs. It takes the object before the mark, or after it. */
static pid_t dying_owner(const struct kind *kind, uint32_t lifetime, uint32_t flags, bool late)
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        shmsync_space *space = attach("dying", flags);
        void *handle = kind->open(space, lifetime);
        if (!late)
            CHECK_EQ(kind->take(handle, 0), kind->taken);
        shmsync_report_crash(space, 0);
        if (late) {
            status_text(); /* the daemon has acted on the mark */
            CHECK_EQ(kind->take(handle, 0), kind->taken);
        }
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

static void check_passes_on_at_its_end(const struct kind *kind, uint32_t lifetime, pid_t owner)
{
    void *handle = kind->open(attach("next", 0), lifetime);

    FAILS(kind->take(handle, 0), SHMSYNC_ETIMEDOUT, "held by dying");
    child_kill(owner);
    CHECK_EQ(kind->take(handle, FOREVER), SHMSYNC_OWNER_DIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "dying", owner);
}

static void dies_alone(const struct kind *kind, uint32_t lifetime)
{
    check_passes_on_at_its_end(kind, lifetime, dying_owner(kind, lifetime, 0, false));
}

TEST(owner_that_dies_alone_keeps_the_name_until_it_is_gone)
{
    for_all(dies_alone);
}

static void takes_late(const struct kind *kind, uint32_t lifetime)
{
    pid_t owner = dying_owner(kind, lifetime, SHMSYNC_VITAL, true);
    daemon_restart();
    check_passes_on_at_its_end(kind, lifetime, owner);
}

TEST(owner_that_took_after_its_mark_keeps_the_name_through_the_spaces_end_and_a_restart)
{
    for_all(takes_late);
}

static void others_come_and_go(const struct kind *kind, uint32_t lifetime)
{
    shmsync_space *before = attach("before", 0);
    void *handle = kind->open(before, lifetime);
    pid_t owner = dying_owner(kind, lifetime, 0, false);

    CLOSE(handle);
    CLOSE(before);
    kind->open(attach("between", 0), lifetime);
    rig_close_all();
    check_passes_on_at_its_end(kind, lifetime, owner);
}

TEST(owner_keeps_the_name_when_another_closes_last)
{
    for_all(others_come_and_go);
}

static void observer_owns(const struct kind *kind, uint32_t lifetime)
{
    shmsync_space *member = attach("member", 0);
    void *members = kind->open(member, lifetime);
    pid_t observer;

    steps_reset();
    CHILD(observer) {
        CHECK_EQ(kind->take(kind->open(attach("dying", SHMSYNC_OBSERVER), lifetime), 0),
                 kind->taken);
        step_post();
        child_park();
    }
    step_await(1);
    CLOSE(members);
    CLOSE(member);
    check_passes_on_at_its_end(kind, lifetime, observer);
}

TEST(owner_that_is_an_observer_keeps_the_name_when_the_last_member_leaves)
{
    for_all(observer_owns);
}

static void nobody_opens(const struct kind *kind, uint32_t lifetime)
{
    child_kill(dying_owner(kind, lifetime, 0, false));
    CHECK_EQ(kind->take(kind->open(attach("next", 0), lifetime), 0),
             lifetime == SHMSYNC_PERSIST ? SHMSYNC_OWNER_DIED : kind->taken);
}

TEST(owner_that_has_been_reaped_holds_up_no_new_job)
{
    for_all(nobody_opens);
}

TEST(owner_keeps_nothing_else_for_the_next_job)
{
    pid_t pid;

    CHILD(pid) {
        shmsync_space *space = attach("dying", 0);
        shmsync_once *done = open_once(space, "done");
        OK(shmsync_lock_acquire(open_lock(space, "held", 1), 0, NULL));
        OK(shmsync_atomic_store(open_atomic(space, "count", 0), 7));
        CHECK_EQ(shmsync_once_begin(done, 0), SHMSYNC_CHOSEN);
        OK(shmsync_once_publish(done, "stale", 5));
        shmsync_report_crash(space, 0);
        step_post();
        child_park();
    }
    step_await(1);

    shmsync_space *space = attach("next", 0);
    CHECK_EQ(load(open_atomic(space, "count", 0)), 0);
    CHECK_EQ(shmsync_once_begin(open_once(space, "done"), 0), SHMSYNC_CHOSEN);
    CHECK_EQ(status_count("objects"), 3);
    child_kill(pid);
    EVENTUALLY(status_count("objects") == 2);
}
