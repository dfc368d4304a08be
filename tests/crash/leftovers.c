/* What becomes of /dev/shm when it is emptied, and when a daemon never comes back. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "tests/support/test.h"

/* Starts a daemon on another directory, and stops it again. */
static void another_daemon_starts(void)
{
    OK(shell("XDG_RUNTIME_DIR=$SHMSYNC_DIR shmsync run -- true"));
}

static pid_t member_start(const char *space, uint32_t flags)
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        OK(shmsync_atomic_store(open_atomic(attach_with(space, (shmsync_options){0}), "n", flags),
                                7));
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

TEST(emptying_dev_shm_harms_no_client_and_splits_no_space)
{
    shmsync_space *space = attach("a", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    pid_t pid;

    OK(shmsync_atomic_store(open_atomic(space, "n", 0), 5));
    CHILD(pid) {
        OK(shmsync_lock_acquire(open_lock(attach("holder", 0), "l", 1), 0, NULL));
        step_post();
        child_park();
    }
    step_await(1);
    CHECK_EQ(rig_regions("", remove_region), 4);
    another_daemon_starts();

    shmsync_space *late = attach("late", 0);
    CHECK_EQ(load(open_atomic(late, "n", 0)), 5);
    for (int i = 0; i < 100; i++) { /* the regions have to grow */
        char name[16];
        snprintf(name, sizeof(name), "o%d", i);
        open_once(late, name);
    }
    CHECK_EQ(status_count("members"), 3);
    CHECK_EQ(shmsync_lock_acquire(open_lock(late, "l", 1), 0, NULL), SHMSYNC_ETIMEDOUT);
    child_kill(pid);
    CHECK_EQ(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED);
}

TEST(starting_daemon_removes_only_what_nobody_needs_of_a_dead_one)
{
    pid_t doomed = member_start("doomed", 0);
    pid_t stopped = member_start("stopped", 0);
    pid_t persistent = member_start("persistent", SHMSYNC_PERSIST);

    another_daemon_starts();
    CHECK_EQ(rig_regions("", NULL), 9);

    daemon_stop(SIGKILL);
    child_kill(doomed);
    child_kill(persistent);
    child_stop(stopped);
    another_daemon_starts();
    CHECK_EQ(rig_regions("", NULL), 6);

    daemon_start();
    CHECK_EQ(load(open_atomic(attach_with("stopped", (shmsync_options){0}), "n", 0)), 7);
    shmsync_space *space = attach_with("persistent", (shmsync_options){0});
    CHECK_EQ(load(open_atomic(space, "n", 0)), 7);
    OK(shmsync_unlink(space, "n"));
    child_kill(stopped);
}

static char arena_path[128];

static void note_path(const char *path)
{
    snprintf(arena_path, sizeof(arena_path), "%s", path);
}

TEST(persistent_objects_go_only_when_their_state_file_is_certainly_gone)
{
    test_needs_namespaces(CLONE_NEWNS);
    child_kill(member_start(NULL, SHMSYNC_PERSIST));
    CHECK_EQ(rig_regions("arena", note_path), 1);
    daemon_stop(SIGKILL);

    OK(shell("unshare --mount sh -c 'mount -t tmpfs none $SHMSYNC_DIR && "
             "XDG_RUNTIME_DIR=$SHMSYNC_DIR shmsync run -- true'"));
    OK(access(arena_path, F_OK));

    OK(shell("mv $SHMSYNC_DIR $SHMSYNC_DIR.away && mkdir $SHMSYNC_DIR && "
             "XDG_RUNTIME_DIR=$SHMSYNC_DIR shmsync run -- true && mv -T $SHMSYNC_DIR.away "
             "$SHMSYNC_DIR"));
    OK(access(arena_path, F_OK));

    OK(shell("rm $SHMSYNC_DIR/shmsyncd.state"));
    daemon_start();
    CHECK(access(arena_path, F_OK) < 0);
    CHECK_EQ(shell("shmsyncd"), 1 << 8); /* its look at the old address has not cost it its lock */
}

TEST(daemon_that_met_a_sweep_as_it_started_still_protects_its_space)
{
    child_kill(member_start(NULL, SHMSYNC_PERSIST));
    CHECK_EQ(rig_regions("arena", note_path), 1);
    daemon_stop(SIGKILL);

    AUTO_CLOSE int sweep = open(arena_path, O_RDONLY | O_CLOEXEC);
    OK(flock(sweep, LOCK_EX));
    daemon_start();
    fd_close(&sweep);

    OK(shmsync_unlink(attach("a", 0), "n"));
    another_daemon_starts();
    OK(access(arena_path, F_OK));
}

static void set_other_version(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    CHECK_EQ(pwrite(fd, &(uint32_t){99}, sizeof(uint32_t), sizeof(uint64_t)), sizeof(uint32_t));
}

TEST(starting_daemon_leaves_a_layout_that_it_does_not_know)
{
    pid_t pid = member_start(NULL, 0);

    daemon_stop(SIGKILL);
    rig_regions("catalog", set_other_version);
    child_kill(pid);
    another_daemon_starts();
    CHECK_EQ(rig_regions("", remove_region), 3);
}
