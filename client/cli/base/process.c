#include "client/cli/base/process.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "shm/text.h"

struct process_path process_path(pid_t pid, const char *part)
{
    struct process_path path = {""};
    text_append(path.text, sizeof(path.text), "/proc/%d/%s", pid, part);
    return path;
}

static enum condition condition_of(char state)
{
    switch (state) {
    case 'R':
        return CONDITION_RUNNING;
    case 'S':
        return CONDITION_SLEEPING;
    case 'D':
        return CONDITION_UNINTERRUPTIBLE;
    case 'T':
        return CONDITION_STOPPED;
    case 't':
        return CONDITION_TRACED;
    default:
        return CONDITION_UNKNOWN; /* a main thread may be a zombie while the others live on */
    }
}

static void field_take(struct process *process, const char *key, const char *value)
{
    char *rest;
    unsigned long number = strtoul(value, &rest, 10);

    if (strcmp(key, "Name") == 0)
        text_clean(process->name, sizeof(process->name), value);
    else if (strcmp(key, "State") == 0)
        process->condition = condition_of(value[0]);
    else if (strcmp(key, "PPid") == 0)
        process->parent = (pid_t)number;
    else if (strcmp(key, "Uid") == 0)
        process->uid = (uid_t)strtoul(rest, NULL, 10);
    else if (strcmp(key, "Threads") == 0)
        process->threads = (unsigned)number;
    else if (strcmp(key, "CoreDumping") == 0 && number)
        process->condition = CONDITION_DYING; /* the daemon hears of it only afterwards */
}

static bool file_has_line(const char *path, const char *wanted)
{
    FILE *file = fopen(path, "re");
    char line[64];
    bool found = false;

    while (file && !found && fgets(line, sizeof(line), file))
        found = strcmp(line, wanted) == 0;
    if (file)
        fclose(file);
    return found;
}

/* Its state looks like any sleep. Each version of cgroups has a freezer, in the usual places. */
static bool is_frozen(pid_t pid)
{
    static const struct freezer {
        const char *hierarchy, *mount, *file, *line;
    } freezers[] = {
        {"::", "", "cgroup.events", "frozen 1\n"},
        {"::", "/unified", "cgroup.events", "frozen 1\n"},
        {":freezer:", "/freezer", "freezer.state", "FROZEN\n"},
    };
    FILE *file = fopen(process_path(pid, "cgroup").text, "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    bool frozen = false;

    while (file && getline(&line, &capacity, file) > 0) {
        const char *rest = line + strspn(line, "0123456789");
        line[strcspn(line, "\n")] = '\0';
        for (const struct freezer *each = freezers; each < freezers + COUNT_OF(freezers); each++) {
            char path[PATH_MAX] = "";
            if (strncmp(rest, each->hierarchy, strlen(each->hierarchy)) != 0)
                continue;
            text_append(path, sizeof(path), "/sys/fs/cgroup%s%s/%s", each->mount,
                        rest + strlen(each->hierarchy), each->file);
            frozen |= file_has_line(path, each->line);
        }
    }
    if (file)
        fclose(file);
    return frozen;
}

bool process_read(pid_t pid, struct process *process)
{
    FILE *file = fopen(process_path(pid, "status").text, "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    *process = (struct process){0};
    if (!file)
        return false;
    while (getline(&line, &capacity, file) > 0) {
        line[strcspn(line, "\n")] = '\0';
        char *value = line;
        const char *key = strsep(&value, ":");
        if (value)
            field_take(process, key, value + strspn(value, "\t"));
    }
    fclose(file);
    return process->threads;
}

bool process_examine(pid_t pid, struct process *process)
{
    process_read(pid, process);
    if ((process->condition == CONDITION_SLEEPING ||
         process->condition == CONDITION_UNINTERRUPTIBLE) &&
        is_frozen(pid))
        process->condition = CONDITION_FROZEN;
    return process->threads;
}

/* The library names its threads so. The command's main thread has that name too. */
size_t process_own_threads(pid_t pid)
{
    DIR *dir = opendir(process_path(pid, "task").text);
    size_t count = 0;

    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process each;
        count += thread == pid || (thread && process_read(thread, &each) &&
                                   strncmp(each.name, "shmsync", strlen("shmsync")) != 0);
    }
    if (dir)
        closedir(dir);
    return count;
}

size_t process_children(pid_t pid, pid_t *children, size_t capacity)
{
    char part[32] = "";
    text_append(part, sizeof(part), "task/%d/children", pid);

    FILE *file = fopen(process_path(pid, part).text, "re");
    AUTO_FREE char *word = NULL;
    size_t size = 0;
    size_t count = 0;

    if (!file)
        return 0;
    while (count < capacity && getdelim(&word, &size, ' ', file) > 0)
        children[count++] = (pid_t)strtol(word, NULL, 10);
    fclose(file);
    return count;
}

/* Whether the numbers in /proc are those of the PID namespace that `owner` states. */
static bool shares_pids(const cJSON *owner)
{
    char self[16] = "";
    struct stat namespace;

    return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
           strtol(self, NULL, 10) == getpid() && stat("/proc/self/ns/pid", &namespace) == 0 &&
           namespace.st_ino == json_number(owner, "pid_namespace");
}

pid_t process_of_daemon(const cJSON *daemon)
{
    return shares_pids(daemon) ? (pid_t)json_number(daemon, "pid") : 0;
}

pid_t process_of_member(const cJSON *daemon, const cJSON *member)
{
    if (json_number(member, "host_pid") && shares_pids(daemon))
        return (pid_t)json_number(member, "host_pid");
    return shares_pids(member) ? (pid_t)json_number(member, "pid") : 0;
}

const char *condition_name(enum condition condition)
{
    static const char *const names[] = {
        [CONDITION_RUNNING] = "running",
        [CONDITION_SLEEPING] = "sleeping",
        [CONDITION_UNINTERRUPTIBLE] = "uninterruptible",
        [CONDITION_STOPPED] = "stopped",
        [CONDITION_TRACED] = "traced",
        [CONDITION_FROZEN] = "frozen",
        [CONDITION_DYING] = "dying",
    };
    return names[condition];
}

enum condition condition_named(const char *name)
{
    enum condition condition = CONDITION_DYING;

    while (condition && strcmp(condition_name(condition), name) != 0)
        condition--;
    return condition;
}
