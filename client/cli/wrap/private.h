/*
 * A daemon that belongs to one program.
 *
 * It watches one end of a socket pair, its lifeline, and cleans up when that reaches end of file.
 * The program inherits the other end. So even if `shmsync run` is killed, the daemon serves for as
 * long as the program lives, and leaves nothing behind afterwards.
 */
#pragma once

#include <signal.h>

#include "shm/paths.h"

struct private_daemon {
    char dir[DIR_SIZE];
    int lifeline;   /* the end that is held; not close-on-exec */
    int daemon_end; /* kept for each new daemon */
    pid_t pid;      /* 0 if none runs */
    bool bridged;   /* otherwise it is a cluster of one host */
};

/* Makes a socket pair, of which only `held` is passed on to children. */
int lifeline_make(int *held, int *other, struct failure *failure);

/*
 * Starts a child that has `other` in place of `held`, and returns an errno value. It gets a session
 * of its own, so that the terminal's signals reach only the program.
 */
int helper_spawn(const char *path, char *const *argv, int held, int other, pid_t *pid);

/* Waits for the byte that says that the child is ready, or else reaps it and returns false. */
bool lifeline_await(int held, pid_t child);

/* Makes the directory and the lifeline. */
int private_daemon_prepare(struct private_daemon *daemon, struct failure *failure);

/* Starts shmsyncd, and returns when it serves. */
int private_daemon_start(struct private_daemon *daemon, struct failure *failure);

/* Has the daemon end every space and remove its directory, starting one for that if need be. */
void private_daemon_finish(struct private_daemon *daemon);
