#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "daemon/attach/connection.h"
#include "daemon/base/log.h"
#include "daemon/base/loop.h"
#include "daemon/base/service.h"
#include "daemon/config/load.h"
#include "daemon/control/connection.h"
#include "daemon/control/describe.h"
#include "daemon/control/methods.h"
#include "daemon/life/adopt.h"
#include "daemon/life/ending.h"
#include "daemon/life/join.h"
#include "daemon/start/beacon.h"
#include "daemon/start/demand.h"
#include "daemon/store/home.h"
#include "daemon/store/sweep.h"

#define EXIT_USAGE 2
#define LINGER_LEAST_SECONDS 0.1 /* its starter needs time to attach */

static const char usage[] =
    "Usage: shmsyncd [--dir DIR] [--config FILE]\n"
    "       shmsyncd --check [FILE]\n"
    "\n"
    "Serves shmsync spaces, in the foreground. It can be stopped or killed at any time: the next\n"
    "daemon on the same directory takes over, and members keep running in between.\n"
    "\n"
    "  --dir DIR      where its sockets go (default: $SHMSYNC_DIR, else\n"
    "                 $XDG_RUNTIME_DIR/shmsync, else /run/shmsync)\n"
    "  --config FILE  its configuration, which SIGHUP reloads (default: shmsyncd.json in\n"
    "                 $CONFIGURATION_DIRECTORY, else in /etc/shmsync, if it is there)\n"
    "  --check        check the configuration, and exit with 0 or 1\n"
    "  --lifeline FD  for a private daemon: write a byte to this socket when ready, and when it\n"
    "                 reaches end of file, end every space, remove DIR and exit\n"
    "  --one-host     be a cluster of one host, whose barriers and onces need no bridge\n"
    "  --on-demand SECONDS\n"
    "                 go to the background once ready, and exit after that long without a space\n"
    "  --help, --version\n";

struct arguments {
    const char *dir;
    const char *config;
    bool check;
    int lifeline;
    int64_t linger; /* 0 unless it is started on demand */
};

static bool lifeline_cut;

_Noreturn static void usage_error(const char *problem, const char *argument)
{
    log_line(LOG_ERR, "%s '%s'; see shmsyncd --help", problem, argument);
    exit(EXIT_USAGE);
}

static int descriptor_parse(const char *text)
{
    char *end;
    long fd = strtol(text, &end, 10);
    int type;
    socklen_t size = sizeof(type);

    if (end == text || *end || fd < 0 || fd > INT_MAX ||
        getsockopt((int)fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0)
        usage_error("--lifeline needs the number of an open socket, not", text);
    return (int)fd;
}

static int64_t linger_parse(const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (end == text || *end || !(seconds >= LINGER_LEAST_SECONDS))
        usage_error("--on-demand needs 0.1 seconds or more, not", text);
    return seconds < (double)(NEVER / SECOND) ? (int64_t)(seconds * (double)SECOND) : NEVER;
}

static struct arguments arguments_parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"dir", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},
        {"check", no_argument, NULL, 'k'},
        {"lifeline", required_argument, NULL, 'l'},
        {"on-demand", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {"one-host", no_argument, NULL, '1'},
        {0},
    };
    struct arguments arguments = {.lifeline = -1};

    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'd') {
            arguments.dir = optarg;
        } else if (option == 'c') {
            arguments.config = optarg;
        } else if (option == 'k') {
            arguments.check = true;
        } else if (option == 'l') {
            arguments.lifeline = descriptor_parse(optarg);
        } else if (option == '1') {
            is_one_host = true;
        } else if (option == 'o') {
            arguments.linger = linger_parse(optarg);
        } else if (option == 'h' || option == 'v') {
            fputs(option == 'h' ? usage : "shmsyncd " SHMSYNC_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        } else {
            usage_error(option == ':' ? "a value must follow" : "unknown option", argv[optind - 1]);
        }
    }
    if (optind < argc && arguments.check && !arguments.config)
        arguments.config = argv[optind++];
    if (optind < argc)
        usage_error("unexpected argument", argv[optind]);
    if (arguments.linger && arguments.lifeline >= 0)
        usage_error("a private daemon does not take", "--on-demand");
    return arguments;
}

/* A member takes three descriptors, and the usual soft limit is 1024. */
static void descriptor_limit_raise(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void on_stop_signal(uv_signal_t *handle, int number)
{
    (void)number;
    uv_stop(handle->loop);
}

static void on_lifeline(void *context, int fd)
{
    char ignored[64];
    ssize_t size = read(fd, ignored, sizeof(ignored));

    (void)context;
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
        lifeline_cut = true;
        uv_stop(uv_default_loop());
    }
}

static void on_reload_signal(uv_signal_t *handle, int number)
{
    struct failure failure;

    (void)handle, (void)number;
    daemon_reload(&failure);
}

static int loop_prepare(struct failure *failure)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    static uv_signal_t handles[COUNT_OF(numbers)];

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    descriptor_limit_raise();
    if (!uv_default_loop())
        return failure_set_errno(failure, errno, "cannot make an event loop");
    for (size_t i = 0; i < COUNT_OF(handles); i++) {
        uv_signal_init(uv_default_loop(), &handles[i]);
        uv_signal_start(&handles[i], numbers[i] == SIGHUP ? on_reload_signal : on_stop_signal,
                        numbers[i]);
    }
    mallopt(M_ARENA_MAX, 1); /* only the loop allocates much, and each thread would get an arena */
    loop_reserve();
    spaces_init();
    connections_init();
    events_init();
    return 0;
}

static int announce(const struct arguments *arguments, struct failure *failure)
{
    if (arguments->linger) {
        demand_serve(arguments->linger);
    } else if (arguments->lifeline < 0) {
        log_line(LOG_INFO, "serving %s", home_dir());
        service_ready();
    } else if (source_open(arguments->lifeline, on_lifeline, NULL)) {
        send(arguments->lifeline, "", 1, MSG_NOSIGNAL);
    } else {
        return failure_set_errno(failure, ENOMEM, "cannot watch the lifeline");
    }
    return 0;
}

/* A mistake in the file must not keep a daemon from coming back to jobs that are running. */
static int settings_start(const char *path, bool look, struct failure *failure)
{
    bool resuming = adopt_has_work();
    if (resuming)
        settings_recall(home_settings_copy());

    int result = settings_load(path, look, failure);
    if (result < 0 && !resuming)
        return result;
    if (result < 0)
        log_line(LOG_ERR, "starting with the %s settings: %s",
                 settings_path() ? "last good" : "default", failure->message);
    settings_keep_copy(home_settings_copy());
    return 0;
}

static int sockets_listen(struct failure *failure)
{
    static struct listener attach;
    static struct listener control;

    int result = listener_open(&control, home_listen(CONTROL_SOCKET, SOCK_STREAM, failure),
                               control_accept, failure);
    if (result < 0)
        return result;
    return listener_open(&attach, home_listen(ATTACH_SOCKET, SOCK_SEQPACKET, failure),
                         connection_accept, failure);
}

static int daemon_start(const struct arguments *arguments, struct failure *failure)
{
    char dir[DIR_SIZE];

    /* One job's daemon heeds neither the machine's configuration nor that job's service manager. */
    bool is_service = !arguments->linger && arguments->lifeline < 0;
    if (is_service)
        service_init();
    describe_init(is_service ? "service" : arguments->linger ? "on_demand" : "private");

    int result = arguments->linger ? demand_detach(failure) : 0;
    if (result == 0)
        result = loop_prepare(failure);
    /* The library passes that variable on only for a client that named no directory. */
    bool is_anyones = arguments->linger && environment_get("XDG_RUNTIME_DIR");
    if (result == 0)
        result = paths_choose_dir(arguments->dir, DIR_TO_SERVE, dir, failure);
    if (result == 0)
        result = beacon_consult(dir, is_anyones, failure);
    if (result == 0)
        result = home_open(dir, !arguments->linger, failure);
    if (result == 0 && arguments->lifeline < 0)
        result = beacon_light(sockets_listen, is_anyones && !adopt_has_work(), failure);
    if (result == 0)
        result = settings_start(arguments->config, is_service, failure);
    if (result < 0)
        return result;

    history_load();
    sweep_leftovers();
    result = adopt_spaces(failure);
    if (result == 0)
        result = sockets_listen(failure);
    if (result < 0)
        return result;
    adopt_recall_members();
    return announce(arguments, failure);
}

static int configuration_check(const char *path, struct failure *failure)
{
    char verdict[MESSAGE_SIZE] = "";

    int result = settings_load(path, true, failure);
    if (result == 0 && settings_path())
        text_append(verdict, sizeof(verdict), "%s is valid.", settings_path());
    if (result == 0)
        puts(verdict[0] ? verdict : "There is no configuration file, so the defaults apply.");
    return result;
}

int main(int argc, char **argv)
{
    struct arguments arguments = arguments_parse(argc, argv);
    struct failure failure;

    if ((arguments.check ? configuration_check(arguments.config, &failure)
                         : daemon_start(&arguments, &failure)) < 0) {
        log_line(LOG_ERR, "%s", failure.message);
        return EXIT_FAILURE;
    }
    if (arguments.check)
        return EXIT_SUCCESS;
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    service_notify("STOPPING=1");

    /* A space that is still needed stays in /dev/shm for the next daemon. */
    if (lifeline_cut)
        spaces_purge("its private daemon was shut down");
    else
        spaces_catch_up();
    home_close(lifeline_cut);
    return EXIT_SUCCESS;
}
