/*
 * Each turn of the loop does one step for a connection, and only when all its earlier output has
 * been taken. So a peer that does not read costs one step's memory, and holds up only itself.
 */
#include "daemon/control/connection.h"

#include <poll.h>

#include "daemon/base/loop.h"
#include "daemon/config/quota.h"
#include "daemon/control/rpc.h"

#define LINE_LIMIT 65536 /* with its newline */

struct control {
    struct rpc rpc;
    struct source *source;
    struct output output;
    size_t sent;
    bool input_ended;
    bool skipping; /* the rest of a line that was too long */
    size_t start;  /* of the input that has not been served */
    size_t end;
    char *input;
};

static void control_close(struct control *control)
{
    quota_refund(control->rpc.caller.peer.uid, QUOTA_CONTROL_CONNECTIONS, 1);
    source_close(control->source);
    rpc_free(&control->rpc);
    output_clear(&control->output);
    free(control->input);
    free(control);
}

static const char *line_end(const struct control *control)
{
    return memchr(control->input + control->start, '\n', control->end - control->start);
}

/* The last line needs no newline. */
static bool has_line(const struct control *control)
{
    size_t size = control->end - control->start;
    return size == LINE_LIMIT || line_end(control) || (size && control->input_ended);
}

static void input_read(struct control *control, int socket)
{
    control->end -= control->start;
    memmove(control->input, control->input + control->start, control->end);
    control->start = 0;

    ssize_t size = read(socket, control->input + control->end, LINE_LIMIT - control->end);
    if (size > 0)
        control->end += (size_t)size;
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        control->input_ended = true;
}

static void line_take(struct control *control)
{
    const char *line = control->input + control->start;
    const char *newline = line_end(control);
    size_t size = newline ? (size_t)(newline - line) : control->end - control->start;

    if (!control->skipping && size == LINE_LIMIT)
        rpc_refuse(RPC_INVALID_REQUEST, "a request is limited to 65536 bytes", &control->output);
    else if (!control->skipping)
        rpc_begin(&control->rpc, line, size, &control->output);
    control->skipping = size == LINE_LIMIT;
    control->start += size + (newline != NULL);
}

static void control_step(struct control *control, int socket)
{
    struct rpc *rpc = &control->rpc;

    if (!rpc_is_busy(rpc)) {
        subscription_take(&rpc->subscription, &control->output);
        if (!has_line(control) && !control->input_ended)
            input_read(control, socket);
        if (has_line(control))
            line_take(control);
    }
    if (rpc_is_busy(rpc))
        rpc_step(rpc, &control->output);
}

/* What a peer that has gone asked for is still done, since it may have sent notifications. */
static void output_send(struct control *control, int socket)
{
    struct output *output = &control->output;
    if (!output->size)
        return;

    ssize_t size =
        send(socket, output->data + control->sent, output->size - control->sent, MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN && errno != EINTR) {
        subscription_stop(&control->rpc.subscription);
        control->sent = output->size;
    }
    control->sent += (size_t)MAX(size, 0);
    if (control->sent == output->size) {
        output_clear(output);
        control->sent = 0;
    }
}

static bool has_hung_up(int socket)
{
    struct pollfd hang_up = {.fd = socket};
    return poll(&hang_up, 1, 0) > 0;
}

static void on_ready(void *context, int socket)
{
    struct control *control = context;
    const struct subscription *subscription = &control->rpc.subscription;

    if (!control->output.size)
        control_step(control, socket);
    if (control->output.failed) {
        control_close(control); /* a response with a hole in it would be worse than none */
        return;
    }
    output_send(control, socket);

    if (control->output.size || rpc_is_busy(&control->rpc) || has_line(control) ||
        subscription_has_news(subscription))
        source_want(control->source, UV_WRITABLE);
    else if (!control->input_ended)
        source_want(control->source, UV_READABLE);
    else if (subscription->active && !has_hung_up(socket))
        source_want(control->source, 0);
    else
        control_close(control);
}

static void on_news(struct subscription *subscription)
{
    size_t offset = offsetof(struct control, rpc.subscription);
    source_want(((struct control *)((char *)subscription - offset))->source, UV_WRITABLE);
}

/* A quota of 0 shuts users out, but not the operator who has to raise it again. */
static bool admit(const struct caller *caller)
{
    struct output refusal = {0};
    struct failure failure;

    if (caller_is_operator(caller) && !quota_limit(caller->peer.uid, QUOTA_CONTROL_CONNECTIONS))
        return true;
    if (quota_check(caller->peer.uid, QUOTA_CONTROL_CONNECTIONS, 1, &failure) == 0)
        return true;
    rpc_refuse(RPC_OVER_QUOTA, failure.message, &refusal);
    send(caller->socket, refusal.data, refusal.size, MSG_NOSIGNAL);
    output_clear(&refusal);
    return false;
}

void control_accept(int fd, const struct ucred *peer)
{
    struct caller caller = {*peer, fd};
    AUTO_FREE struct control *control = admit(&caller) ? malloc(sizeof(*control)) : NULL;
    AUTO_FREE char *input = control ? malloc(LINE_LIMIT) : NULL;
    struct source *source = input ? source_open(fd, on_ready, control) : NULL;

    if (!source) {
        close(fd);
        return;
    }
    *control = (struct control){
        .rpc = {.caller = caller, .subscription.wake = on_news}, .source = source, .input = input};
    quota_charge(peer->uid, QUOTA_CONTROL_CONNECTIONS, 1);
    control = NULL;
    input = NULL;
}
