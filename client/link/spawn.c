#include "client/link/spawn.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

/* The daemon outlives this process, so it gets none of its environment or signal settings. */
static int launcher_start(const struct binding *binding, const char *dir, bool is_default,
                          int log_fd, pid_t *pid)
{
    char runtime[PATH_MAX];
    char linger[32] = "";
    char *argv[] = {"shmsyncd", "--dir", (char *)dir, "--on-demand", linger, NULL};
    char *environment[] = {is_default ? runtime : NULL, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;

    /* This is all that it needs to know a default directory for one. */
    snprintf(runtime, sizeof(runtime), "XDG_RUNTIME_DIR=%.*s", (int)(strrchr(dir, '/') - dir), dir);
    text_append(linger, sizeof(linger), "%lde-9", binding->linger);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, log_fd, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    int error = posix_spawn(pid, binding->daemon, &actions, &attributes, argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

void daemon_spawn_on_demand(const struct binding *binding, const char *dir, bool is_default,
                            char message[MESSAGE_SIZE])
{
    int ends[2] = {-1, -1};
    pid_t pid = 0;

    int error = pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0 ? errno : 0;
    AUTO_CLOSE int reading = ends[0];
    AUTO_CLOSE int writing = ends[1];
    if (!error)
        error = launcher_start(binding, dir, is_default, writing, &pid);
    if (error) {
        struct failure failure;
        failure_set_errno(&failure, error, "cannot run %s", binding->daemon);
        text_append(message, MESSAGE_SIZE, "%s", failure.message);
        return;
    }

    /* The program may reap the launcher first, so the pipe tells how it went, not the status. */
    char log[MESSAGE_SIZE] = "";
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (read(reading, log, sizeof(log) - 1) > 0)
        log[strcspn(log, "\n")] = '\0';
    text_append(message, MESSAGE_SIZE, "%s", log);
}
