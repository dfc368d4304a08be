/* What the examples share. Run any of them as: build/shmsync run -- build/examples/NAME */
#pragma once

#include <inttypes.h>
#include <shmsync.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Exits with the library's message if `result` is an error. */
static inline int must(int result)
{
    if (result < 0) {
        fprintf(stderr, "error: %s\n", shmsync_last_error());
        exit(EXIT_FAILURE);
    }
    return result;
}

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "error: expected that %s\n", what);
        exit(EXIT_FAILURE);
    }
}

/* Attaches to the default space with a label such as "worker2", or just `role` for -1. */
static inline shmsync_space *attach_as(const char *role, int number)
{
    char label[64];
    shmsync_space *space;

    snprintf(label, sizeof(label), number < 0 ? "%s" : "%s%d", role, number);
    must(shmsync_attach(NULL, &(shmsync_options){.label = label}, &space));
    return space;
}

static inline pid_t spawn(void (*run)(int), int argument)
{
    fflush(stdout);
    pid_t pid = fork();
    require(pid >= 0, "fork succeeds");
    if (pid == 0) {
        run(argument);
        fflush(stdout);
        _exit(EXIT_SUCCESS);
    }
    return pid;
}

static inline void join(pid_t pid)
{
    int status;
    require(waitpid(pid, &status, 0) == pid && status == 0, "every worker succeeds");
}

static inline void kill_and_reap(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

/* Runs `count` workers to their end, numbered from 0. */
static inline void run_workers(void (*run)(int), int count)
{
    for (int worker = 0; worker < count; worker++)
        spawn(run, worker);
    while (count--) {
        int status;
        require(wait(&status) > 0 && status == 0, "every worker succeeds");
    }
}
