#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "client/cli/cli.h"
#include "client/cli/private.h"

enum {
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

#define RESTART_PAUSE (200 * MILLISECOND)

static const char usage[] =
    "Usage: shmsync run -- COMMAND [ARGUMENTS]\n"
    "\n"
    "Starts a private daemon, and runs COMMAND with $SHMSYNC_DIR set to its directory. The daemon\n"
    "is restarted if it dies, and removed with all its objects when COMMAND ends.\n"
    "\n"
    "Ends as COMMAND did, or exits with 125 if the daemon cannot start, 126 if COMMAND cannot be\n"
    "run, or 127 if it is not found.\n";

/* Blocks the signals that the main loop takes, and returns them. */
static sigset_t signals_block(sigset_t *before)
{
    static const int taken[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        sigaddset(&set, taken[i]);
    sigprocmask(SIG_BLOCK, &set, before);
    return set;
}

static int command_spawn(char **argv, const sigset_t *mask, pid_t *pid)
{
    posix_spawnattr_t attributes;

    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(pid, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Returns true once the command has ended. As a container's init it also reaps strangers. */
static bool children_reap(struct private_daemon *daemon, pid_t command, int *command_status)
{
    bool ended = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == daemon->pid)
            daemon->pid = 0;
        if (pid == command) {
            *command_status = status;
            ended = true;
        }
    }
    return ended;
}

/* Keeps a daemon running until the command ends, and returns its wait status. */
static int supervise(struct private_daemon *daemon, pid_t command, const sigset_t *signals)
{
    struct timespec pause = timespec_of(RESTART_PAUSE);
    int64_t next_start = 0;
    int status = 0;

    while (!children_reap(daemon, command, &status)) {
        if (!daemon->pid && clock_now() >= next_start) {
            struct failure failure;
            complain("the daemon has ended; restarting it");
            if (private_daemon_start(daemon, &failure) < 0) {
                complain("%s", failure.message);
                next_start = clock_now() + RESTART_PAUSE;
            }
        }

        /* What the terminal sends has reached the command already. */
        siginfo_t info;
        int number = sigtimedwait(signals, &info, daemon->pid ? NULL : &pause);
        bool from_keyboard = number > 0 && info.si_code == SI_KERNEL && number != SIGHUP;
        if (number > 0 && number != SIGCHLD && !from_keyboard)
            kill(command, number);
    }
    return status;
}

static int exit_as(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);

    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* the command's core dump is the one to keep */
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    return EXIT_SIGNAL_BASE + WTERMSIG(status); /* process 1 cannot kill itself */
}

int command_run(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};

    option_next(argc, argv, options, usage);
    if (optind == argc) {
        complain("run needs a command, as in: shmsync run -- ./server");
        return EXIT_USAGE;
    }

    sigset_t before;
    sigset_t signals = signals_block(&before);
    struct private_daemon daemon;
    struct failure failure;
    if (private_daemon_prepare(&daemon, &failure) < 0) {
        complain("%s", failure.message);
        return EXIT_OWN_FAILURE;
    }

    int status = W_EXITCODE(EXIT_OWN_FAILURE, 0);
    pid_t command;
    int error;
    if (private_daemon_start(&daemon, &failure) < 0) {
        complain("%s", failure.message);
    } else if (setenv("SHMSYNC_DIR", daemon.dir, true) < 0) {
        complain("cannot set $SHMSYNC_DIR: %s", strerror(errno));
    } else if ((error = command_spawn(argv + optind, &before, &command))) {
        complain("cannot run '%s': %s", argv[optind], strerror(error));
        status = W_EXITCODE(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, 0);
    } else {
        status = supervise(&daemon, command, &signals);
    }

    private_daemon_finish(&daemon);
    return exit_as(status);
}
