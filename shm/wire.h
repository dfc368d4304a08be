/*
 * The messages on attach.sock, a SOCK_SEQPACKET socket. A connection serves one member, with one
 * request at a time.
 *
 * A member numbers its requests. The daemon commits that number with the change it asked for, so a
 * request that is sent again after a restart is answered, but not done twice.
 */
#pragma once

#include <sys/socket.h>

#include "shm/catalog.h"
#include "shm/failure.h"
#include "shm/features.h"

#define WIRE_MAGIC UINT32_C(0x79736873) /* "shsy" */
#define WIRE_VERSION 1

/*
 *            fields used                            descriptor   reply
 * HELLO      name, label, flags, pid, pid_namespace pidfd        ref; catalog, arena, lock file
 * JOIN       life                                                features
 * RESUME     space, member, abandoned               pidfd        features
 * OPEN       name, kind, flags, size, terms, rank, ref, object   ref
 * REVIEW     ref                                                 none: the arena has the news
 * UNLINK     name
 * ABORT      label, as the reason
 * EXPECT     label, pid                             pidfd        ref, or 0 if it has attached
 * DEPOSIT    ref, serial, generation, bytes, device optional
 * FETCH      ref, serial, generation, flags                      a buffer's or a spool's
 * BREAK      ref, serial; label, as the reason
 * FAIL       label, as the reason for the death that will follow
 * EXPECT_PROCESS  as EXPECT, but the child may attach under any label
 * FOREIGN    ref, serial, and a fault: see below                 ref, for a once
 * REPLACE    ref, serial, generation, bytes         the value    ref, or 0 if it was too late
 *
 * With FOREIGN a bridge brings in a fault from another host: `kind` is its negated code, `flags`
 * its ending, `generation` its time, `name` its reason, and `label` and `pid` its own. Without a
 * handle it ends the space. It breaks a barrier. For a once it only makes a member that a blame can
 * name.
 */
enum wire_type {
    WIRE_HELLO = 1,
    WIRE_JOIN,
    WIRE_RESUME,
    WIRE_OPEN,
    WIRE_REVIEW,
    WIRE_UNLINK,
    WIRE_ABORT,
    WIRE_EXPECT,
    WIRE_DEPOSIT,
    WIRE_FETCH,
    WIRE_BREAK,
    WIRE_FAIL,
    WIRE_EXPECT_PROCESS,
    WIRE_REPLACE,
    WIRE_FOREIGN,
};

/* The same in every version, as is a reply that refuses one. */
struct wire_head {
    uint32_t magic;
    uint16_t version;
    uint16_t type;
    uint32_t number;
};

struct wire_request {
    struct wire_head head;
    uint32_t flags;
    uint32_t kind;
    uint32_t size;
    uint32_t rank;
    uint32_t ref; /* for OPEN, the handle that is being renewed */
    int32_t pid;
    uint32_t life;
    uint32_t abandoned; /* a request whose sender gave up on it, to be undone */
    uint32_t serial;    /* of the record that `ref` means */
    uint64_t space;
    uint64_t member;
    uint64_t object; /* for OPEN, 0 or the mention of the very object that is meant */
    union {
        struct {
            uint64_t generation;
            uint64_t bytes;
        };
        uint64_t terms[TERM_COUNT];
    };
    uint64_t pid_namespace;
    uint8_t device[UUID_SIZE];
    char name[NAME_SIZE];
    char label[NAME_SIZE];
};

struct wire_reply {
    struct wire_head head;
    int32_t result;
    uint32_t ref;
    union {
        uint32_t serial;   /* of that record */
        uint32_t features; /* the daemon's, in a reply without a record */
    };
    struct failure failure; /* sent only if `result` is negative */
};

enum {
    WIRE_FD_CATALOG,
    WIRE_FD_ARENA,
    WIRE_FD_LOCK,
    WIRE_FDS_MAX,
};

#define WIRE_FETCH_LOST 1U /* the driver no longer knows this GPU memory */

#define WIRE_ATTACH_FLAGS \
    (SHMSYNC_VITAL | SHMSYNC_OBSERVER | SHMSYNC_JOIN | SHMSYNC_INTERRUPTIBLE | MEMBER_HIDDEN)

static inline struct wire_head wire_head(uint16_t type)
{
    return (struct wire_head){.magic = WIRE_MAGIC, .version = WIRE_VERSION, .type = type};
}

static inline size_t wire_reply_size(const struct wire_reply *reply)
{
    return reply->result < 0 ? sizeof(*reply) : offsetof(struct wire_reply, failure);
}

/* Checks all that can be known from a received request of `size` bytes alone. */
int wire_check_request(const struct wire_request *request, size_t size, struct failure *failure);

/* For a kind's own check. */
int wire_refuse_flags(const struct wire_request *open, uint32_t flags, struct failure *failure);

/* Fits a checked request to the daemon in `dir`, or fails with EPROTO and says what to upgrade. */
int wire_adapt_request(struct wire_request *request, uint32_t features, const char *dir,
                       struct failure *failure);

/* A message with its descriptors, ready for sendmsg or recvmsg. It points into itself. */
struct wire_packet {
    struct msghdr header;
    struct iovec body;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(WIRE_FDS_MAX * sizeof(int))];
};

void wire_packet_to_send(struct wire_packet *packet, const void *body, size_t size, const int *fds,
                         size_t fd_count);
void wire_packet_to_receive(struct wire_packet *packet, void *body, size_t capacity);

/* Room for padding means that the kernel can deliver one descriptor more than anybody sends. */
#define WIRE_FDS_ROOM (WIRE_FDS_MAX + 1)

/* Hands the caller the descriptors that were received, and returns how many. */
size_t wire_packet_fds(const struct wire_packet *packet, int fds[WIRE_FDS_ROOM]);
