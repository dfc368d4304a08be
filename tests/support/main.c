/* Runs the test that is named on the command line. */
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/support/test.h"

#define TESTS_MAX 512
#define TIMEOUT_SECONDS 240
#define WATCHDOG_SECONDS 60
#define SWEEP_PREFIX "step_"
#define EXIT_SKIP 77

static struct {
    const char *name;
    void (*run)(void);
} tests[TESTS_MAX];
static size_t test_count;

static void (*chosen)(void);
static bool is_sweep;
static pid_t test_pid;

void test_register(const char *name, void (*run)(void))
{
    if (test_count == TESTS_MAX)
        abort();
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

void rig_fail(const char *file, int line, const char *message)
{
    bool in_child = getpid() != test_pid;

    /* The test may be waiting for this child, so it is ended too. */
    fprintf(stderr, "%s:%d: %s%s\n", file, line, in_child ? "in a child: " : "", message);
    if (in_child && test_pid)
        kill(test_pid, SIGABRT);
    _exit(EXIT_FAILURE);
}

static void on_watchdog(int signal)
{
    static const char message[] = "\nthe watchdog: the sweep hangs at its next point\n";

    (void)signal;
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(EXIT_FAILURE);
}

void watchdog_feed(void)
{
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_watchdog}, NULL));
    alarm(WATCHDOG_SECONDS);
}

void test_skip(const char *why)
{
    fprintf(stderr, "skipped: %s\n", why);
    _exit(EXIT_SKIP);
}

bool namespaces_allowed(int flags)
{
    pid_t probe;
    CHILD(probe)
        _exit(unshare(flags) < 0);
    return child_reap(probe) == 0;
}

void test_needs_namespaces(int flags)
{
    if (!namespaces_allowed(flags))
        test_skip("this user may not create namespaces");
}

void use_private_shm(const char *size)
{
    char options[32];

    test_needs_namespaces(CLONE_NEWNS);
    snprintf(options, sizeof(options), "size=%s", size);
    OK(unshare(CLONE_NEWNS));
    OK(mount("", "/", "", MS_REC | MS_PRIVATE, NULL));
    OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, options));
    daemon_restart();
}

void check_fault(const char *file, int line, int code, const char *label, pid_t pid)
{
    const shmsync_fault *fault = shmsync_last_fault();
    if (!fault || fault->code != code || strcmp(fault->label, label) != 0 ||
        (pid && fault->pid != pid))
        rig_failf(file, line, "expected fault %d of %s (pid %d), got: %s", code, label, pid,
                  shmsync_last_error());
}

/* A real CUDA driver keeps descriptors of every kind, so there only shmsync's files are counted. */
static int own_descriptors(void)
{
    return fd_count(test_pid, access("/dev/nvidiactl", F_OK) == 0 ? "shmsync." : "");
}

static _Noreturn void run_chosen(void)
{
    setpgid(0, 0);
    test_pid = getpid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (is_sweep)
        watchdog_feed();
    int descriptors = own_descriptors();
    daemon_start();

    chosen();

    rig_close_all();
    if (!daemon_pid)
        daemon_start();
    EVENTUALLY(status_count("members") == 0);
    CHECK_EQ(daemon_stop(SIGTERM), 0);
    CHECK_EQ(rig_regions("", NULL), 0);
    CHECK(waitpid(-1, NULL, WNOHANG) < 0);
    CHECK_EQ(own_descriptors(), descriptors);
    exit(EXIT_SUCCESS);
}

static pid_t group;

static void on_give_up(int signal)
{
    (void)signal;
    kill(-group, SIGKILL);
}

/* Kills whatever the test has started, once it has ended or run out of time. */
static int supervise(void)
{
    static const int signals[] = {SIGALRM, SIGINT, SIGTERM};
    int status = 0;

    group = fork();
    CHECK(group >= 0);
    if (!group)
        run_chosen();
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_give_up}, NULL);
    alarm(is_sweep ? 0 : TIMEOUT_SECONDS);
    status = child_reap(group);
    kill(-group, SIGKILL);
    if (WIFSIGNALED(status))
        fprintf(stderr, "the test timed out, or was ended by signal %d\n", WTERMSIG(status));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;

    for (size_t i = 0; argc == 2 && i < test_count; i++) {
        if (listing)
            puts(tests[i].name);
        if (strcmp(tests[i].name, argv[1]) == 0)
            chosen = tests[i].run;
    }
    if (listing)
        return EXIT_SUCCESS;
    if (!chosen) {
        fprintf(stderr, "usage: %s TEST | --list\n", argv[0]);
        return EXIT_FAILURE;
    }

    is_sweep = strncmp(argv[1], SWEEP_PREFIX, strlen(SWEEP_PREFIX)) == 0;
    rig_create();
    int status = supervise();
    rig_destroy();
    return status;
}
