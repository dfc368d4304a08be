/* The news of a death is neither lost nor wrong, however late it is asked for. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>

#include "tests/support/test.h"

static pid_t bound_owner(void)
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        shmsync_once *once = open_once(attach("owner", 0), "o");
        CHECK(shmsync_once_begin(once, FOREVER) > 0);
        OK(shmsync_once_publish_bound(once, "v", 1));
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

TEST(late_wait_for_a_drop_names_that_generations_owner_after_further_deaths)
{
    shmsync_once *once = open_once(attach("watcher", 0), "o");
    pid_t owners[7];

    /* Generation 4 alone is withdrawn in good order. */
    for (uint64_t generation = 1; generation < COUNT_OF(owners); generation++) {
        owners[generation] = bound_owner();
        if (generation == 4)
            CHECK_EQ(shmsync_once_reset(once, generation, NULL, NULL), SHMSYNC_CHOSEN);
        child_kill(owners[generation]);
    }
    for (uint64_t generation = COUNT_OF(owners) - 1; generation > 1; generation--) {
        CHECK_EQ(shmsync_once_wait_dropped(once, generation, FOREVER),
                 generation == 4 ? 0 : SHMSYNC_OWNER_DIED);
        if (generation != 4)
            CHECK_FAULT(SHMSYNC_EPEERDIED, "owner", owners[generation]);
    }
    FAILS(shmsync_once_wait_dropped(once, 1, 0), SHMSYNC_OWNER_DIED, "a former member died");
}

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

/* The kernel cannot tell how it ended at the mark, as it cannot for a victim that has no core. */
static pid_t marked_early(uint32_t flags)
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        shmsync_space *space = attach("victim", flags);
        open_signaler(space, "s", 1, 0);
        shmsync_report_crash(space, 0);
        step_post();
        child_park();
    }
    step_await(1);
    CHECK_TEXT(status_text(), "\"signal\":null");
    OK(kill(pid, SIGKILL));
    return pid;
}

TEST(signal_that_the_kernel_tells_late_reaches_every_record_of_the_fault)
{
    shmsync_space *space = attach("survivor", 0);
    pid_t pid = marked_early(SHMSYNC_VITAL);

    EVENTUALLY(!strstr(status_text(), "\"signal\":null"));
    CHECK(occurrences(status_text(), "\"signal\":9") >= 3);
    FAILS(shmsync_check(space), SHMSYNC_EPEERDIED, "killed by SIGKILL");
    child_reap(pid);
}

TEST(signal_of_a_sole_member_is_recorded_after_its_space_has_gone)
{
    shmsync_space *space;
    pid_t pid = marked_early(0);

    EVENTUALLY(!strstr(status_text(), "\"signal\":null"));
    child_reap(pid);
    daemon_restart();
    CHECK_TEXT(status_text(), "\"signal\":9");
    FAILS(shmsync_attach(NULL, &(shmsync_options){.flags = SHMSYNC_JOIN}, &space),
          SHMSYNC_EPEERDIED, "killed by SIGKILL");
}

static void next_pid_set(pid_t pid)
{
    AUTO_CLOSE int fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY | O_CLOEXEC);
    CHECK(dprintf(fd, "%d", pid - 1) > 0);
}

static void expect_under_a_departed_members_pid(void)
{
    shmsync_space *space = attach("launcher", 0);
    pid_t first;
    pid_t second;

    CHILD(first)
        attach("worker", 0);
    child_join(first);
    /* Before Linux 6.9, only their start times tell the two apart. */
    for (int64_t tick = clock_now() + SECOND / sysconf(_SC_CLK_TCK); clock_now() < tick;)
        sched_yield();
    next_pid_set(first);
    CHILD(second)
        child_park();
    CHECK_EQ(second, first);

    OK(shmsync_expect(space, "worker", second));
    CHECK_EQ(status_count("expected"), 1);
    child_kill(second);
    FAILS(shmsync_sem_wait(open_waiter(space, "s", 0), FOREVER), SHMSYNC_EPEERDIED,
          "never attached");
}

TEST(expected_child_is_not_taken_for_a_departed_member_with_its_pid)
{
    pid_t outer;
    pid_t init;

    test_needs_namespaces(CLONE_NEWPID | CLONE_NEWNS);
    if (access("/proc/sys/kernel/ns_last_pid", W_OK) < 0)
        test_skip("this process may not choose a pid");
    daemon_stop(SIGTERM);
    CHILD(outer) {
        OK(unshare(CLONE_NEWPID | CLONE_NEWNS));
        CHILD(init) {
            OK(mount("", "/", "", MS_REC | MS_PRIVATE, NULL));
            OK(mount("proc", "/proc", "proc", 0, NULL));
            daemon_start();
            expect_under_a_departed_members_pid();
            rig_close_all();
            OK(daemon_stop(SIGTERM));
        }
        _exit(child_reap(init) != 0);
    }
    child_join(outer);
}
