#include "client/cli/query.h"

#include <stdio.h>
#include <string.h>

#include "shm/paths.h"

#define PATIENCE_SECONDS 10

static int control_connect(const char *given, struct failure *failure)
{
    char dir[DIR_SIZE];
    int result = paths_choose_dir(given, DIR_TO_FIND, dir, failure);
    if (result < 0)
        return result;

    struct sockaddr_un address = paths_socket(dir, CONTROL_SOCKET);
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0)
        return failure_set_errno(failure, errno, "cannot make a socket");

    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return failure_set(failure, SHMSYNC_ENODAEMON,
                           "no daemon answers on %s (%s); start shmsyncd, or name its directory "
                           "with --dir or $SHMSYNC_DIR",
                           address.sun_path, strerror(errno));
    return fd_take(&fd);
}

/* Takes `fd`. Returns the reply's line, or NULL. */
static char *control_exchange(int fd, const char *method)
{
    char request[128];
    int size = snprintf(request, sizeof(request),
                        "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"%s\"}\n", method);

    FILE *stream = send(fd, request, (size_t)size, MSG_NOSIGNAL) == size ? fdopen(fd, "r") : NULL;
    if (!stream) {
        close(fd);
        return NULL;
    }

    char *line = NULL;
    size_t capacity = 0;
    ssize_t length = getline(&line, &capacity, stream);
    fclose(stream);
    if (length > 0 && line[length - 1] == '\n')
        return line;
    free(line);
    return NULL;
}

int query_call(const char *dir, const char *method, char **result, struct failure *failure)
{
    static const char head[] = "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":";
    static const char tail[] = "}\n";

    int fd = control_connect(dir, failure);
    if (fd < 0)
        return fd;
    AUTO_FREE char *line = control_exchange(fd, method);
    if (!line)
        return failure_set(failure, SHMSYNC_ENODAEMON,
                           "the daemon did not answer; see whether shmsyncd is stopped");

    /* The result is cut out as text, because printing it again would round its counts. */
    size_t length = strlen(line);
    if (length <= strlen(head) + strlen(tail) || strncmp(line, head, strlen(head)) != 0)
        return failure_set(failure, SHMSYNC_EPROTO, "the daemon refused: %s", line);
    *result = strndup(line + strlen(head), length - strlen(head) - strlen(tail));
    return *result ? 0 : failure_set_errno(failure, ENOMEM, "cannot read the reply");
}

cJSON *query_parse(const char *json)
{
    /* At worst every other byte is a number, which gains two quotes. */
    AUTO_FREE char *quoted = malloc(2 * strlen(json) + 3);
    if (!quoted)
        return NULL;

    char *out = quoted;
    for (bool in_string = false; *json;) {
        if (!in_string && strchr("-0123456789", *json)) {
            size_t length = strspn(json, "+-.0123456789eE");
            *out++ = '"';
            out = mempcpy(out, json, length);
            *out++ = '"';
            json += length;
            continue;
        }
        if (in_string && json[0] == '\\' && json[1])
            *out++ = *json++;
        else if (*json == '"')
            in_string = !in_string;
        *out++ = *json++;
    }
    *out = '\0';
    return cJSON_Parse(quoted);
}

const char *query_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(query_item(object, key));
    return text ? text : "";
}
