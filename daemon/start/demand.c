#include "daemon/start/demand.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <uv.h>

#include "daemon/model/space.h"

#define USUAL_STACK ((rlim_t)8 << 20)

static struct {
    int ready_fd;
    uint64_t linger_milliseconds;
    uv_prepare_t before_sleep;
    uv_timer_t timer;
} demand;

/* A pipe or a listening socket that the starter let slip would stay open for as long as we run. */
static void inherited_close(void)
{
    DIR *dir = opendir("/proc/self/fd");
    if (!dir)
        return;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(dir))
            close(fd);
    }
    closedir(dir);
}

static void stream_discard(int stream)
{
    int null = open("/dev/null", O_RDWR);
    if (null >= 0 && null != stream) {
        dup2(null, stream);
        close(null);
    }
}

/* It will serve other jobs, which did not ask for its starter's core or its starter's limits. */
static void constraints_drop(void)
{
    static const int resources[] = {RLIMIT_AS,     RLIMIT_CPU,        RLIMIT_DATA,
                                    RLIMIT_FSIZE,  RLIMIT_MEMLOCK,    RLIMIT_NPROC,
                                    RLIMIT_RTTIME, RLIMIT_SIGPENDING, RLIMIT_STACK};
    cpu_set_t everywhere;

    for (size_t i = 0; i < COUNT_OF(resources); i++) {
        struct rlimit limit;
        if (getrlimit((unsigned)resources[i], &limit) < 0)
            continue;
        /* Each thread is given as much stack as the limit allows. */
        limit.rlim_cur =
            resources[i] == RLIMIT_STACK ? MIN(limit.rlim_max, USUAL_STACK) : limit.rlim_max;
        setrlimit((unsigned)resources[i], &limit);
    }
    memset(&everywhere, 0xff, sizeof(everywhere)); /* the kernel keeps it within the cpuset */
    sched_setaffinity(0, sizeof(everywhere), &everywhere);
}

int demand_detach(struct failure *failure)
{
    int ends[2];
    char ready;

    constraints_drop();
    inherited_close();
    stream_discard(STDIN_FILENO);
    stream_discard(STDOUT_FILENO);
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        return failure_set_errno(failure, errno, "cannot go to the background");

    close(ends[child ? 1 : 0]);
    if (child)
        _exit(TEMP_FAILURE_RETRY(read(ends[0], &ready, 1)) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    demand.ready_fd = ends[1];
    setsid();
    return 0;
}

static void on_lingered(uv_timer_t *timer)
{
    if (LIST_EMPTY(&spaces))
        uv_stop(timer->loop);
}

static void on_before_sleep(uv_prepare_t *prepare)
{
    (void)prepare;
    if (!LIST_EMPTY(&spaces))
        uv_timer_stop(&demand.timer);
    else if (!uv_is_active((uv_handle_t *)&demand.timer))
        uv_timer_start(&demand.timer, on_lingered, demand.linger_milliseconds, 0);
}

void demand_serve(int64_t linger)
{
    demand.linger_milliseconds = (uint64_t)(linger / MILLISECOND);
    uv_timer_init(uv_default_loop(), &demand.timer);
    uv_prepare_init(uv_default_loop(), &demand.before_sleep);
    uv_prepare_start(&demand.before_sleep, on_before_sleep);

    stream_discard(STDERR_FILENO);
    if (chdir("/") < 0 || write(demand.ready_fd, "", 1) < 0)
        errno = 0; /* neither keeps the daemon from serving */
    fd_close(&demand.ready_fd);
}
