#include "tests/fuzz/host.h"

#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/attach/connection.h"
#include "daemon/base/log.h"
#include "daemon/base/loop.h"
#include "daemon/base/output.h"
#include "daemon/config/load.h"
#include "daemon/config/quota.h"
#include "daemon/control/connection.h"
#include "daemon/control/describe.h"
#include "daemon/control/events.h"
#include "daemon/life/adopt.h"
#include "daemon/life/ending.h"
#include "daemon/store/fence.h"
#include "daemon/store/home.h"
#include "shm/futex.h"
#include "tests/fuzz/json.h"

static char config_path[PATH_MAX];
static size_t idle_descriptors;

/* Pipes are left out: the daemon makes none for a client, and the sanitizers' symbolizer does. */
static size_t descriptors_count(void)
{
    DIR *dir = opendir("/proc/self/fd");
    struct stat status;
    size_t count = 0;

    REQUIRE(dir);
    for (const struct dirent *entry; (entry = readdir(dir));)
        count += fstatat(dirfd(dir), entry->d_name, &status, 0) == 0 && !S_ISFIFO(status.st_mode);
    closedir(dir);
    return count;
}

static void host_close(void)
{
    unlink(config_path);
    home_close(true);
}

/* The quotas are low enough for a short input to reach. */
static void configure(void)
{
    char text[512];
    struct failure failure;

    snprintf(config_path, sizeof(config_path), "%s/shmsyncd.json", home_dir());
    snprintf(text, sizeof(text),
             "{\"log_level\": \"error\", \"shared_spaces\": {\"shared\": {\"users\": [%u, %u]}},"
             " \"quotas\": {\"connections\": 6, \"spaces\": 2, \"objects\": 13, \"handles\": 26,"
             " \"buffers\": 4, \"buffer_bytes\": \"7MiB\"}}",
             geteuid(), OTHER_UID);
    file_write(config_path, text, strlen(text));
    REQUIRE(settings_load(config_path, false, &failure) == 0);
    log_level = LOG_CRIT; /* damage is expected, and would be logged at every run */
}

/* Its threads only take turns, and waking one on another core more than doubles a run's time. */
static void stay_on_this_core(void)
{
    cpu_set_t here;

    CPU_ZERO(&here);
    CPU_SET((size_t)sched_getcpu(), &here);
    sched_setaffinity(0, sizeof(here), &here);
}

void host_open(void)
{
    const char *parent = getenv("TMPDIR");
    char dir[PATH_MAX];
    struct failure failure;

    snprintf(dir, sizeof(dir), "%s/shmsync-fuzz.XXXXXX", parent ? parent : "/tmp");
    REQUIRE(mkdtemp(dir) && home_open(dir, false, &failure) == 0);
    atexit(host_close);
    stay_on_this_core();
    configure();
    describe_init("private");
    loop_reserve();
    spaces_init();
    connections_init();
    events_init();

    host_status(); /* libuv opens some descriptors only when it is first used */
    idle_descriptors = descriptors_count();
}

/* A change to what the loop watches reaches the kernel only in its next turn: hence two. */
void host_run(void)
{
    struct pollfd work = {.fd = uv_backend_fd(uv_default_loop()), .events = POLLIN};

    for (int quiet_turns = 0; quiet_turns < 2;) {
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
        quiet_turns = poll(&work, 1, 0) == 0 ? quiet_turns + 1 : 0;
    }
}

void host_await(void)
{
    uv_run(uv_default_loop(), UV_RUN_ONCE);
}

/* With a pid of 0, as from another namespace, the daemon looks at no real process. */
static int pair_open(int type, uid_t uid, listener_callback *accepted)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    accepted(ends[1], &(struct ucred){.uid = uid, .gid = uid});
    return ends[0];
}

int host_connect(uid_t uid)
{
    return pair_open(SOCK_SEQPACKET, uid, connection_accept);
}

static void lines_check(char *text, size_t size)
{
    for (char *line = text, *end; line < text + size; line = end + 1) {
        end = memchr(line, '\n', (size_t)(text + size - line));
        REQUIRE(end);
        *end = '\0';
        bool is_json = line + strlen(line) == end && json_is_valid(line);
        if (!is_json)
            fprintf(stderr, "%s\n", line);
        REQUIRE(is_json);
    }
}

/* Returns whether the reply holds a result. */
static bool converse(const void *text, size_t size)
{
    int fd = pair_open(SOCK_STREAM, geteuid(), control_accept);
    struct output reply = {0};
    char part[16384];
    ssize_t got;

    REQUIRE(send(fd, text, size, MSG_NOSIGNAL) == (ssize_t)size);
    shutdown(fd, SHUT_WR);
    for (host_run(); (got = read(fd, part, sizeof(part))) > 0; host_run())
        output_add(&reply, part, (size_t)got);
    close(fd);
    host_run();

    if (reply.size)
        lines_check(reply.data, reply.size);
    bool has_result = reply.size && strstr(reply.data, "\"result\":");
    output_clear(&reply);
    return has_result;
}

void host_control(const void *text, size_t size)
{
    converse(text, size);
}

void host_status(void)
{
    static const char request[] = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}\n";
    REQUIRE(converse(request, strlen(request)));
}

static void timer_hasten(uv_handle_t *handle, void *unused)
{
    uv_timer_t *timer = (uv_timer_t *)handle;

    (void)unused;
    if (handle->type == UV_TIMER && uv_is_active(handle))
        uv_timer_start(timer, timer->timer_cb, 0, uv_timer_get_repeat(timer));
}

/* Fires every timer now. The trim of a spool looks once more, or ends if its object has gone. */
static void timers_fire(void)
{
    uv_walk(uv_default_loop(), timer_hasten, NULL);
    for (host_run(); uv_default_loop()->active_reqs.count;)
        host_await();
}

void host_forget(void)
{
    LIST_EACH_SAFE(space, &spaces, link)
        space_free(space, false);
    timers_fire();
}

void host_adopt(void)
{
    struct failure failure;

    history_load();
    int result = adopt_spaces(&failure);
    REQUIRE(result == 0 || result == SHMSYNC_EPROTO);
}

/* Marks every life word, as the kernel would. Returns whether any member is not yet gone. */
static bool members_kill(void)
{
    const struct space *space;
    const struct member *member;
    bool any = false;

    LIST_FOREACH(space, &spaces, link) {
        TAILQ_FOREACH(member, &space->members, link) {
            atomic_store(&member_cell(member)->life, ~member->record->life);
            futex_wake(&member_cell(member)->life, FUTEX_EVERYONE);
            any = true;
        }
    }
    return any;
}

static int refuse_file(const struct shm_file *file, struct failure *failure)
{
    (void)failure;
    fuzz_fail(file->part, 0, "the daemon has removed this file");
}

/* A member that never goes, or a descriptor that is never closed, shows as a timeout. */
void host_reset(void)
{
    struct failure failure;

    for (timers_fire(); members_kill();)
        host_await();
    spaces_purge("the input is over");
    LIST_EACH_SAFE(space, &spaces_aside, link) {
        space_free(space, true);
        fence_drop();
    }
    for (timers_fire(); descriptors_count() > idle_descriptors;)
        host_await();

    REQUIRE(!accounts);
    shm_files_visit(true, refuse_file, &failure);
}
