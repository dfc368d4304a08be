/* Spaces, members and the lifetimes of objects. */
#include <stdio.h>
#include <sys/stat.h>

#include "tests/support/test.h"

static int try_attach(uint32_t flags)
{
    shmsync_space *space;
    int result = shmsync_attach(NULL, &(shmsync_options){.flags = flags}, &space);
    shmsync_detach(space);
    return result;
}

static pid_t start_member(const char *label, uint32_t flags)
{
    int before = status_count("members");
    pid_t pid;

    CHILD(pid) {
        attach(label, flags);
        child_park();
    }
    EVENTUALLY(status_count("members") > before);
    return pid;
}

TEST(space_name_and_label_have_defaults)
{
    attach_with(NULL, (shmsync_options){0});
    CHECK_TEXT(status_text(), "{\"name\":\"default\",");
    CHECK_TEXT(status_text(), "\"label\":\"shmsync-tests\"");

    setenv("SHMSYNC_SPACE", "from-env", true);
    OK(shmsync_atomic_store(open_atomic(attach("a", 0), "n", 0), 1));
    CHECK_EQ(load(open_atomic(attach_with("from-env", (shmsync_options){0}), "n", 0)), 1);
    CHECK_EQ(load(open_atomic(attach_with("other", (shmsync_options){0}), "n", 0)), 0);
}

TEST(space_starts_afresh_as_soon_as_its_last_member_has_left)
{
    for (uint64_t round = 0; round < 200; round++) {
        shmsync_space *space = attach("a", 0);
        shmsync_atomic *plain = open_atomic(space, "plain", 0);
        shmsync_atomic *kept = open_atomic(space, "kept", round < 100 ? SHMSYNC_PERSIST : 0);

        CHECK_EQ(load(plain), 0);
        CHECK_EQ(load(kept), round <= 150 ? round : 0);
        OK(shmsync_atomic_store(plain, 1));
        OK(shmsync_atomic_store(kept, round + 1));
        if (round == 150)
            OK(shmsync_unlink(space, "kept"));
        rig_close_all();
    }
}

TEST(object_outlives_its_handles_unless_it_is_transient)
{
    shmsync_space *space = attach("a", 0);
    shmsync_space *other = attach("b", 0);

    for (uint64_t round = 0; round < 200; round++) {
        shmsync_atomic *plain = open_atomic(round % 2 ? space : other, "plain", 0);
        shmsync_atomic *first = open_atomic(round % 2 ? space : other, "t", SHMSYNC_TRANSIENT);
        shmsync_atomic *second = open_atomic(space, "t", 0);

        CHECK_EQ(load(plain), round);
        CHECK_EQ(load(first), 0);
        OK(shmsync_atomic_add(plain, 1, NULL));
        OK(shmsync_atomic_store(first, 1));
        CLOSE(first);
        first = open_atomic(other, "t", 0);
        CHECK_EQ(load(first), 1);
        CLOSE(plain);
        CLOSE(first);
        CLOSE(second);
    }
    CHECK_EQ(status_count("objects"), 1);
}

TEST(handles_outlive_an_unlink)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_sem *in = open_waiter(space, "s", 0);

    OK(shmsync_unlink(space, "s"));
    FAILS(shmsync_unlink(space, "s"), SHMSYNC_ENOENT, "no object 's'");
    shmsync_atomic *namesake = open_atomic(space, "s", 0);
    OK(shmsync_sem_signal(out));
    OK(shmsync_sem_wait(in, 0));
    CHECK_EQ(load(namesake), 0);
}

static void check_small(const char *path)
{
    struct stat status;
    OK(stat(path, &status));
    CHECK(status.st_size <= 128 << 10);
}

TEST(slots_are_reused_and_start_from_zero)
{
    shmsync_space *space = attach("a", 0);

    for (int round = 0; round < 5000; round++) {
        shmsync_once *once;
        OK(shmsync_once_open(space, "o", SHMSYNC_TRANSIENT, &once));
        CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
        OK(shmsync_once_publish(once, "x", 1));
        shmsync_once_close(once);
    }
    CHECK_EQ(rig_regions(".catalog", check_small) + rig_regions(".arena", check_small), 2);
}

TEST(observer_keeps_nothing_alive)
{
    shmsync_space *observer = attach("observer", SHMSYNC_OBSERVER);
    shmsync_space *space = attach("a", 0);
    shmsync_sem *watched = open_waiter(observer, "s", 0);

    OK(shmsync_sem_signal(open_signaler(space, "s", SHMSYNC_ANYONE, 0)));
    CLOSE(space);
    OK(shmsync_sem_wait(watched, 0));
    FAILS(shmsync_sem_wait(watched, FOREVER), SHMSYNC_ECLOSED, "the last member left");
    FAILS(try_attach(SHMSYNC_JOIN), SHMSYNC_ENOENT, "no member to join");
    CHECK_EQ(value_of(open_waiter(attach("b", 0), "s", 0)), 0);
}

TEST(join_never_starts_a_space_and_gives_its_last_fault)
{
    FAILS(try_attach(SHMSYNC_JOIN), SHMSYNC_ENOENT, "SHMSYNC_JOIN");
    CHECK_TEXT(status_text(), "\"spaces\":[]");

    pid_t pid = start_member("leader", 0);
    OK(try_attach(SHMSYNC_JOIN));
    child_kill(pid);
    CHECK_EQ(try_attach(SHMSYNC_JOIN), SHMSYNC_EPEERDIED);
    daemon_restart();
    CHECK_EQ(try_attach(SHMSYNC_JOIN), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "leader", pid);

    OK(try_attach(0));
    CHECK_EQ(try_attach(SHMSYNC_JOIN), SHMSYNC_ENOENT);
}

TEST(vital_members_death_ends_the_space_until_all_have_left)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    shmsync_sem *watched =
        open_waiter(attach("observer", SHMSYNC_OBSERVER), "kept", SHMSYNC_PERSIST);
    pid_t pid = start_member("rank3", SHMSYNC_VITAL);

    OK(kill(pid, SIGKILL));
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED, "space 'default' has ended: rank3");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "rank3", pid);
    child_reap(pid);

    OK(shmsync_sem_signal(sem));
    OK(shmsync_sem_wait(sem, FOREVER));
    CHECK_EQ(shmsync_sem_poll(sem), SHMSYNC_EPEERDIED);
    FAILS(try_attach(0), SHMSYNC_EPEERDIED, "until its last member has left");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "rank3", pid);

    CLOSE(space);
    space = attach("b", 0);
    CHECK_EQ(shmsync_sem_poll(open_waiter(space, "s", 0)), 0);
    CHECK_EQ(shmsync_sem_poll(watched), SHMSYNC_EPEERDIED);
    OK(shmsync_unlink(space, "kept"));
}

TEST(vital_members_detach_ends_the_space)
{
    shmsync_once *once = open_once(attach("a", 0), "o");

    CLOSE(attach("rank0", SHMSYNC_VITAL));
    FAILS(shmsync_once_wait(once, FOREVER), SHMSYNC_ECLOSED, "rank0");
    CHECK_FAULT(SHMSYNC_ECLOSED, "rank0", getpid());
    CHECK_EQ(try_attach(0), SHMSYNC_ECLOSED);
}

TEST(abort_keeps_its_first_reason)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *sem = open_waiter(space, "s", 0);
    int64_t before = clock_wall();

    OK(shmsync_abort(attach("b", 0), "out of\nmemory \xff"));
    OK(shmsync_abort(space, "second"));
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EABORTED, "aborted it: out of memory ?");
    CHECK_FAULT(SHMSYNC_EABORTED, "b", getpid());
    OK(strcmp(shmsync_last_fault()->reason, "out of memory ?"));
    CHECK(shmsync_last_fault()->time_ns >= before);

    CHECK_EQ(shmsync_unlink(space, "nothing"), SHMSYNC_ENOENT);
    CHECK(!shmsync_last_fault());
}

TEST(detach_gives_up_what_is_held_and_leaves_handles_closed)
{
    shmsync_space *other = attach("other", 0);
    shmsync_sem *in = open_waiter(other, "s", 0);
    shmsync_once *heir = open_once(other, "o");
    shmsync_lock *next = open_lock(other, "l", 1);
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_once *once = open_once(space, "o");
    shmsync_lock *lock = open_lock(space, "l", 1);
    shmsync_atomic *atomic = open_atomic(space, "n", 0);

    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    OK(shmsync_lock_acquire(lock, 0, NULL));
    child_stop(daemon_pid);
    CLOSE(space);

    CHECK_EQ(shmsync_sem_poll(in), SHMSYNC_ECLOSED);
    CHECK_EQ(shmsync_once_begin(heir, 0), SHMSYNC_CHOSEN);
    OK(shmsync_lock_acquire(next, 0, NULL));
    FAILS(shmsync_sem_signal(out), SHMSYNC_ECLOSED, "has detached");
    CHECK_EQ(shmsync_once_publish(once, "", 0), SHMSYNC_ECLOSED);
    CHECK_EQ(shmsync_lock_release(lock, 0), SHMSYNC_ECLOSED);
    CHECK_EQ(shmsync_atomic_store(atomic, 1), SHMSYNC_ECLOSED);
    OK(kill(daemon_pid, SIGCONT));
}

/* There are more closes than the socket has room for notices. */
TEST(close_does_not_wait_for_a_stopped_daemon_and_is_not_lost)
{
    shmsync_space *space = attach("a", 0);
    static shmsync_atomic *atomics[3000];

    for (size_t i = 0; i < COUNT_OF(atomics); i++) {
        char name[32];
        snprintf(name, sizeof(name), "n%zu", i);
        atomics[i] = open_atomic(space, name, SHMSYNC_TRANSIENT);
    }
    child_stop(daemon_pid);
    for (size_t i = 0; i < COUNT_OF(atomics); i++)
        CLOSE(atomics[i]);
    OK(kill(daemon_pid, SIGCONT));
    CHECK_EQ(shmsync_unlink(space, "n2999"), SHMSYNC_ENOENT);
}

TEST(members_are_listed_oldest_first)
{
    shmsync_space *space = attach("first", 0);
    pid_t second = start_member("second", SHMSYNC_OBSERVER);
    pid_t third = start_member("third", 0);
    shmsync_member members[3];
    size_t count;

    FAILS(shmsync_members(space, NULL, 0, &count), SHMSYNC_ERANGE, "has 3 members");
    OK(shmsync_members(space, members, 3, &count));
    CHECK(count == 3 && members[0].pid == getpid() && members[2].pid == third);
    CHECK(strcmp(members[1].label, "second") == 0 && members[1].flags == SHMSYNC_OBSERVER);

    daemon_stop(SIGKILL);
    child_kill(second);
    OK(shmsync_members(space, members, 3, &count));
    CHECK(count == 2 && members[1].pid == third);
    child_kill(third);
}

static void check_expected_child_ends_the_space(bool restart)
{
    shmsync_space *space = attach("launcher", 0);
    shmsync_sem *sem = open_waiter(space, "s", 0);
    pid_t pid;

    CHILD(pid) {
        step_await(1);
        _exit(3);
    }
    OK(shmsync_expect(space, "rank1", pid));
    CHECK_EQ(status_number("expected", "pid"), pid);
    if (restart)
        daemon_stop(SIGKILL);
    step_post();
    if (restart)
        daemon_start();

    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED, "never attached");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "rank1", pid);
    CHECK_EQ(shmsync_last_fault()->exit_status, 3);
    child_reap(pid);
    FAILS(shmsync_expect(space, "rank1", pid), SHMSYNC_ENOENT, "no process");
}

TEST(expected_child_that_never_attaches_ends_the_space)
{
    check_expected_child_ends_the_space(false);
}

TEST(expected_child_is_watched_across_a_daemon_restart)
{
    check_expected_child_ends_the_space(true);
}

TEST(expected_child_that_attaches_is_an_ordinary_member)
{
    shmsync_space *space = attach("launcher", 0);
    pid_t prompt;
    pid_t early;

    CHILD(early) {
        CLOSE(attach("early", 0));
        step_post();
    }
    CHILD(prompt) {
        step_await(2);
        attach("prompt", 0);
    }
    step_await(1);
    OK(shmsync_expect(space, "early", early));
    OK(shmsync_expect(space, "prompt", prompt));
    step_post();
    child_join(early);
    child_join(prompt);

    CHECK_EQ(status_count("expected"), 0);
    CHECK_EQ(shmsync_sem_poll(open_waiter(space, "s", 0)), 0);
}

TEST(expected_children_may_share_a_label)
{
    shmsync_space *space = attach("worker", 0);
    pid_t crasher;
    pid_t prompt;

    CHILD(crasher)
        child_park();
    CHILD(prompt) {
        step_await(1);
        attach("worker", 0);
    }
    FAILS(shmsync_expect(attach("o", SHMSYNC_OBSERVER), "worker", prompt), SHMSYNC_EPERM,
          "observer");
    OK(shmsync_expect(space, "worker", crasher));
    OK(shmsync_expect(space, "worker", prompt));
    step_post();
    child_join(prompt);

    child_kill(crasher);
    CHECK_EQ(shmsync_sem_wait(open_waiter(space, "s", 0), FOREVER), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "worker", crasher);
}

TEST(member_knows_its_id_and_can_open_only_what_exists)
{
    shmsync_space *space = attach("a", 0);
    shmsync_atomic *atomic;
    shmsync_member member;
    size_t count;
    uint64_t id;

    OK(shmsync_members(space, &member, 1, &count));
    OK(shmsync_member_id(space, &id));
    CHECK_EQ(id, member.id);
    FAILS(shmsync_atomic_open(space, "n", SHMSYNC_EXISTING, &atomic), SHMSYNC_ENOENT,
          "no atomic 'n'");
    OK(shmsync_atomic_store(open_atomic(space, "n", 0), 5));
    CHECK_EQ(load(open_atomic(space, "n", SHMSYNC_EXISTING)), 5);
}
