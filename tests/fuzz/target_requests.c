/* Scripts of requests, stores to the arena, deaths and restarts, served by the real daemon. */
#include "shm/channel.h"
#include "shm/kinds.h"
#include "shm/life.h"
#include "shm/wire.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/script.h"

#define SEQUEL_LENGTH 5

/* Each follows the scene, to make a seed. The zeros that pad it are attaches, which are refused. */
static const struct move sequels[][SEQUEL_LENGTH] = {
    {
        {ACTION_REQUEST, WIRE_OPEN, .slot = 1, .name = 3, .kind = KIND_BARRIER, .size = 2},
        {ACTION_REQUEST, WIRE_BREAK, .name = 2},
        {ACTION_REQUEST, WIRE_UNLINK, .name = 2},
        {ACTION_REQUEST, WIRE_OPEN, .name = 2, .kind = KIND_SEMAPHORE, .quirks = QUIRK_BY_ID},
    },
    {
        {ACTION_RESTART, .peer = 0},
        {ACTION_HANG_UP, .peer = 0},
        {ACTION_REQUEST, WIRE_RESUME, .quirks = QUIRK_ABANDONS},
        {ACTION_REQUEST, WIRE_DEPOSIT, .slot = 7, .attachment = ATTACHMENT_ENDED_PROCESS},
        {ACTION_REQUEST, WIRE_DEPOSIT, .slot = 4, .attachment = ATTACHMENT_SEALED_MEMORY,
         .value = 1},
    },
    {
        {ACTION_REQUEST, WIRE_FETCH, .slot = 4, .value = 1},
        {ACTION_STORE, RECORD_HANDLE, .slot = 2, .value = CLOSURE_DONE},
        {ACTION_REQUEST, WIRE_REVIEW, .slot = 2},
        {ACTION_END, .value = LIFE_DIED},
        {ACTION_ATTACH, .flags = SHMSYNC_JOIN},
    },
    {
        {ACTION_REQUEST, WIRE_OPEN, .name = 8, .kind = KIND_BARRIER, .size = 1},
        {ACTION_HANG_UP, .peer = 0},
        {ACTION_REQUEST, WIRE_RESUME, .quirks = QUIRK_ABANDONS},
        {ACTION_CUT, WIRE_UNLINK, .peer = 2, .size = 16},
        {ACTION_RAW, WIRE_OPEN, .size = 4},
    },
    {
        {ACTION_REQUEST, WIRE_OPEN, .slot = 8, .name = 10, .kind = KIND_CHANNEL,
         .flags = SHMSYNC_RENEW | HANDLE_SIGNALER, .size = 2, .value = SMALL_TERMS | WRITER_RANK},
        {ACTION_REQUEST, WIRE_FETCH, .slot = 8},
        {ACTION_REQUEST, WIRE_BREAK, .slot = 8, .name = 2},
        {ACTION_STORE, RECORD_HANDLE, .slot = 9, .value = CLOSURE_DONE},
        {ACTION_REQUEST, WIRE_REVIEW, .slot = 9},
    },
    {
        {ACTION_RESTART, .peer = 0},
        {ACTION_HANG_UP, .peer = 0},
        {ACTION_REQUEST, WIRE_RESUME, .peer = 0},
        {ACTION_REQUEST, WIRE_DEPOSIT, .slot = 9, .attachment = ATTACHMENT_SEALED_MEMORY,
         .value = 1},
        {ACTION_REQUEST, WIRE_FETCH, .slot = 9},
    },
};

void target_prepare(void)
{
    AUTO_FREE char *seed = malloc(scene_size + sizeof(sequels[0]));

    REQUIRE(seed);
    host_open();
    memcpy(seed, scene, scene_size);
    for (size_t i = 0; i < COUNT_OF(sequels); i++) {
        memcpy(seed + scene_size, sequels[i], sizeof(sequels[i]));
        seed_add(seed, scene_size + sizeof(sequels[i]));
    }
}

void target_run(const uint8_t *data, size_t size)
{
    script_play(data, size);
    host_status();
    script_finish();
    host_reset();
}
