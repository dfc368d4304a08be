/* What /proc says of a process. */
#pragma once

#include "client/cli/base/json.h"

/* The name of the process between `once` or `lock` and its program; see wrap/warden.h. */
#define WARDEN_NAME "shmsync-warden"

enum condition {
    CONDITION_UNKNOWN,
    CONDITION_RUNNING,
    CONDITION_SLEEPING,
    /* From here on it cannot run. */
    CONDITION_UNINTERRUPTIBLE,
    CONDITION_STOPPED,
    CONDITION_TRACED,
    CONDITION_FROZEN, /* by its cgroup, as after `docker pause` */
    CONDITION_DYING,
};

struct process {
    char name[16];
    pid_t parent;
    uid_t uid; /* the effective one */
    unsigned threads;
    enum condition condition;
};

struct process_path {
    char text[64];
};

/* "/proc/PID/" and `part` */
struct process_path process_path(pid_t pid, const char *part);

/* Returns false, and all zeros, if there is no such process to be seen. */
bool process_read(pid_t pid, struct process *process);

/* The same, and it finds out whether a cgroup has frozen it, which costs more. */
bool process_examine(pid_t pid, struct process *process);

/* How many of its threads are not the library's. */
size_t process_own_threads(pid_t pid);

/* Stores the children of its main thread, as many as fit, and returns how many it stored. */
size_t process_children(pid_t pid, pid_t *children, size_t capacity);

static inline bool process_cannot_run(const struct process *process)
{
    return process->condition >= CONDITION_UNINTERRUPTIBLE;
}

/* The pid here of the daemon, or of one of its members; 0 if that cannot be told. */
pid_t process_of_daemon(const cJSON *daemon);
pid_t process_of_member(const cJSON *daemon, const cJSON *member);

/* NULL if it is unknown. */
const char *condition_name(enum condition condition);
enum condition condition_named(const char *name);
