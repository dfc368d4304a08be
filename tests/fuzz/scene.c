#include "shm/channel.h"
#include "shm/kinds.h"
#include "shm/life.h"
#include "shm/once.h"
#include "shm/queue.h"
#include "shm/wire.h"
#include "tests/fuzz/script.h"

#define REQUEST(type, ...)                \
    {                                     \
        ACTION_REQUEST, type, __VA_ARGS__ \
    }
#define OPEN(who, place, of_kind, ...)                                                         \
    REQUEST(WIRE_OPEN, .peer = (who), .slot = (place), .name = 2 + (place), .kind = (of_kind), \
            __VA_ARGS__)

#define FIRST_ATTEMPT (UINT64_C(1) << (ONCE_PHASE_BITS + REF_BITS))
#define WORD_OF(type, field) (offsetof(struct type, field) / sizeof(uint64_t))
#define FIRST_PERMIT (sizeof(struct object_cell) / sizeof(uint64_t))
#define SLOT_WORD(number, field) WORD_OF(queue_cell, slots[number].field)

const struct move scene[] = {
    {ACTION_ATTACH, .peer = 0},
    {ACTION_ATTACH, .peer = 1},
    {ACTION_ATTACH, .peer = 2, .flags = SHMSYNC_OBSERVER},
    {ACTION_ATTACH, .peer = 5, .name = 1, .flags = SHMSYNC_VITAL},

    /* A semaphore with a wait on it, and a barrier that a death will break. */
    OPEN(0, 0, KIND_SEMAPHORE, .flags = HANDLE_SIGNALER, .size = 1),
    OPEN(2, 0, KIND_SEMAPHORE, .flags = SHMSYNC_BOUND),
    {ACTION_STORE, RECORD_HANDLE, .peer = 2, .value = UINT64_C(1) << 32},
    {ACTION_STORE, RECORD_HANDLE, .peer = 2, .size = WORD_OF(handle_cell, goal),
     .value = (uint64_t)GOAL_COUNT << 32},
    OPEN(0, 1, KIND_BARRIER, .size = 2),
    OPEN(1, 1, KIND_BARRIER, .size = 2, .value = 1),

    /* A permit that is held, an attempt under way, and a published buffer. */
    OPEN(0, 2, KIND_LOCK, .flags = SHMSYNC_TRANSIENT, .size = 3),
    {ACTION_OWN, .slot = 2, .size = FIRST_PERMIT},
    OPEN(1, 3, KIND_ONCE, .flags = 0),
    {ACTION_OWN, ONCE_PHASE_BITS, .peer = 1, .slot = 3, .value = FIRST_ATTEMPT | ONCE_RUNNING},
    OPEN(0, 4, KIND_BUFFER, .flags = 0),
    {ACTION_OWN, ONCE_PHASE_BITS, .slot = 4, .value = FIRST_ATTEMPT | ONCE_RUNNING},
    REQUEST(WIRE_DEPOSIT, .slot = 4, .attachment = ATTACHMENT_SEALED_MEMORY, .value = 1),
    {ACTION_STORE, RECORD_OBJECT, .slot = 4, .value = FIRST_ATTEMPT | ONCE_READY},

    /* A channel with a large message that is unread, and a reader that will die. */
    OPEN(1, 8, KIND_CHANNEL, .value = 1),
    REQUEST(WIRE_FETCH, .peer = 1, .slot = 8),
    OPEN(0, 8, KIND_CHANNEL, .flags = HANDLE_SIGNALER, .size = 2,
         .value = SMALL_TERMS | WRITER_RANK),
    REQUEST(WIRE_FETCH, .slot = 8),
    {ACTION_STORE, RECORD_OBJECT, .slot = 8, .size = WORD_OF(channel_cell, sent), .value = 1},
    {ACTION_STORE, RECORD_OBJECT, .slot = 8, .size = WORD_OF(channel_cell, heap.chunks),
     .value = 1 << CHUNK_OWNER_SHIFT | 1},

    /* A queue with a call that is waited for, a put whose worker will die, and a spare chunk. */
    OPEN(0, 9, KIND_QUEUE, .flags = HANDLE_SIGNALER, .size = 2, .value = SMALL_TERMS),
    OPEN(1, 9, KIND_QUEUE, .flags = HANDLE_SIGNALER),
    OPEN(2, 9, KIND_QUEUE, .flags = 0),
    {ACTION_STORE, RECORD_OBJECT, .slot = 9, .size = WORD_OF(queue_cell, heaps[0].chunks),
     .value = 1},
    REQUEST(WIRE_FETCH, .slot = 9),
    REQUEST(WIRE_REVIEW, .slot = 9),
    {ACTION_OWN, 16, .slot = 9, .size = SLOT_WORD(0, word), .value = JOB_TAKEN | JOB_CALLED},
    {ACTION_OWN, .peer = 2, .slot = 9, .size = SLOT_WORD(0, sender)},
    {ACTION_OWN, 16, .peer = 1, .slot = 9, .size = SLOT_WORD(1, word), .value = JOB_TAKEN},
    {ACTION_STORE, RECORD_OBJECT, .slot = 9, .size = SLOT_WORD(64, word) + 64,
     .value = 3}, /* used */
    {ACTION_STORE, RECORD_HANDLE, .peer = 2, .slot = 9, .value = UINT64_C(1) << 32},
    {ACTION_STORE, RECORD_HANDLE, .peer = 2, .slot = 9, .size = WORD_OF(handle_cell, goal),
     .value = (uint64_t)GOAL_REPLY << 32},

    OPEN(0, 10, KIND_EVENT, .flags = 0),
    OPEN(0, 5, KIND_ATOMIC, .flags = SHMSYNC_PERSIST),
    OPEN(5, 6, KIND_GPU_BUFFER, .flags = 0),
    REQUEST(WIRE_EXPECT, .slot = 7, .name = 2, .attachment = ATTACHMENT_LIVE_PROCESS),
    REQUEST(WIRE_ABORT, .peer = 5, .name = 8),
    REQUEST(WIRE_FAIL, .peer = 1, .name = 8),
    {ACTION_END, .peer = 1, .value = LIFE_DIED},
    {ACTION_ATTACH, 1, .peer = 3},
    {ACTION_STATUS, .peer = 0},
};

const size_t scene_size = sizeof(scene);
