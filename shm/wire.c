#include "shm/wire.h"

#include <string.h>

static int check_attach(const struct wire_request *request, struct failure *failure)
{
    if (request->flags & ~WIRE_ATTACH_FLAGS)
        return failure_set(failure, SHMSYNC_EINVAL,
                           "attaching takes only the flags SHMSYNC_VITAL, SHMSYNC_OBSERVER, "
                           "SHMSYNC_JOIN and SHMSYNC_INTERRUPTIBLE");
    if ((request->flags & SHMSYNC_VITAL) && (request->flags & SHMSYNC_OBSERVER))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "a member cannot be both SHMSYNC_VITAL and SHMSYNC_OBSERVER");

    int result = failure_check_name(failure, "the space's name", request->name);
    return result < 0 ? result : failure_check_name(failure, "the label", request->label);
}

static int check_open_flags(const struct wire_request *request, struct failure *failure)
{
    uint32_t flags = request->flags;
    uint32_t allowed = SHMSYNC_PERSIST | SHMSYNC_TRANSIENT | SHMSYNC_IDLE | SHMSYNC_INTERRUPTIBLE |
                       SHMSYNC_EXISTING | HANDLE_KEEP_NEW;

    if (request->kind == KIND_SEMAPHORE)
        allowed |= SHMSYNC_RENEW | (flags & HANDLE_SIGNALER ? HANDLE_SIGNALER : SHMSYNC_BOUND);
    if (request->kind == KIND_BARRIER)
        allowed |= SHMSYNC_RENEW | HANDLE_ONLOOKER | HANDLE_NEXT_SET;
    if (request->kind == KIND_LOCK)
        allowed |= HANDLE_DISPOSABLE;
    if (kind_is_buffer(request->kind))
        allowed |= SHMSYNC_WRITABLE;

    if (flags & ~allowed)
        return failure_set(failure, SHMSYNC_EINVAL,
                           "flags %u do not apply to this way of opening %s '%s'; see shmsync.h",
                           flags & ~allowed, kind_name(request->kind), request->name);
    if ((flags & SHMSYNC_PERSIST) && (flags & SHMSYNC_TRANSIENT))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "'%s' cannot be both SHMSYNC_PERSIST and SHMSYNC_TRANSIENT",
                           request->name);
    if (request->kind == KIND_SEMAPHORE && (flags & SHMSYNC_RENEW) &&
        !(flags & (HANDLE_SIGNALER | SHMSYNC_BOUND)))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "a plain waiter may not open '%s' with SHMSYNC_RENEW, as it would skip "
                           "signals; add SHMSYNC_BOUND, or call shmsync_sem_renew after the fault",
                           request->name);
    return 0;
}

static int check_open_size(const struct wire_request *request, struct failure *failure)
{
    bool barrier = request->kind == KIND_BARRIER;

    if (barrier || request->kind == KIND_LOCK) {
        if (request->size < 1 || request->size > SHMSYNC_GROUP_MAX)
            return failure_set(failure, SHMSYNC_EINVAL, "%s '%s' needs 1 to %d %s, not %u",
                               kind_name(request->kind), request->name, SHMSYNC_GROUP_MAX,
                               barrier ? "ranks" : "permits", request->size);
        if (barrier && request->rank >= request->size)
            return failure_set(failure, SHMSYNC_EINVAL, "barrier '%s' has ranks 0 to %u, not %u",
                               request->name, request->size - 1, request->rank);
    } else if (!request->size != !(request->flags & HANDLE_SIGNALER)) {
        return failure_set(failure, SHMSYNC_EINVAL,
                           "a signaler of '%s' must declare 1 or more signalers, or SHMSYNC_ANYONE",
                           request->name);
    }
    return 0;
}

static int check_open(const struct wire_request *request, struct failure *failure)
{
    if (!kind_name(request->kind))
        return failure_set(failure, SHMSYNC_EPROTO,
                           "the daemon knows no object of kind %u; upgrade shmsyncd",
                           request->kind);

    int result = failure_check_name(failure, "the object's name", request->name);
    if (result == 0)
        result = check_open_flags(request, failure);
    return result < 0 ? result : check_open_size(request, failure);
}

int wire_check_request(const struct wire_request *request, size_t size, struct failure *failure)
{
    if (size < sizeof(request->head) || request->head.magic != WIRE_MAGIC)
        return failure_set(failure, SHMSYNC_EPROTO,
                           "malformed message: attach.sock serves libshmsync alone; send JSON-RPC "
                           "to control.sock");
    if (request->head.version != WIRE_VERSION)
        return failure_set(failure, SHMSYNC_EPROTO,
                           "the library speaks wire version %u and shmsyncd " SHMSYNC_VERSION
                           " speaks version %u; upgrade shmsyncd to the library's release",
                           request->head.version, WIRE_VERSION);
    if (size != sizeof(*request) || request->name[SHMSYNC_NAME_MAX] ||
        request->label[SHMSYNC_NAME_MAX])
        return failure_set(failure, SHMSYNC_EPROTO,
                           "malformed message: a request has %zu bytes, with terminated strings; "
                           "use libshmsync to send it",
                           sizeof(*request));

    switch (request->head.type) {
    case WIRE_HELLO:
        return check_attach(request, failure);
    case WIRE_OPEN:
        return check_open(request, failure);
    case WIRE_UNLINK:
        return failure_check_name(failure, "the object's name", request->name);
    case WIRE_EXPECT:
    case WIRE_EXPECT_PROCESS:
        return failure_check_name(failure, "the label", request->label);
    default:
        return 0;
    }
}

void wire_packet_to_receive(struct wire_packet *packet, void *body, size_t capacity)
{
    *packet = (struct wire_packet){
        .header.msg_iov = &packet->body,
        .header.msg_iovlen = 1,
        .header.msg_control = packet->control,
        .header.msg_controllen = sizeof(packet->control),
        .body = {.iov_base = body, .iov_len = capacity},
    };
}

void wire_packet_to_send(struct wire_packet *packet, const void *body, size_t size, const int *fds,
                         size_t fd_count)
{
    wire_packet_to_receive(packet, (void *)body, size);
    packet->header.msg_controllen = fd_count ? CMSG_SPACE(fd_count * sizeof(int)) : 0;
    if (!fd_count)
        return;

    struct cmsghdr *rights = (struct cmsghdr *)packet->control;
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
    memcpy(CMSG_DATA(rights), fds, fd_count * sizeof(int));
}

size_t wire_packet_fds(const struct wire_packet *packet, int fds[WIRE_FDS_ROOM])
{
    _Static_assert(sizeof(packet->control) == CMSG_LEN(WIRE_FDS_ROOM * sizeof(int)),
                   "the caller has room for all that can arrive");

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet->header);
    if (!rights || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
        return 0;

    size_t size = rights->cmsg_len - CMSG_LEN(0);
    memcpy(fds, CMSG_DATA(rights), size);
    return size / sizeof(int);
}
