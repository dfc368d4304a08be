#include "daemon/control.h"

#include <string.h>
#include <uv.h>

#include "daemon/rpc.h"

#define LINE_LIMIT 65536 /* with its newline */

/*
 * Nothing is read while a reply is on its way. So a peer that does not read costs one reply's
 * memory, and holds up only itself.
 */
struct control {
    uv_pipe_t pipe;
    uv_write_t write;
    uid_t uid;
    char *reply;
    bool finished; /* no more input will be read */
    size_t length;
    char input[LINE_LIMIT + 1];
};

static void control_advance(struct control *control);

static void on_closed(uv_handle_t *pipe)
{
    struct control *control = pipe->data;
    free(control->reply);
    free(control);
}

static void control_close(struct control *control)
{
    if (!uv_is_closing((uv_handle_t *)&control->pipe))
        uv_close((uv_handle_t *)&control->pipe, on_closed);
}

static void on_written(uv_write_t *write, int status)
{
    struct control *control = write->handle->data;

    free(control->reply);
    control->reply = NULL;
    if (status < 0)
        control_close(control);
    else
        control_advance(control);
}

static void control_send(struct control *control)
{
    uv_buf_t parts[] = {
        {.base = control->reply, .len = strlen(control->reply)},
        {.base = "\n", .len = 1},
    };
    uv_read_stop((uv_stream_t *)&control->pipe);
    if (uv_write(&control->write, (uv_stream_t *)&control->pipe, parts, 2, on_written) < 0)
        control_close(control);
}

static void on_allocate(uv_handle_t *pipe, size_t suggested, uv_buf_t *buffer)
{
    struct control *control = pipe->data;
    (void)suggested;
    *buffer =
        (uv_buf_t){.base = control->input + control->length, .len = LINE_LIMIT - control->length};
}

static void on_read(uv_stream_t *pipe, ssize_t size, const uv_buf_t *buffer)
{
    struct control *control = pipe->data;

    (void)buffer;
    if (size < 0)
        control->finished = true;
    else
        control->length += (size_t)size;
    control_advance(control);
}

/* Serves the next whole line, and returns false if there is none. The last needs no newline. */
static bool control_serve_line(struct control *control, bool *failed)
{
    const char *newline = memchr(control->input, '\n', control->length);

    if (!newline && control->length == LINE_LIMIT) {
        control->finished = true;
        control->length = 0;
        *failed = !rpc_refuse("a request is limited to 65536 bytes", &control->reply);
        return true;
    }
    if (!newline && !(control->finished && control->length))
        return false;

    size_t size = newline ? (size_t)(newline - control->input) : control->length;
    control->input[size] = '\0';
    *failed = !rpc_serve(control->input, size, control->uid, &control->reply);

    size_t used = MIN(size + 1, control->length);
    control->length -= used;
    memmove(control->input, control->input + used, control->length);
    return true;
}

static void control_advance(struct control *control)
{
    bool failed = false;
    while (!control->reply && !failed && control_serve_line(control, &failed))
        continue;

    if (control->reply)
        control_send(control);
    else if (failed || control->finished)
        control_close(control);
    else
        uv_read_start((uv_stream_t *)&control->pipe, on_allocate, on_read);
}

void control_accept(int fd, const struct ucred *peer)
{
    struct control *control = calloc(1, sizeof(*control));
    if (!control) {
        close(fd);
        return;
    }

    control->uid = peer->uid;
    uv_pipe_init(uv_default_loop(), &control->pipe, 0);
    control->pipe.data = control;
    if (uv_pipe_open(&control->pipe, fd) == 0) {
        control_advance(control);
    } else {
        close(fd);
        control_close(control);
    }
}
