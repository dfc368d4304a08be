#include "shm/wire.h"

#include <string.h>

#include "shm/kinds.h"

#define COMMON_OPEN_FLAGS                                                         \
    (SHMSYNC_PERSIST | SHMSYNC_TRANSIENT | SHMSYNC_IDLE | SHMSYNC_INTERRUPTIBLE | \
     SHMSYNC_EXISTING | HANDLE_KEEP_NEW | HANDLE_WAKES_FEW)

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

int wire_refuse_flags(const struct wire_request *open, uint32_t flags, struct failure *failure)
{
    return failure_set(failure, SHMSYNC_EINVAL,
                       "flags %u do not apply to this way of opening %s '%s'; see shmsync.h", flags,
                       kind_name(open->kind), open->name);
}

static int check_open(const struct wire_request *open, struct failure *failure)
{
    const struct kind_rules *rules = kind_rules(open->kind);
    if (!rules)
        return failure_set(failure, SHMSYNC_EPROTO,
                           "the daemon knows no object of kind %u; upgrade shmsyncd", open->kind);

    int result = failure_check_name(failure, "the object's name", open->name);
    if (result < 0)
        return result;

    uint32_t foreign = open->flags & ~(COMMON_OPEN_FLAGS | rules->flags);
    if (foreign)
        return wire_refuse_flags(open, foreign, failure);
    if ((open->flags & SHMSYNC_PERSIST) && (open->flags & SHMSYNC_TRANSIENT))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "'%s' cannot be both SHMSYNC_PERSIST and SHMSYNC_TRANSIENT", open->name);
    if (!rules->unit && open->size)
        return failure_set(failure, SHMSYNC_EINVAL, "%s '%s' takes no size", kind_name(open->kind),
                           open->name);
    if (rules->most && (open->size < 1 || open->size > rules->most))
        return failure_set(failure, SHMSYNC_EINVAL, "%s '%s' needs 1 to %u %ss, not %u",
                           kind_name(open->kind), open->name, rules->most, rules->unit, open->size);
    for (size_t i = 0; i < TERM_COUNT; i++) {
        const struct term_rules *term = &rules->terms[i];
        if (term->name && open->terms[i] > term->most)
            return failure_set(failure, SHMSYNC_EINVAL, "%s '%s' needs %s of 1 to %lu, not %lu",
                               kind_name(open->kind), open->name, term->name, term->most,
                               open->terms[i]);
    }
    return rules->check ? rules->check(open, failure) : 0;
}

static bool code_is_a_faults(int64_t code)
{
    return code == SHMSYNC_EPEERDIED || code == SHMSYNC_EABORTED || code == SHMSYNC_ECLOSED ||
           code == SHMSYNC_ELOST;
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
    case WIRE_FOREIGN:
        return code_is_a_faults(-(int64_t)request->kind)
                   ? 0
                   : failure_set(failure, SHMSYNC_EINVAL, "%u is the code of no fault",
                                 request->kind);
    default:
        return 0;
    }
}

/* What the request asks for that a daemon which lacks these features cannot do, or NULL. */
static const char *request_exceeds(const struct wire_request *request, uint32_t lacking)
{
    switch (request->head.type) {
    case WIRE_OPEN:
        if (lacking & kind_rules(request->kind)->feature)
            return "open this kind of object";
        return (lacking & FEATURE_EXISTING) && (request->flags & SHMSYNC_EXISTING)
                   ? "open an object only if it exists"
                   : NULL;
    case WIRE_EXPECT_PROCESS:
        return lacking & FEATURE_EXPECT_PROCESS ? "expect a process under any label" : NULL;
    case WIRE_REPLACE:
        return lacking & FEATURE_REPLACE ? "replace the value of a once" : NULL;
    default:
        return NULL;
    }
}

int wire_adapt_request(struct wire_request *request, uint32_t features, const char *dir,
                       struct failure *failure)
{
    const char *beyond = request_exceeds(request, ~features);

    if (beyond)
        return failure_set(failure, SHMSYNC_EPROTO,
                           "the daemon in %s is too old to %s; upgrade shmsyncd to " SHMSYNC_VERSION
                           " or later and restart it, which running jobs survive",
                           dir, beyond);
    if (request->head.type == WIRE_OPEN && !(features & FEATURE_HINTS))
        request->flags &= ~HANDLE_HINTS;
    return 0;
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
    packet->header.msg_controllen = fd_count ? (socklen_t)CMSG_SPACE(fd_count * sizeof(int)) : 0;
    if (!fd_count)
        return;

    struct cmsghdr *rights = (struct cmsghdr *)packet->control;
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = (socklen_t)CMSG_LEN(fd_count * sizeof(int));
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
