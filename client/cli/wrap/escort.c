#include "client/cli/wrap/escort.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "client/cli/bridge/bridge.h"

#define LEAVING_TRIES 3

static const enum option passed[] = {OPTION_ETCD,   OPTION_CLUSTER, OPTION_HOST, OPTION_LEASE,
                                     OPTION_CACERT, OPTION_CERT,    OPTION_KEY,  OPTION_SPACE};

bool escort_is_wanted(const struct arguments *arguments)
{
    for (size_t i = 0; i < COUNT_OF(passed) && !option_given(arguments, OPTION_CLUSTER); i++) {
        if (option_given(arguments, passed[i]))
            usage_fail(arguments, "%s needs --cluster, the job's name", option_name(passed[i]));
    }
    return option_given(arguments, OPTION_CLUSTER);
}

void escort_restart(struct escort *escort)
{
    AUTO_LIST struct list words = {0};
    char lifeline[16];
    const char *fixed[] = {"shmsync", "bridge", "--dir", escort->dir, "--lifeline", lifeline};

    snprintf(lifeline, sizeof(lifeline), "%d", escort->lifeline);
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        list_add(&words, fixed[i]);
    for (size_t i = 0; i < COUNT_OF(passed); i++) {
        if (option_given(escort->arguments, passed[i])) {
            list_add(&words, option_name(passed[i]));
            list_add(&words, escort->arguments->texts[passed[i]]);
        }
    }
    list_add(&words, NULL);

    int error = helper_spawn("/proc/self/exe", (char *const *)words.items, escort->lifeline,
                             escort->bridge_end, &escort->pid);
    if (error) {
        complain("cannot start the bridge: %s", strerror(error));
        escort->pid = 0;
    }
}

bool escort_start(struct escort *escort, const struct arguments *arguments, const char *dir,
                  const sigset_t *signals)
{
    struct failure failure;

    *escort = (struct escort){.arguments = arguments, .dir = dir};
    if (lifeline_make(&escort->lifeline, &escort->bridge_end, &failure) < 0)
        complain("%s", failure.message);
    else
        escort_restart(escort);

    /* Nothing has been started yet that a signal would have to be passed on to. */
    sigprocmask(SIG_UNBLOCK, signals, NULL);
    bool joined = escort->pid && lifeline_await(escort->lifeline, escort->pid);
    sigprocmask(SIG_BLOCK, signals, NULL);
    if (!joined)
        *escort = (struct escort){0};
    return joined;
}

void escort_keep_lifeline(const struct escort *escort)
{
    if (escort->arguments)
        fcntl(escort->lifeline, F_SETFD, FD_CLOEXEC);
}

void escort_report(const struct escort *escort, pid_t command, int status)
{
    if (!escort->arguments || status == 0)
        return;
    shmsync_fault fault = fault_of_abort(command, basename(escort->arguments->program[0]),
                                         "it had yet to use the cluster");

    fault.code = SHMSYNC_EPEERDIED;
    if (WIFSIGNALED(status))
        fault.signal = WTERMSIG(status);
    else
        fault.exit_status = WEXITSTATUS(status);
    AUTO_JSON cJSON *json = fault_encode(&fault, fault.label);
    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(json));
    dprintf(escort->lifeline, "%s\n", text);
}

void escort_finish(struct escort *escort)
{
    if (!escort->arguments)
        return;
    shutdown(escort->lifeline, SHUT_WR);

    int status = SIGKILL;
    for (int tries = 0; tries < LEAVING_TRIES && WIFSIGNALED(status); tries++) {
        if (!escort->pid)
            escort_restart(escort);
        if (escort->pid && kill(escort->pid, SIGCONT) == 0)
            waitpid(escort->pid, &status, 0);
        escort->pid = 0;
    }
}
