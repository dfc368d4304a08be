#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "client/cli/commands/commands.h"
#include "client/cli/wrap/child.h"
#include "client/cli/wrap/escort.h"

#define RESTART_PAUSE (200 * MILLISECOND)

static int program_spawn(char **argv, const sigset_t *mask, pid_t *pid)
{
    posix_spawnattr_t attributes;

    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(pid, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Returns true once the program has ended. As a container's init it also reaps strangers. */
static bool children_reap(struct private_daemon *daemon, struct escort *escort, pid_t program,
                          int *ending)
{
    bool ended = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == daemon->pid)
            daemon->pid = 0;
        if (pid == escort->pid)
            escort->pid = 0;
        if (pid == program) {
            *ending = status;
            ended = true;
        }
    }
    return ended;
}

/* Keeps a daemon and any bridge running until the program ends, and returns its wait status. */
static int supervise(struct private_daemon *daemon, struct escort *escort, pid_t program,
                     const sigset_t *signals)
{
    struct timespec pause = timespec_of(RESTART_PAUSE);
    int64_t next_start = 0;
    int64_t next_bridge = 0;
    int status = 0;

    while (!children_reap(daemon, escort, program, &status)) {
        if (!daemon->pid && clock_now() >= next_start) {
            struct failure failure;
            complain("the daemon has ended; restarting it");
            if (private_daemon_start(daemon, &failure) < 0) {
                complain("%s", failure.message);
                next_start = clock_now() + RESTART_PAUSE;
            }
        }

        if (escort->arguments && !escort->pid && clock_now() >= next_bridge) {
            complain("the bridge has ended; restarting it");
            escort_restart(escort);
            next_bridge = clock_now() + RESTART_PAUSE;
        }

        siginfo_t info;
        bool all_run = daemon->pid && (escort->pid || !escort->arguments);
        if (sigtimedwait(signals, &info, all_run ? NULL : &pause) > 0 && child_needs_signal(&info))
            kill(program, info.si_signo);
    }
    return status;
}

int command_run(const struct arguments *arguments)
{
    bool bridged = escort_is_wanted(arguments);
    struct escort escort = {0};
    sigset_t before;
    sigset_t signals = child_block_signals(&before);
    struct private_daemon daemon;
    struct failure failure;
    if (private_daemon_prepare(&daemon, &failure) < 0) {
        complain("%s", failure.message);
        return EXIT_OWN_FAILURE;
    }

    int status = W_EXITCODE(EXIT_OWN_FAILURE, 0);
    pid_t program = 0;
    int error;
    daemon.bridged = bridged;
    if (private_daemon_start(&daemon, &failure) < 0) {
        complain("%s", failure.message);
    } else if (bridged && !escort_start(&escort, arguments, daemon.dir, &signals)) {
        complain("this host has not joined its cluster, so '%s' was not run",
                 arguments->program[0]);
    } else if (setenv("SHMSYNC_DIR", daemon.dir, true) < 0 ||
               (bridged && setenv("SHMSYNC_CLUSTER", arguments->texts[OPTION_CLUSTER], true) < 0)) {
        complain("cannot set the environment: %s", strerror(errno));
    } else if ((error = program_spawn(arguments->program, &before, &program))) {
        status = child_fail_start(arguments->program[0], error);
    } else {
        escort_keep_lifeline(&escort);
        status = supervise(&daemon, &escort, program, &signals);
    }

    escort_report(&escort, program, status);
    escort_finish(&escort);
    private_daemon_finish(&daemon);
    return child_exit_as(status);
}
