/* Looking at other processes. */
#include <glob.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/bench/bench.h"

long process_sum(pid_t pid, const char *field)
{
    char text[128];
    glob_t threads;
    long total = 0;

    snprintf(text, sizeof(text), "/proc/%d/task/*/status", pid);
    OK(glob(text, 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++)
        total += proc_sum(threads.gl_pathv[i], field);
    globfree(&threads);
    return total;
}

int64_t process_cpu(pid_t pid)
{
    clockid_t clock;
    OK(clock_getcpuclockid(pid, &clock));
    return clock_read(clock);
}

size_t status_read_whole(void)
{
    static const char request[] = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}\n";
    static char reply[1 << 16];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    size_t total = 0;

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/control.sock", rig_dir);
    OK(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    CHECK(write(fd, request, strlen(request)) > 0 && shutdown(fd, SHUT_WR) == 0);
    for (ssize_t size; (size = read(fd, reply, sizeof(reply))) > 0;)
        total += (size_t)size;
    return total;
}
