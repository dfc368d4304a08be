#include "client/cli/query/query.h"

#include <string.h>

#include "client/cli/base/units.h"

#define ANSWER_TIMEOUT (10 * SECOND)
#define LEAST_PATIENCE SECOND
#define RETRY_PAUSE (20 * MILLISECOND)
#define RPC_NO_SUCH "1"

int64_t daemon_patience(const struct arguments *arguments, int64_t otherwise)
{
    if (!option_given(arguments, OPTION_TIMEOUT))
        return otherwise;
    return MAX(option_duration(arguments, OPTION_TIMEOUT, 0), LEAST_PATIENCE);
}

struct query query_make(const struct arguments *arguments)
{
    return (struct query){
        .dir = arguments->texts[OPTION_DIR],
        .connect_timeout = daemon_patience(arguments, 0),
        .answer_timeout = daemon_patience(arguments, ANSWER_TIMEOUT),
    };
}

void query_close(struct query *query)
{
    if (query->stream)
        fclose(query->stream);
    query->stream = NULL;
}

/* A timeout of 0 is no limit. */
static void socket_set_timeout(int fd, int64_t timeout)
{
    struct timeval limit = {.tv_sec = timeout / SECOND, .tv_usec = timeout % SECOND / MICROSECOND};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

static int connect_once(struct query *query)
{
    char dir[DIR_SIZE];
    int result = paths_choose_dir(query->dir, DIR_TO_FIND, dir, &query->failure);
    if (result < 0)
        return result;

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return failure_set_errno(&query->failure, errno, "cannot make a socket");

    socket_set_timeout(fd, query->answer_timeout);
    if (paths_connect(fd, dir, CONTROL_SOCKET) < 0)
        return failure_set(&query->failure, SHMSYNC_ENODAEMON, "no daemon answers on %s (%s); %s",
                           path_in(dir, CONTROL_SOCKET).text, strerror(errno),
                           errno == EACCES ? "see shmsync doctor"
                                           : "start shmsyncd, or name its directory with --dir or "
                                             "$SHMSYNC_DIR (see shmsync daemons)");
    query->stream = memory_check(fdopen(fd_take(&fd), "r"));
    return 0;
}

static int query_connect(struct query *query)
{
    struct timespec pause = timespec_of(RETRY_PAUSE);
    int64_t deadline = deadline_after(clock_now(), query->connect_timeout);
    int result;

    while ((result = connect_once(query)) == SHMSYNC_ENODAEMON && clock_now() < deadline)
        nanosleep(&pause, NULL);
    return result;
}

/* An error is left to the read that follows: a daemon that hangs up may have said why. */
static void request_send(struct query *query, const char *method, const cJSON *params)
{
    AUTO_JSON cJSON *request = cJSON_CreateObject();

    json_add_text(request, "jsonrpc", "2.0");
    json_add_number(request, "id", 1);
    json_add_text(request, "method", method);
    if (params)
        cJSON_AddItemToObject(request, "params", cJSON_Duplicate(params, true));

    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(request));
    size_t length = strlen(text);
    text[length] = '\n';
    send(fileno(query->stream), text, length + 1, MSG_NOSIGNAL);
}

static int read_fail(struct query *query)
{
    bool silent = ferror(query->stream) && errno == EAGAIN;

    query_close(query);
    if (!silent)
        return failure_set(&query->failure, SHMSYNC_ENODAEMON, "the daemon has gone away");
    return failure_set(&query->failure, SHMSYNC_ENODAEMON,
                       "the daemon did not answer in %s; see whether shmsyncd is stopped",
                       duration_phrase((uint64_t)query->answer_timeout).text);
}

/* Reads a message, and takes its item `key`. */
static int message_read(struct query *query, const char *key, const struct sieve *sieve,
                        cJSON **item)
{
    AUTO_JSON cJSON *message = json_read(query->stream, sieve);
    if (feof(query->stream) || ferror(query->stream))
        return read_fail(query);

    const cJSON *error = json_item(message, "error");
    if (error)
        return failure_set(&query->failure,
                           json_is(error, "code", RPC_NO_SUCH) ? SHMSYNC_ENOENT : SHMSYNC_EPROTO,
                           "%s", json_text(error, "message"));

    *item = cJSON_DetachItemFromObjectCaseSensitive(message, key);
    if (*item)
        return 0;
    query_close(query); /* the rest of the line may be unread */
    return failure_set(&query->failure, SHMSYNC_EPROTO, "cannot read the daemon's answer");
}

int query_sift(struct query *query, const char *method, const cJSON *params,
               const struct sieve *sieve, cJSON **result)
{
    AUTO_JSON cJSON *unwanted = NULL;

    int connected = query->stream ? 0 : query_connect(query);
    if (connected < 0)
        return connected;

    int64_t start = clock_now();
    request_send(query, method, params);
    int answered = message_read(query, "result", sieve, result ? result : &unwanted);
    query->took = (uint64_t)(clock_now() - start);
    return answered;
}

int query_call(struct query *query, const char *method, const cJSON *params, cJSON **result)
{
    return query_sift(query, method, params, NULL, result);
}

cJSON *query_filters(const struct arguments *arguments)
{
    const char *name = arguments->texts[OPTION_NAME];
    cJSON *params = cJSON_CreateObject();
    int64_t now = clock_wall();

    if (option_given(arguments, OPTION_SPACE))
        json_add_text(params, "space", arguments->texts[OPTION_SPACE]);
    if (name) /* a daemon of 0.1 takes no pattern */
        json_add_text(params, strpbrk(name, "*?") ? "pattern" : "name", name);
    if (option_given(arguments, OPTION_UID))
        json_add_number(params, "uid", arguments->numbers[OPTION_UID]);
    if (option_given(arguments, OPTION_SHARED))
        cJSON_AddTrueToObject(params, "shared");
    if (option_given(arguments, OPTION_SINCE))
        json_add_number(params, "since_ns",
                        (uint64_t)MAX(now - option_duration(arguments, OPTION_SINCE, 0), 0));
    return params;
}

int query_status(struct query *query, const struct arguments *arguments, cJSON **status)
{
    AUTO_JSON cJSON *filters = query_filters(arguments);
    return query_call(query, "status", filters, status);
}

int query_next_event(struct query *query, cJSON **event)
{
    socket_set_timeout(fileno(query->stream), 0);
    return message_read(query, "params", NULL, event);
}
