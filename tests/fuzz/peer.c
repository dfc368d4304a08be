#include "tests/fuzz/peer.h"

#include <sys/mman.h>

#include "shm/life.h"
#include "tests/fuzz/host.h"

void *peer_cell(const struct peer *peer, uint32_t ref, enum record_type type, size_t *size)
{
    const struct record *record = peer->catalog ? catalog_find(peer->catalog, ref, type) : NULL;
    if (!record)
        return NULL;
    *size = record->cell_size;
    return arena_at(peer->arena, record);
}

static void life_store(const struct peer *peer, uint32_t life)
{
    const struct record *record = catalog_at(peer->catalog, mention_ref(peer->member));
    struct member_cell *cell = arena_at(peer->arena, record);

    atomic_store(&cell->life, life);
    futex_wake(&cell->life, FUTEX_EVERYONE);
}

/* A process's own record locks never conflict. One on an open file does, even with the daemon's. */
static void lock_set(const struct peer *peer, short type)
{
    fcntl(peer->lock_fd, F_OFD_SETLK, &(struct flock){.l_type = type});
}

void peer_arm(struct peer *peer)
{
    if (!peer->catalog)
        return;
    lock_set(peer, F_WRLCK);
    life_store(peer, PEER_LIFE);
}

static void slot_leave(struct peer *peer, uint32_t life)
{
    if (!peer->catalog)
        return;
    life_store(peer, life);
    lock_set(peer, F_UNLCK);
    close(peer->lock_fd);
    munmap((void *)peer->catalog, CATALOG_LIMIT);
    munmap(peer->arena, ARENA_LIMIT);
    peer->catalog = NULL;
}

static void slot_take(struct peer *peer, const struct wire_reply *reply, int fds[])
{
    slot_leave(peer, LIFE_LEFT);
    peer->catalog = mmap(NULL, CATALOG_LIMIT, PROT_READ, MAP_SHARED, fds[WIRE_FD_CATALOG], 0);
    peer->arena =
        mmap(NULL, ARENA_LIMIT, PROT_READ | PROT_WRITE, MAP_SHARED, fds[WIRE_FD_ARENA], 0);
    peer->lock_fd = fd_take(&fds[WIRE_FD_LOCK]);
    peer->member = mention_make(reply->ref, reply->serial, 0);

    REQUIRE(peer->catalog != MAP_FAILED && peer->arena != MAP_FAILED);
    REQUIRE(catalog_find(peer->catalog, reply->ref, RECORD_MEMBER));
    REQUIRE(peer->catalog->owner == peer->uid || peer->catalog->owner == OWNER_SHARED);
}

static struct wire_reply reply_receive(struct peer *peer)
{
    struct wire_reply reply = {0};
    struct wire_packet packet;
    int fds[WIRE_FDS_ROOM];

    wire_packet_to_receive(&packet, &reply, sizeof(reply));
    ssize_t size = recvmsg(peer->socket, &packet.header, MSG_CMSG_CLOEXEC);
    if (size <= 0)
        return reply;

    size_t count = wire_packet_fds(&packet, fds);
    REQUIRE(reply.head.magic == WIRE_MAGIC && (size_t)size == wire_reply_size(&reply));
    REQUIRE(reply.result == 0 || (reply.result < 0 && !count));
    if (reply.result < 0)
        require_fit_to_show(reply.failure.message, MESSAGE_SIZE);
    if (count == WIRE_FDS_MAX)
        slot_take(peer, &reply, fds);
    while (count)
        fd_close(&fds[--count]);
    return reply;
}

struct wire_reply peer_call(struct peer *peer, const struct wire_request *request, size_t size,
                            int fd)
{
    struct wire_packet packet;

    if (!peer->connected)
        peer->socket = host_connect(peer->uid);
    peer->connected = true;
    wire_packet_to_send(&packet, request, size, &fd, fd >= 0);
    if (sendmsg(peer->socket, &packet.header, MSG_NOSIGNAL) < 0) {
        peer_hang_up(peer);
        return (struct wire_reply){0};
    }
    host_run();
    return reply_receive(peer);
}

void peer_hang_up(struct peer *peer)
{
    if (peer->connected)
        close(peer->socket);
    peer->connected = false;
}

void peer_end(struct peer *peer, uint32_t life)
{
    slot_leave(peer, life);
    peer_hang_up(peer);
    *peer = (struct peer){0};
}
