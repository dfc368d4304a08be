#include "daemon/attach/connection.h"

#include <string.h>

#include "daemon/attach/request.h"
#include "daemon/base/loop.h"
#include "daemon/life/departure.h"
#include "daemon/life/ending.h"
#include "daemon/model/notice.h"

#define STRANGERS_MAX 256

/* Connections that have yet to say whose they are, oldest first. No quota counts them. */
static TAILQ_HEAD(, connection) strangers = TAILQ_HEAD_INITIALIZER(strangers);

void connection_bind(struct connection *connection, struct member *member)
{
    connection_close(member->connection);
    TAILQ_REMOVE(&strangers, connection, link);
    member->connection = connection;
    connection->member = member;
}

void connection_close(struct connection *connection)
{
    if (!connection)
        return;
    if (connection->member)
        connection->member->connection = NULL;
    else
        TAILQ_REMOVE(&strangers, connection, link);
    source_close(connection->source);
    free(connection);
}

/* Returns the message's size, 0 if the peer is gone, or -1 if there is nothing to read. */
static ssize_t call_receive(int socket, struct call *call)
{
    struct wire_packet packet;
    int fds[WIRE_FDS_ROOM];

    wire_packet_to_receive(&packet, &call->request, sizeof(call->request));
    ssize_t size = recvmsg(socket, &packet.header, MSG_TRUNC | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? -1 : 0;

    size_t count = wire_packet_fds(&packet, fds);
    call->fd = count ? fds[0] : -1;
    call->fd_lost = !count && (packet.header.msg_flags & MSG_CTRUNC);
    for (size_t i = 1; i < count; i++)
        fd_close_later(&fds[i]);
    return size;
}

/* A library has one request in flight, so a peer with no room for the reply is not one. */
static bool call_answer(int socket, struct call *call)
{
    struct wire_packet packet;

    if (call->reply.result == 0 && call->reply.ref) {
        const struct store *store = &call->connection->member->space->store;
        const struct record *record = catalog_at(store->catalog, call->reply.ref);
        call->reply.serial = record->serial;
    } else {
        call->reply.features = FEATURES_KNOWN;
    }
    call->reply.head = wire_head(call->request.head.type);
    call->reply.head.number = call->request.head.number;
    wire_packet_to_send(&packet, &call->reply, wire_reply_size(&call->reply), call->reply_fds,
                        call->reply_fd_count);
    return sendmsg(socket, &packet.header, MSG_NOSIGNAL) >= 0;
}

/* One message at a time, so that a busy member cannot keep the others waiting. */
static void on_readable(void *context, int socket)
{
    struct connection *connection = context;
    struct call call = {.connection = connection, .fd = -1};

    ssize_t size = call_receive(socket, &call);
    bool keep = size != 0;
    if (size > 0) {
        call.reply.result = wire_check_request(&call.request, (size_t)size, &call.reply.failure);
        if (call.reply.result == 0)
            call.reply.result = request_serve(&call);
        if (call.request.head.type != WIRE_REVIEW || call.reply.result < 0)
            keep = call_answer(socket, &call) && call.reply.result != SHMSYNC_EPROTO;
    }
    fd_close_later(&call.fd);

    struct member *member = connection->member;
    if (!keep) {
        connection_close(connection);
        if (member)
            member_disconnected(member);
    }
    if (member)
        space_tidy_or_free(member->space);
}

/* A library whose connection is dropped makes another, so a flood harms only its own user. */
static void strangers_limit(uid_t uid)
{
    struct connection *oldest = NULL;
    struct connection *connection;
    size_t count = 0;

    TAILQ_FOREACH(connection, &strangers, link) {
        if (connection->caller.peer.uid == uid && !count++)
            oldest = connection;
    }
    if (count >= STRANGERS_MAX)
        connection_close(oldest);
}

static void on_notice(const struct notice *notice)
{
    if (notice->what == NOTICE_MEMBER_RELEASED)
        connection_close(notice->member->connection);
}

void connections_init(void)
{
    static struct notice_listener listener = {.hear = on_notice};
    notice_listen(&listener);
}

void connection_accept(int fd, const struct ucred *peer)
{
    strangers_limit(peer->uid);

    struct connection *connection = malloc(sizeof(*connection));
    struct source *source = connection ? source_open(fd, on_readable, connection) : NULL;
    if (!source) {
        free(connection);
        close(fd);
        return;
    }
    *connection = (struct connection){.source = source, .caller = {*peer, fd}};
    TAILQ_INSERT_TAIL(&strangers, connection, link);
}
