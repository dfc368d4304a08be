#include "tests/support/rig.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "shm/futex.h"

#define STATE_ID_OFFSET 16

char rig_dir[64];
pid_t daemon_pid;
bool daemon_is_quiet;
const char *daemon_config;

static int lifeline = -1;
static _Atomic uint32_t *steps;

void rig_failf(const char *file, int line, const char *format, ...)
{
    char message[4096];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    rig_fail(file, line, message);
}

void check_text(const char *file, int line, const char *text, const char *part)
{
    if (!strstr(text, part))
        rig_failf(file, line, "\"%s\" is not in \"%s\"", part, text);
}

const char *build_dir(void)
{
    static char path[PATH_MAX];

    if (!path[0]) {
        CHECK(readlink("/proc/self/exe", path, sizeof(path) - 1) > 0);
        dirname(dirname(path));
    }
    return path;
}

const char *program(const char *name)
{
    static char path[PATH_MAX + 32];
    snprintf(path, sizeof(path), "%s/%s", build_dir(), name);
    return path;
}

void rig_create(void)
{
    snprintf(rig_dir, sizeof(rig_dir), "/tmp/shmsync-test.XXXXXX");
    CHECK(mkdtemp(rig_dir));
    setenv("SHMSYNC_DIR", rig_dir, true);
    unsetenv("SHMSYNC_SPACE");
    steps = shared_alloc(sizeof(*steps));
}

size_t rig_regions(const char *suffix, void (*visit)(const char *path))
{
    char path[128];
    uint64_t id;
    glob_t found;

    snprintf(path, sizeof(path), "%s/shmsyncd.state", rig_dir);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || pread(fd, &id, sizeof(id), STATE_ID_OFFSET) != sizeof(id))
        return 0;

    snprintf(path, sizeof(path), "/dev/shm/shmsync.%016lx.*%s", id, suffix);
    size_t count = glob(path, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; visit && i < count; i++)
        visit(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

void remove_region(const char *path)
{
    OK(unlink(path));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void rig_destroy(void)
{
    rig_regions("", remove_region);
    nftw(rig_dir, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void daemon_exec(int its_lifeline)
{
    char number[16];

    if (daemon_is_quiet)
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    snprintf(number, sizeof(number), "%d", dup(its_lifeline));
    execl(program("shmsyncd"), "shmsyncd", "--dir", rig_dir, "--lifeline", number,
          daemon_config ? "--config" : NULL, daemon_config, NULL);
    rig_fail(__FILE__, __LINE__, "exec failed");
}

void daemon_start(void)
{
    int ends[2];
    char ready;

    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    CHILD(daemon_pid) {
        prctl(PR_SET_PDEATHSIG, 0); /* its lifeline tells it, and it then cleans up */
        daemon_exec(ends[1]);
    }
    close(ends[1]);
    lifeline = ends[0];
    CHECK_EQ(read(lifeline, &ready, 1), 1);
}

int daemon_stop(int signal)
{
    OK(kill(daemon_pid, signal));
    int status = child_reap(daemon_pid);
    daemon_pid = 0;
    fd_close(&lifeline);
    return status;
}

void daemon_restart(void)
{
    CHECK_EQ(daemon_stop(SIGKILL), SIGKILL);
    daemon_start();
}

pid_t child_fork(void)
{
    fflush(NULL);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        rig_disown_all();
    }
    return pid;
}

void child_exit(void)
{
    rig_close_all();
    _exit(EXIT_SUCCESS);
}

void child_park(void)
{
    for (;;)
        pause();
}

int child_reap(pid_t pid)
{
    int status;
    CHECK_EQ(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)), pid);
    return status;
}

void child_join(pid_t pid)
{
    CHECK_EQ(child_reap(pid), 0);
}

void children_join(const pid_t *pids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        child_join(pids[i]);
}

void child_kill(pid_t pid)
{
    OK(kill(pid, SIGKILL));
    CHECK_EQ(child_reap(pid), SIGKILL);
}

void child_stop(pid_t pid)
{
    int status;
    OK(kill(pid, SIGSTOP));
    CHECK(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
}

void *shared_alloc(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void steps_reset(void)
{
    atomic_store(steps, 0);
}

void step_post(void)
{
    futex_change_and_wake(steps, FUTEX_OP_ADD, 1);
}

void step_await(uint32_t count)
{
    for (uint32_t seen; (seen = atomic_load(steps)) < count;)
        futex_wait(steps, seen, FUTEX_EVERYONE, NEVER);
}

long proc_sum(const char *path, const char *field)
{
    char line[512];
    long sum = 0;

    FILE *file = fopen(path, "re");
    CHECK(file);
    while (fgets(line, sizeof(line), file)) {
        const char *found = strstr(line, field);
        sum += found ? strtol(found + strlen(field), NULL, 10) : 0;
    }
    fclose(file);
    return sum;
}

long daemon_proc_sum(const char *field)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/status", daemon_pid);
    return proc_sum(path, field);
}

int fd_count(pid_t pid, const char *part)
{
    char path[32];
    int count = 0;

    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    DIR *dir = opendir(path);
    CHECK(dir);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        char target[512] = "";
        if (readlinkat(dirfd(dir), entry->d_name, target, sizeof(target) - 1) > 0)
            count += strstr(target, part) != NULL;
    }
    closedir(dir);
    return count;
}
