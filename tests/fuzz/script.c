#include "tests/fuzz/script.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include "shm/life.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/peer.h"

#define PEERS 6
#define MEMORY_SIZE 4096

static struct peer peers[PEERS];

static const char *name_at(uint8_t index)
{
    static const char *const names[] = {"job", "shared", "a", "b", "c", "d", "e",
                                        "f",   "\"\\é",  "",  "g", "h", "i"};
    return names[index % COUNT_OF(names)];
}

/* An eventfd stands in for a pidfd: all that the daemon needs is that it becomes readable. */
static int attachment_open(enum attachment attachment)
{
    if (attachment == ATTACHMENT_NONE)
        return -1;
    if (attachment >= ATTACHMENT_LIVE_PROCESS)
        return eventfd(attachment == ATTACHMENT_ENDED_PROCESS, EFD_CLOEXEC);

    int fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(fd, MEMORY_SIZE) == 0);
    if (attachment == ATTACHMENT_SEALED_MEMORY)
        REQUIRE(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0);
    return fd;
}

static struct wire_reply *slot_of(struct peer *peer, const struct move *move)
{
    return &peer->replies[move->slot % PEER_HANDLES];
}

/* The mention of the object that the move's handle is on, or 0. */
static uint64_t object_of(struct peer *peer, const struct move *move)
{
    const struct handle_record *handle =
        peer->catalog ? catalog_find(peer->catalog, slot_of(peer, move)->ref, RECORD_HANDLE) : NULL;
    if (!handle)
        return 0;
    const struct record *object = catalog_at(peer->catalog, handle->object);
    return mention_make(handle->object, object->serial, 0);
}

static struct wire_request request_build(struct peer *peer, const struct move *move, uint16_t type)
{
    struct wire_request request = {
        .head = wire_head(type),
        .flags = move->flags,
        .kind = move->kind,
        .size = move->size,
        .rank = (uint32_t)move->value,
        .ref = slot_of(peer, move)->ref,
        .serial = slot_of(peer, move)->serial,
        .pid = move->peer,
        .life = PEER_LIFE,
        .abandoned = move->quirks & QUIRK_ABANDONS ? peer->number : 0,
        .space = peer->catalog ? peer->catalog->id : 0,
        .member = peer->member,
        .object = move->quirks & QUIRK_BY_ID ? object_of(peer, move) : 0,
        .generation = move->value,
        .bytes = move->value,
    };

    if (type == WIRE_OPEN) {
        request.terms[TERM_LIMIT] = move->value >> LIMIT_SHIFT;
        request.terms[TERM_CAPACITY] = (uint8_t)(move->value >> CAPACITY_SHIFT);
    }
    peer->number += !(move->quirks & QUIRK_REPEAT);
    request.head.number = peer->number;
    text_clean(request.name, NAME_SIZE, name_at(move->name));
    text_clean(request.label, NAME_SIZE, name_at(move->name));
    return request;
}

static void request_send(struct peer *peer, const struct move *move, struct input *input)
{
    enum action action = move->action % ACTION_COUNT;
    struct wire_request request = request_build(peer, move, move->detail);
    size_t size = action == ACTION_CUT ? move->size % sizeof(request) : sizeof(request);
    size_t offset = move->value % sizeof(request);
    AUTO_CLOSE int fd = attachment_open(move->attachment % ATTACHMENT_COUNT);

    if (action == ACTION_RAW)
        input_take(input, (char *)&request + offset, MIN(move->size, size - offset));
    struct wire_reply reply = peer_call(peer, &request, size, fd);
    if (reply.result == 0 && reply.ref)
        *slot_of(peer, move) = reply;
}

static void attach(struct peer *peer, const struct move *move)
{
    struct wire_request hello = request_build(peer, move, WIRE_HELLO);
    struct wire_request join = request_build(peer, move, WIRE_JOIN);

    peer_call(peer, &hello, sizeof(hello), -1);
    peer_arm(peer);
    if (move->detail != 1)
        peer_call(peer, &join, sizeof(join), -1);
}

static void store(struct peer *peer, const struct move *move, enum record_type type, uint64_t value)
{
    uint32_t ref = type == RECORD_MEMBER   ? mention_ref(peer->member)
                   : type == RECORD_OBJECT ? mention_ref(object_of(peer, move))
                                           : slot_of(peer, move)->ref;
    size_t size;
    _Atomic uint64_t *cell = peer_cell(peer, ref, type, &size);

    if (cell)
        atomic_store(&cell[move->size % (size / sizeof(*cell))], value);
}

static void move_play(const struct move *move, struct input *input)
{
    struct peer *peer = &peers[move->peer % PEERS];
    uint64_t owner = slot_of(peer, move)->ref;

    peer->uid = peer == &peers[PEERS - 1] ? OTHER_UID : geteuid();
    switch (move->action % ACTION_COUNT) {
    case ACTION_ATTACH:
        attach(peer, move);
        break;
    case ACTION_STORE:
        store(peer, move, MIN(MAX(move->detail, RECORD_MEMBER), RECORD_HANDLE), move->value);
        break;
    case ACTION_OWN:
        store(peer, move, RECORD_OBJECT, owner << move->detail % 64 | move->value);
        break;
    case ACTION_HANG_UP:
        peer_hang_up(peer);
        break;
    case ACTION_END:
        peer_end(peer, (uint32_t)move->value == PEER_LIFE ? LIFE_DIED : (uint32_t)move->value);
        break;
    case ACTION_RESTART:
        host_forget();
        host_adopt();
        break;
    case ACTION_STATUS:
        host_status();
        break;
    default:
        request_send(peer, move, input);
    }
    host_run();
}

void script_play(const void *data, size_t size)
{
    struct input input = {data, size};

    for (struct move move; input_take(&input, &move, sizeof(move));)
        move_play(&move, &input);
}

void script_finish(void)
{
    for (size_t i = 0; i < PEERS; i++)
        peer_end(&peers[i], LIFE_LEFT);
}
