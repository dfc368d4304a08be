/* The daemon is killed, stopped or robbed of its regions. */
#include <fcntl.h>
#include <sys/stat.h>

#include "shm/catalog.h"
#include "tests/support/test.h"

struct traffic {
    _Atomic bool stop;
    _Atomic uint64_t trips;
    _Atomic uint64_t requests;
    _Atomic uint64_t visits;
};

static void ping_pong(struct traffic *traffic, bool leader)
{
    shmsync_space *space = attach("player", SHMSYNC_VITAL);
    shmsync_sem *out = open_signaler(space, leader ? "ping" : "pong", 1, 0);
    shmsync_sem *in = open_waiter(space, leader ? "pong" : "ping", 0);

    while (leader && !traffic->stop) {
        OK(shmsync_sem_signal(out));
        OK(shmsync_sem_wait(in, FOREVER));
        CHECK_EQ(value_of(in), ++traffic->trips);
    }
    while (!leader && shmsync_sem_wait(in, FOREVER) == 0)
        OK(shmsync_sem_signal(out));
    CHECK(leader || shmsync_last_fault()->code == SHMSYNC_ECLOSED);
}

/* Done twice, the open would give EBUSY and the unlink ENOENT. Lost, the count would not be 0. */
static void make_requests(struct traffic *traffic)
{
    shmsync_space *space =
        attach_with("requests", (shmsync_options){.connect_timeout_ns = FOREVER});

    while (!traffic->stop) {
        shmsync_sem *sem;
        OK(shmsync_sem_open_signaler(space, "s", 1, 0, &sem));
        CHECK_EQ(value_of(sem), 0);
        OK(shmsync_sem_signal(sem));
        OK(shmsync_unlink(space, "s"));
        shmsync_sem_close(sem);
        traffic->requests++;
    }
}

static void visit(struct traffic *traffic)
{
    while (!traffic->stop) {
        shmsync_space *space =
            attach_with("visits", (shmsync_options){.connect_timeout_ns = FOREVER});
        shmsync_atomic *mark = open_atomic(space, "mark", 0);
        CHECK_EQ(load(mark), 0);
        OK(shmsync_atomic_store(mark, 1));
        rig_close_all();
        traffic->visits++;
    }
}

TEST(restart_in_mid_traffic_fails_no_call)
{
    struct traffic *traffic = shared_alloc(sizeof(*traffic));
    uint64_t seed = 4;
    pid_t pids[4];

    CHILD(pids[0])
        ping_pong(traffic, true);
    CHILD(pids[1])
        ping_pong(traffic, false);
    CHILD(pids[2])
        make_requests(traffic);
    CHILD(pids[3])
        visit(traffic);

    for (int round = 0; round < 150; round++) {
        uint64_t requests = traffic->requests + random_next(&seed) % 20;
        uint64_t visits = traffic->visits + (uint64_t)round % 2;
        EVENTUALLY(traffic->trips && traffic->requests >= requests && traffic->visits >= visits);

        CHECK_EQ(daemon_stop(round % 10 ? SIGKILL : SIGTERM), round % 10 ? SIGKILL : 0);
        uint64_t trips = traffic->trips;
        EVENTUALLY(traffic->trips > trips);
        daemon_start();
    }
    traffic->stop = true;
    children_join(pids, COUNT_OF(pids));
}

TEST(restart_reports_a_death_in_the_gap_and_keeps_a_stopped_member)
{
    shmsync_space *space = attach("waiter", 0);
    shmsync_sem *from[] = {open_waiter(space, "dead", 0), open_waiter(space, "stopped", 0)};
    pid_t pids[2];

    for (int i = 0; i < 2; i++) {
        CHILD(pids[i]) {
            const char *name = i ? "stopped" : "dead";
            OK(shmsync_sem_signal(open_signaler(attach(name, 0), name, 1, 0)));
            child_park();
        }
        OK(shmsync_sem_wait(from[i], FOREVER));
    }
    child_stop(pids[1]);
    daemon_stop(SIGKILL);
    child_kill(pids[0]);

    daemon_start();
    CHECK_EQ(shmsync_sem_poll(from[0]), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "dead", pids[0]);
    CHECK_EQ(shmsync_sem_poll(from[1]), 0);
    CHECK_EQ(status_count("members"), 2);

    child_kill(pids[1]);
    CHECK_EQ(shmsync_sem_wait(from[1], FOREVER), SHMSYNC_EPEERDIED);
}

TEST(restart_applies_closes_and_detaches_from_the_gap)
{
    shmsync_space *space = attach("stays", 0);
    shmsync_atomic *transient = open_atomic(space, "t", SHMSYNC_TRANSIENT);
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_space *leaver = attach("leaves", SHMSYNC_VITAL);

    daemon_stop(SIGKILL);
    CLOSE(transient);
    CLOSE(leaver);
    daemon_start();

    CHECK_EQ(shmsync_sem_poll(in), SHMSYNC_ECLOSED);
    CHECK_FAULT(SHMSYNC_ECLOSED, "leaves", getpid());
    CHECK_EQ(shmsync_unlink(space, "t"), SHMSYNC_ENOENT);
}

TEST(restart_keeps_persistent_objects_with_no_member)
{
    shmsync_space *space = attach("a", 0);
    shmsync_once *once;
    char text[8];

    OK(shmsync_once_open(space, "o", SHMSYNC_PERSIST, &once));
    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    OK(shmsync_once_publish(once, "kept", 5));
    shmsync_once_close(once);
    CLOSE(space);
    OK(daemon_stop(SIGTERM));
    daemon_start();
    daemon_restart();

    space = attach("b", 0);
    OK(shmsync_once_get(open_once(space, "o"), text, sizeof(text), NULL, NULL));
    OK(strcmp(text, "kept"));
    OK(shmsync_unlink(space, "o"));
}

TEST(request_that_timed_out_is_undone)
{
    shmsync_space *space = attach_with(NULL, (shmsync_options){.connect_timeout_ns = SHMSYNC_NONE});
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_sem *out;

    child_stop(daemon_pid);
    FAILS(shmsync_sem_open_signaler(space, "s", 1, 0, &out), SHMSYNC_ENODAEMON, "does not answer");
    OK(kill(daemon_pid, SIGCONT));

    OK(shmsync_sem_signal(open_signaler(space, "s", 2, 0)));
    CHECK_EQ(shmsync_sem_poll(in), 1);

    child_stop(daemon_pid);
    CHECK_EQ(shmsync_sem_open(space, "new", SHMSYNC_PERSIST, &out), SHMSYNC_ENODAEMON);
    OK(kill(daemon_pid, SIGCONT));
    CHECK_EQ(shmsync_unlink(space, "new"), SHMSYNC_ENOENT);
}

TEST(restart_keeps_a_member_that_has_dropped_its_privileges)
{
    pid_t pid;

    if (geteuid() != 0)
        test_skip("changing the user needs root");
    OK(chmod(rig_dir, 0755));
    CHILD(pid) {
        shmsync_space *space = attach("server", 0);
        OK(setuid(65534));
        step_post();
        step_await(2);
        open_waiter(space, "s", 0);
    }
    step_await(1);
    daemon_restart();
    step_post();
    child_join(pid);
}

TEST(restart_without_the_regions_ends_the_space_for_its_members)
{
    pid_t pid;

    CHILD(pid) {
        shmsync_space *space = attach("a", 0);
        shmsync_sem *sem = open_waiter(space, "s", 0);
        FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EABORTED, "no longer has its shared memory");
        CHECK_EQ(shmsync_sem_open(space, "t", 0, &sem), SHMSYNC_EABORTED);
    }
    await_waits(1);
    CHECK_EQ(rig_regions("arena", remove_region), 1);
    daemon_restart();
    child_join(pid);
}

static uint32_t new_version;

static void set_version(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    CHECK_EQ(pwrite(fd, &new_version, 4, offsetof(struct catalog_header, version)), 4);
}

TEST(daemon_refuses_an_unknown_layout_and_destroys_nothing)
{
    shmsync_space *space = attach("a", 0);

    OK(shmsync_atomic_store(open_atomic(space, "n", 0), 8));
    daemon_stop(SIGKILL);
    new_version = 99;
    rig_regions("catalog", set_version);
    CHECK_EQ(shell("shmsyncd"), 1 << 8);
    CHECK_TEXT(shell_output, "layout version 99");

    new_version = LAYOUT_VERSION;
    rig_regions("catalog", set_version);
    daemon_start();
    CHECK_EQ(load(open_atomic(space, "n", 0)), 8);
}

static void truncate_file(const char *path)
{
    OK(truncate(path, 0));
}

TEST(truncated_arena_aborts_that_space_alone)
{
    pid_t pid;

    CHILD(pid)
        FAILS(shmsync_sem_wait(open_waiter(attach("a", 0), "s", 0), FOREVER), SHMSYNC_EABORTED,
              "truncated");
    await_waits(1);
    child_stop(pid); /* or it might get SIGBUS before the daemon has restored the size */
    rig_regions("arena", truncate_file);
    shmsync_space *other = attach_with("other", (shmsync_options){0});

    EVENTUALLY(status_count("members") == 1);
    OK(kill(pid, SIGCONT));
    child_join(pid);
    CHECK_EQ(shmsync_sem_poll(open_waiter(other, "s", 0)), 0);
}

/* Enough members come and go first that their records are being reused, from the lowest. */
TEST(a_restart_keeps_the_names_of_the_latest_dead)
{
    shmsync_lock *lock = open_lock(attach("heir", 0), "lock", 1);
    pid_t holder;

    for (int i = 0; i < EVENT_CAPACITY / 2 + 8; i++)
        CLOSE(attach("passer", 0));
    CHILD(holder) {
        OK(shmsync_lock_acquire(open_lock(attach("holder", 0), "lock", 1), 0, NULL));
        step_post();
        child_park();
    }
    step_await(1);
    child_kill(holder);
    EVENTUALLY(rig_regions("member*", NULL) == 1);

    daemon_restart();
    for (int i = 0; i < 64; i++)
        CLOSE(attach("passer", 0));
    EVENTUALLY(rig_regions("member*", NULL) == 1);
    CHECK_EQ(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_OWNER_DIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "holder", holder);
}
