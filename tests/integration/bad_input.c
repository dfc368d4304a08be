/* Each error names its cause and its remedy, and changes nothing. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "shm/wire.h"
#include "tests/support/test.h"

static int try_attach(const char *name, shmsync_options options)
{
    shmsync_space *space = (shmsync_space *)&options;
    int result = shmsync_attach(name, &options, &space);
    CHECK(!space);
    return result;
}

TEST(attach_without_a_daemon_says_how_to_start_one)
{
    daemon_stop(SIGKILL);
    FAILS(try_attach(NULL, (shmsync_options){.connect_timeout_ns = 20 * MILLISECOND}),
          SHMSYNC_ENODAEMON, "start shmsyncd");
    CHECK_TEXT(shmsync_last_error(), rig_dir);

    daemon_start();
    FAILS(try_attach(NULL,
                     (shmsync_options){.dir = "/nonexistent", .connect_timeout_ns = SHMSYNC_NONE}),
          SHMSYNC_ENODAEMON, "/nonexistent/attach.sock");
}

TEST(attach_refuses_bad_options)
{
    char long_dir[5000] = "/";

    memset(long_dir + 1, 'd', 4500);
    FAILS(try_attach("", (shmsync_options){0}), SHMSYNC_EINVAL, "space's name is empty");
    FAILS(try_attach("s", (shmsync_options){.label = "a\tb"}), SHMSYNC_EINVAL, "label contains");
    FAILS(try_attach("s", (shmsync_options){.dir = long_dir}), SHMSYNC_EINVAL, "shorter");
    FAILS(try_attach("s", (shmsync_options){.flags = SHMSYNC_PERSIST}), SHMSYNC_EINVAL, "flags");
    FAILS(try_attach("s", (shmsync_options){.flags = SHMSYNC_VITAL | SHMSYNC_OBSERVER}),
          SHMSYNC_EINVAL, "both");
    FAILS(try_attach("s", (shmsync_options){.reserved[7] = 1}), SHMSYNC_EINVAL, "reserved");
    FAILS(try_attach("s", (shmsync_options){.connect_timeout_ns = -5}), SHMSYNC_EINVAL, "timeout");
    CHECK_TEXT(status_text(), "\"spaces\":[]");
}

TEST(open_refuses_bad_names_flags_and_sizes)
{
    shmsync_space *space = attach("a", 0);
    char name[NAME_SIZE + 1] = "";
    shmsync_barrier *barrier;
    shmsync_lock *lock;
    shmsync_sem *sem;

    memset(name, 'n', NAME_SIZE);
    FAILS(shmsync_sem_open(space, name, 0, &sem), SHMSYNC_EINVAL, "longer than 255 bytes");
    FAILS(shmsync_sem_open(space, NULL, 0, &sem), SHMSYNC_EINVAL, "NULL");
    FAILS(shmsync_sem_open(space, "\xc0\x80", 0, &sem), SHMSYNC_EINVAL, "not valid UTF-8");
    FAILS(shmsync_sem_open(space, "s", SHMSYNC_VITAL, &sem), SHMSYNC_EINVAL, "do not apply");
    FAILS(shmsync_sem_open(space, "s", SHMSYNC_PERSIST | SHMSYNC_TRANSIENT, &sem), SHMSYNC_EINVAL,
          "both");
    FAILS(shmsync_sem_open_signaler(space, "s", 0, 0, &sem), SHMSYNC_EINVAL, "SHMSYNC_ANYONE");
    FAILS(shmsync_lock_open(space, "l", 0, 0, &lock), SHMSYNC_EINVAL, "1 to 1024 permits");
    FAILS(shmsync_lock_open(space, "l", 1025, 0, &lock), SHMSYNC_EINVAL, "not 1025");
    FAILS(shmsync_barrier_open(space, "b", 4, 4, 0, &barrier), SHMSYNC_EINVAL, "ranks 0 to 3");
    FAILS(shmsync_barrier_open(space, "b", 0, 0, 0, &barrier), SHMSYNC_EINVAL, "1 to 1024 ranks");
    FAILS(shmsync_barrier_open(space, "b", 1025, 0, 0, &barrier), SHMSYNC_EINVAL, "not 1025");
    FAILS(shmsync_sem_open(NULL, "s", 0, &sem), SHMSYNC_EINVAL, "NULL");
    FAILS(shmsync_sem_signal(sem), SHMSYNC_EINVAL, "NULL");
    FAILS(shmsync_sem_wait(sem, 0), SHMSYNC_EINVAL, "NULL");
    CHECK_EQ(status_count("objects"), 0);

    name[SHMSYNC_NAME_MAX] = '\0';
    open_waiter(space, name, 0);
    CHECK_TEXT(status_text(), name);
}

TEST(open_of_another_kind_or_size_states_both)
{
    shmsync_space *space = attach("a", 0);
    shmsync_barrier *barrier;
    shmsync_atomic *atomic;
    shmsync_lock *lock;

    open_lock(space, "l", 2);
    open_barrier(space, "b", 4, 0, 0);
    open_atomic(space, "t", SHMSYNC_TRANSIENT);
    AUTO_FREE char *before = strdup(status_text());

    FAILS(shmsync_atomic_open(space, "l", 0, &atomic), SHMSYNC_EMISMATCH, "kind lock, not atomic");
    FAILS(shmsync_lock_open(space, "l", 1, 0, &lock), SHMSYNC_EMISMATCH, "2 permits, not 1 permit");
    FAILS(shmsync_barrier_open(space, "b", 8, 7, 0, &barrier), SHMSYNC_EMISMATCH,
          "4 ranks, not 8 ranks");
    FAILS(shmsync_atomic_open(space, "t", SHMSYNC_PERSIST, &atomic), SHMSYNC_EMISMATCH,
          "is SHMSYNC_TRANSIENT, not SHMSYNC_PERSIST");
    OK(strcmp(status_text(), before));
}

TEST(full_dev_shm_gives_errors_and_still_reports_deaths)
{
    use_private_shm("1m");
    shmsync_space *space = attach("a", 0);
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_once *onces[64];
    int opened = 0;
    pid_t pid;

    CHILD(pid) {
        OK(shmsync_sem_signal(open_signaler(attach("victim", 0), "s", 1, 0)));
        child_park();
    }
    OK(shmsync_sem_wait(in, FOREVER));
    CHECK(shell("cat /dev/zero >/dev/shm/filler") != 0);
    size_t files = rig_regions("", NULL);

    FAILS(try_attach("new", (shmsync_options){0}), SHMSYNC_ENOSPC, "enlarge the daemon's /dev/shm");
    CHECK_EQ(rig_regions("", NULL), files);
    for (int result = 0; result != SHMSYNC_ENOSPC; opened += result == 0) {
        char name[16];
        CHECK(opened < (int)COUNT_OF(onces));
        snprintf(name, sizeof(name), "o%d", opened);
        result = shmsync_once_open(space, name, 0, &onces[opened]);
    }
    CHECK_TEXT(shmsync_last_error(), "/dev/shm");
    CHECK_EQ(status_count("objects"), opened + 1);

    child_kill(pid);
    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_EPEERDIED);
    OK(unlink("/dev/shm/filler"));
    open_once(space, "after");
    open_once(attach_with("new", (shmsync_options){0}), "after");
    while (opened--)
        shmsync_once_close(onces[opened]);
}

static void check_refused(const void *message, size_t size, const char *why)
{
    AUTO_CLOSE int fd = socket_connect("attach.sock", SOCK_SEQPACKET);
    struct wire_reply reply;

    CHECK_EQ(send(fd, message, size, 0), size);
    CHECK_EQ(recv(fd, &reply, sizeof(reply), 0), sizeof(reply));
    CHECK_EQ(reply.result, SHMSYNC_EPROTO);
    CHECK_TEXT(reply.failure.message, why);
    CHECK_EQ(recv(fd, &reply, sizeof(reply), 0), 0);
}

TEST(daemon_refuses_malformed_messages_and_unknown_versions)
{
    static struct wire_request requests[2];
    struct wire_request *request = requests;

    *request = (struct wire_request){.head = wire_head(WIRE_HELLO), .name = "s", .label = "l"};
    check_refused("{}\n", 3, "control.sock");
    check_refused(request, sizeof(*request) / 2, "malformed message");
    check_refused(requests, sizeof(requests), "malformed message");

    request->head.version = 99;
    check_refused(request, sizeof(*request), "wire version 99");
    request->head = wire_head(WIRE_UNLINK);
    check_refused(request, sizeof(*request), "out of turn");
    request->head.type = 1000;
    check_refused(request, sizeof(*request), "unknown");
    request->head = wire_head(WIRE_HELLO);
    memset(request->name, 'x', sizeof(request->name));
    check_refused(request, sizeof(*request), "terminated");

    CHECK_TEXT(status_text(), "\"spaces\":[]");
}

TEST(attach_that_is_abandoned_half_way_leaves_nothing)
{
    struct wire_request request = {.head = wire_head(WIRE_HELLO), .name = "s", .label = "l"};
    struct wire_reply reply;

    for (int way = 0; way < 3; way++) {
        AUTO_CLOSE int fd = socket_connect("attach.sock", SOCK_SEQPACKET);
        CHECK(send(fd, &request, sizeof(request), 0) > 0 && recv(fd, &reply, sizeof(reply), 0) > 0);
        OK(reply.result);
        CHECK_EQ(status_count("members"), 0);

        if (way == 1)
            daemon_restart();
        if (way == 2) {
            request.head = wire_head(WIRE_JOIN);
            CHECK(send(fd, &request, sizeof(request), 0) > 0 &&
                  recv(fd, &reply, sizeof(reply), 0) > 0);
            CHECK_TEXT(reply.failure.message, "has not armed");
        }
        fd_close(&fd);
        EVENTUALLY(rig_regions("", NULL) == 0);
    }
}

TEST(second_daemon_on_a_directory_is_refused_and_disturbs_nothing)
{
    shmsync_space *space = attach("a", 0);
    char expected[64];

    snprintf(expected, sizeof(expected), "another shmsyncd (pid %d)", daemon_pid);
    CHECK_EQ(shell("shmsyncd"), 1 << 8);
    CHECK_TEXT(shell_output, expected);
    CHECK_TEXT(shell_output, "--dir");

    open_waiter(space, "s", 0);
    attach("b", 0);
    CHECK_EQ(status_count("members"), 2);
}

TEST(users_do_not_meet_in_spaces_of_the_same_name)
{
    enum {
        NOBODY = 65534
    };
    pid_t pid;

    if (geteuid() != 0)
        test_skip("changing the user needs root");
    OK(chmod(rig_dir, 0755));
    OK(shmsync_atomic_store(open_atomic(attach("root's", 0), "n", 0), 1));
    CHILD(pid) {
        OK(setuid(NOBODY));
        CHECK_EQ(load(open_atomic(attach("nobody's", 0), "n", 0)), 0);
        CHECK(!strstr(status_text(), "root's"));
        step_post();
        step_await(2);
    }
    step_await(1);
    CHECK_EQ(status_count("members"), 2);
    step_post();
    child_join(pid);
}

TEST(every_result_has_a_description)
{
    for (int code = SHMSYNC_ETIMEDOUT; code >= SHMSYNC_ELOST; code--)
        CHECK(strcmp(shmsync_strerror(code), shmsync_strerror(INT_MIN)) != 0);
    CHECK_TEXT(shmsync_strerror(SHMSYNC_ELOST - 1), "unknown");
    CHECK_TEXT(shmsync_strerror(SHMSYNC_OWNER_DIED), "success");
    OK(strcmp(shmsync_version(), SHMSYNC_VERSION));
}
