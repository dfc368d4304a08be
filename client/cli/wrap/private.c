#include "client/cli/wrap/private.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#define DAEMON "shmsyncd"
#define CLEAN_UP_TRIES 3
#define START_CHECK_MILLISECONDS 20

static bool dir_create(const char *parent, char dir[DIR_SIZE])
{
    return parent && parent[0] == '/' &&
           (size_t)snprintf(dir, DIR_SIZE, "%s/shmsync-run.XXXXXX", parent) < DIR_SIZE &&
           mkdtemp(dir);
}

/* A descriptor that is passed on must not land on a standard one that the caller had closed. */
static int fd_move_up(int fd, int operation)
{
    int moved = fcntl(fd, operation, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

int lifeline_make(int *held, int *other, struct failure *failure)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        (*held = fd_move_up(ends[0], F_DUPFD)) < 0 ||
        (*other = fd_move_up(ends[1], F_DUPFD_CLOEXEC)) < 0)
        return failure_set_errno(failure, errno, "cannot make a socket");
    return 0;
}

/* The other end stays open here, so a child that fails does not close it. */
bool lifeline_await(int held, pid_t child)
{
    struct pollfd lifeline = {.fd = held, .events = POLLIN};

    do {
        char ready;
        if (poll(&lifeline, 1, START_CHECK_MILLISECONDS) > 0 && read(held, &ready, 1) == 1)
            return true;
    } while (waitpid(child, NULL, WNOHANG) == 0);
    return false;
}

int private_daemon_prepare(struct private_daemon *daemon, struct failure *failure)
{
    *daemon = (struct private_daemon){0};
    int result = lifeline_make(&daemon->lifeline, &daemon->daemon_end, failure);
    if (result < 0)
        return result;

    if (dir_create(environment_get("XDG_RUNTIME_DIR"), daemon->dir) ||
        dir_create(environment_get("TMPDIR"), daemon->dir) || dir_create("/tmp", daemon->dir))
        return 0;
    return failure_set(failure, SHMSYNC_ESYSTEM,
                       "cannot create a directory in /tmp: %s; set $TMPDIR to a writable path",
                       strerror(errno));
}

/* The daemon that was installed with this command comes before any other. */
static const char *daemon_find(char path[PATH_MAX])
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 &&
        snprintf(path, PATH_MAX, "%s/" DAEMON, dirname(self)) < PATH_MAX && !access(path, X_OK))
        return path;
    return DAEMON;
}

int helper_spawn(const char *path, char *const *argv, int held, int other, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, other, held);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    int error = posix_spawnp(pid, path, &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static int daemon_spawn(struct private_daemon *daemon)
{
    char path[PATH_MAX];
    char lifeline[16];
    char *argv[] = {DAEMON,       "--dir",  daemon->dir,
                    "--lifeline", lifeline, daemon->bridged ? NULL : "--one-host",
                    NULL};

    snprintf(lifeline, sizeof(lifeline), "%d", daemon->lifeline);
    return helper_spawn(daemon_find(path), argv, daemon->lifeline, daemon->daemon_end,
                        &daemon->pid);
}

static void daemon_reap(struct private_daemon *daemon)
{
    waitpid(daemon->pid, NULL, 0);
    daemon->pid = 0;
}

int private_daemon_start(struct private_daemon *daemon, struct failure *failure)
{
    int error = daemon_spawn(daemon);
    if (error) {
        daemon->pid = 0;
        return failure_set(failure, SHMSYNC_ESYSTEM,
                           "cannot start " DAEMON ": %s; put it beside shmsync, or on $PATH",
                           strerror(error));
    }

    if (lifeline_await(daemon->lifeline, daemon->pid))
        return 0;
    daemon->pid = 0;
    return failure_set(failure, SHMSYNC_ENODAEMON, DAEMON " ended as it started");
}

void private_daemon_finish(struct private_daemon *daemon)
{
    /* Unlike a close, this ends the lifeline even if the program's children still hold it. */
    shutdown(daemon->lifeline, SHUT_WR);

    for (int tries = 0; tries < CLEAN_UP_TRIES && rmdir(daemon->dir) < 0 && errno != ENOENT;
         tries++) {
        if (!daemon->pid && daemon_spawn(daemon) != 0)
            return;
        kill(daemon->pid, SIGCONT);
        daemon_reap(daemon);
    }
    if (daemon->pid)
        daemon_reap(daemon);
}
