#include "daemon/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#define STAT_FIELD_START_TIME 22
#define STAT_FIELD_EXIT_CODE 52
#define UNKNOWN (-1)
#define ENDING_WAIT (300 * MICROSECOND)

/* The first version of struct pidfd_info, which tells of an exit from Linux 6.15 on. */
struct pidfd_report {
    uint64_t mask;
    uint64_t cgroup;
    uint32_t ids[11];
    int32_t wait_status;
};
#define PIDFD_REPORT _IOWR(0xff, 11, struct pidfd_report)
#define PIDFD_REPORT_EXIT (UINT64_C(1) << 3)

static bool proc_read(const char *path, char *text, size_t capacity)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

/* Works once the process has been reaped. */
static int status_from_pidfd(int pidfd)
{
    struct pidfd_report report = {.mask = PIDFD_REPORT_EXIT};
    if (ioctl(pidfd, PIDFD_REPORT, &report) < 0 || !(report.mask & PIDFD_REPORT_EXIT))
        return UNKNOWN;
    return report.wait_status;
}

/* 0 while the main thread has its memory, ENOENT afterwards, or why we may not look. */
static int exe_probe(int32_t pid)
{
    char path[32];
    char target[1];

    snprintf(path, sizeof(path), "/proc/%d/exe", pid);
    return readlink(path, target, sizeof(target)) < 0 ? errno : 0;
}

bool process_has_memory(int32_t pid)
{
    return pid > 0 && exe_probe(pid) == 0;
}

void process_await_ending(int32_t pid)
{
    struct timespec pause = timespec_of(MICROSECOND); /* timer slack makes that about 50 us */
    int64_t deadline = clock_now() + ENDING_WAIT;

    while (process_has_memory(pid) && clock_now() < deadline)
        nanosleep(&pause, NULL);
}

bool process_is_reaped(int pidfd)
{
    return syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) < 0 && errno == ESRCH;
}

/* A number in /proc/PID/stat, or UNKNOWN. */
static long stat_read(int pidfd, int32_t pid, int wanted)
{
    char path[32];
    char text[1024];

    /* If it still exists after the read, the pid had not passed to another process. */
    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    if (!proc_read(path, text, sizeof(text)) || process_is_reaped(pidfd))
        return UNKNOWN;

    const char *field = strrchr(text, ')'); /* the end of field 2, which may hold anything */
    for (int number = 2; field && number < wanted; number++)
        field = strchr(field + 1, ' ');
    return field ? strtol(field, NULL, 10) : UNKNOWN;
}

/* Before Linux 5.17 /proc has the main thread's status, which is 0 if that thread ended earlier. */
static bool proc_speaks_for_all_threads(void)
{
    struct utsname kernel;
    return uname(&kernel) == 0 && strverscmp(kernel.release, "5.17") >= 0;
}

/* Works from when the main thread lets go of its memory until the process is reaped. */
static int status_from_proc(int pidfd, int32_t pid)
{
    /* Reading `stat` takes a reference to the memory, if there is any, and as its last holder the
     * daemon would have to free it all. */
    long status = exe_probe(pid) == ENOENT ? stat_read(pidfd, pid, STAT_FIELD_EXIT_CODE) : UNKNOWN;
    return status == 0 && !proc_speaks_for_all_threads() ? UNKNOWN : (int)status;
}

struct birth process_birth(int pidfd, int32_t pid)
{
    struct stat status;

    if (fstat(pidfd, &status) < 0)
        return (struct birth){0};
    long ticks = stat_read(pidfd, pid, STAT_FIELD_START_TIME);
    return (struct birth){.pidfd_inode = status.st_ino, .ticks = (uint64_t)MAX(ticks, 0)};
}

uint32_t process_ending(int pidfd, int32_t pid)
{
    if (pidfd < 0)
        return 0;

    int status = pid > 0 ? status_from_proc(pidfd, pid) : UNKNOWN;
    if (status == UNKNOWN)
        status = status_from_pidfd(pidfd);
    if (status == UNKNOWN)
        return 0;
    return WIFSIGNALED(status) ? ENDING_KILLED | (uint32_t)WTERMSIG(status)
                               : ENDING_EXITED | (uint32_t)WEXITSTATUS(status);
}

bool process_has_exited(int pidfd)
{
    return poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, 0) > 0;
}

/* Anything else could block the loop in an ioctl or in its close. */
int pidfd_take(int *fd)
{
    bool is_pidfd = *fd >= 0 && (syscall(SYS_pidfd_send_signal, *fd, 0, NULL, 0) == 0 ||
                                 errno == ESRCH || errno == EPERM || errno == EINVAL);
    return is_pidfd ? fd_take(fd) : -1;
}

static int32_t pid_read(const char *path, const char *key)
{
    char text[512];

    const char *line = proc_read(path, text, sizeof(text)) ? strstr(text, key) : NULL;
    long pid = line ? strtol(line + strlen(key), NULL, 10) : 0;
    return pid > 0 ? (int32_t)pid : 0;
}

int32_t process_parent(int32_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    return pid_read(path, "\nPPid:");
}

int32_t process_pid(int pidfd)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd);
    return pid_read(path, "\nPid:");
}
