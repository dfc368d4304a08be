#include "client/cli/wrap/child.h"

#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "client/cli/base/exit.h"
#include "client/cli/base/page.h"

#define EXIT_SIGNAL_BASE 128

sigset_t child_block_signals(sigset_t *before)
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

/* What the keyboard sends has reached the program already. */
bool child_needs_signal(const siginfo_t *info)
{
    bool from_keyboard = info->si_code == SI_KERNEL && info->si_signo != SIGHUP;
    return info->si_signo != SIGCHLD && !from_keyboard;
}

int child_fail_start(const char *program, int error)
{
    complain("cannot run '%s': %s", program, strerror(error));
    return W_EXITCODE(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, 0);
}

int child_exit_as(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);

    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* the program's core dump is the one to keep */
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    return EXIT_SIGNAL_BASE + WTERMSIG(status); /* process 1 cannot kill itself */
}
