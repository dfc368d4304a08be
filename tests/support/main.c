/* Runs the test that is named on the command line. */
#include <check.h>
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
static bool *skipped;

void test_register(const char *name, void (*run)(void))
{
    if (test_count == TESTS_MAX)
        abort();
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

void rig_fail(const char *file, int line, const char *message)
{
    if (getpid() == test_pid)
        ck_abort_msg("%s:%d: %s", file, line, message);

    /* The test may be waiting for this child, so it is ended too. */
    fprintf(stderr, "%s:%d: in a child: %s\n", file, line, message);
    if (test_pid)
        kill(test_pid, SIGABRT);
    _exit(EXIT_FAILURE);
}

/* Check then kills whatever the test has started. */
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
    *skipped = true;
    _exit(EXIT_SUCCESS);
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

START_TEST(run_chosen)
{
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
    ck_assert_int_eq(daemon_stop(SIGTERM), 0);
    ck_assert_msg(rig_regions("", NULL) == 0, "files were left in /dev/shm");
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0, "a child was left");
    ck_assert_int_eq(own_descriptors(), descriptors);
}
END_TEST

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

    skipped = shared_alloc(sizeof(*skipped));
    is_sweep = strncmp(argv[1], SWEEP_PREFIX, strlen(SWEEP_PREFIX)) == 0;
    Suite *suite = suite_create(argv[1]);
    TCase *test = tcase_create(argv[1]);
    tcase_set_timeout(test, is_sweep ? 0 : TIMEOUT_SECONDS);
    tcase_add_unchecked_fixture(test, rig_create, rig_destroy);
    tcase_add_test(test, run_chosen);
    suite_add_tcase(suite, test);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failures = srunner_ntests_failed(runner);
    srunner_free(runner);
    if (*skipped)
        return EXIT_SKIP;
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
