/* Looking at the daemon and at processes from outside. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/support/test.h"

#define REPLY_LIMIT (8 << 20)
#define OUTPUT_LIMIT 65536

char shell_output[OUTPUT_LIMIT];

int socket_connect(const char *name, int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", rig_dir, name);
    OK(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd;
}

static void read_all(int fd, char *text, size_t capacity)
{
    size_t length = 0;
    for (ssize_t size;
         (size = TEMP_FAILURE_RETRY(read(fd, text + length, capacity - 1 - length))) > 0;)
        length += (size_t)size;
    text[length] = '\0';
}

const char *control_exchange(const char *text, size_t size)
{
    static char reply[REPLY_LIMIT];
    AUTO_CLOSE int fd = socket_connect("control.sock", SOCK_STREAM);

    CHECK(send(fd, text, size, MSG_NOSIGNAL) > 0);
    shutdown(fd, SHUT_WR);
    read_all(fd, reply, sizeof(reply));
    return reply;
}

const char *status_text(void)
{
    static const char request[] = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}\n";
    return control_exchange(request, strlen(request));
}

static cJSON *status_spaces(cJSON **reply)
{
    *reply = cJSON_Parse(status_text());
    cJSON *spaces = cJSON_GetObjectItem(cJSON_GetObjectItem(*reply, "result"), "spaces");
    CHECK(cJSON_IsArray(spaces));
    return spaces;
}

bool status_has_space(const char *name)
{
    cJSON *status;
    const cJSON *spaces = status_spaces(&status);
    const cJSON *space;
    bool found = false;

    cJSON_ArrayForEach(space, spaces)
        found |= strcmp(cJSON_GetStringValue(cJSON_GetObjectItem(space, "name")), name) == 0;
    cJSON_Delete(status);
    return found;
}

int status_count(const char *array)
{
    cJSON *reply;
    const cJSON *spaces = status_spaces(&reply);
    const cJSON *space;
    int count = 0;

    cJSON_ArrayForEach(space, spaces)
        count += cJSON_GetArraySize(cJSON_GetObjectItem(space, array));
    cJSON_Delete(reply);
    return count;
}

double status_number(const char *array, const char *field)
{
    cJSON *reply;
    const cJSON *entries = cJSON_GetObjectItem(status_spaces(&reply)->child, array);
    const cJSON *number = cJSON_GetObjectItem(cJSON_GetArrayItem(entries, 0), field);

    CHECK(cJSON_IsNumber(number));
    double value = cJSON_GetNumberValue(number);
    cJSON_Delete(reply);
    return value;
}

void await_waits(int count)
{
    EVENTUALLY(status_count("waits") == count);
}

int shell(const char *command)
{
    char script[4096];
    int ends[2];
    pid_t pid;

    snprintf(script, sizeof(script), "PATH='%s':$PATH; %s", build_dir(), command);
    OK(pipe(ends));
    CHILD(pid) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        close(ends[0]);
        close(ends[1]);
        execl("/bin/sh", "sh", "-c", script, NULL);
        rig_fail(__FILE__, __LINE__, "exec failed");
    }
    close(ends[1]);
    read_all(ends[0], shell_output, sizeof(shell_output));
    close(ends[0]);
    return child_reap(pid);
}

shmsync_event await_event(shmsync_poller *poller)
{
    struct pollfd readable = {.fd = shmsync_poller_fd(poller), .events = POLLIN};
    shmsync_event event;
    int result;

    do
        CHECK_EQ(poll(&readable, 1, -1), 1);
    while ((result = shmsync_poller_next(poller, &event)) == 0);
    CHECK_EQ(result, 1);
    return event;
}
