/*
 * A start among damaged files. The input is a list of patches to what a killed daemon left of the
 * scene. Whatever is adopted must then bear a status, requests and the death of every member.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/model/member.h"
#include "daemon/store/history.h"
#include "daemon/store/home.h"
#include "shm/kinds.h"
#include "shm/life.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/script.h"

#define RECORDS_MAX 64

enum part {
    IN_CATALOG,
    IN_ARENA,
    IN_STATE,
    PART_COUNT,
};

#define TRUNCATION UINT8_MAX /* as a width */

/* Most of a region is unused, so a place is given from the start of a record, or of its cell. */
struct patch {
    uint8_t part;
    uint8_t record; /* 0 and 1 are the header; in the state file, this is a block */
    uint8_t width;
    uint8_t repeats; /* so that one patch can fill a name to its end */
    uint32_t offset;
    uint64_t value;
};

#define FIRST_MEMBER 2
#define HEADER_PATCH(field, repeats, value)                                      \
    {                                                                            \
        IN_CATALOG, 0, 4, repeats, offsetof(struct catalog_header, field), value \
    }
#define MEMBER_PATCH(field, repeats, value)                                                \
    {                                                                                      \
        IN_CATALOG, FIRST_MEMBER, 4, repeats, offsetof(struct member_record, field), value \
    }

static struct image {
    char *bytes;
    size_t size;
    size_t starts[RECORDS_MAX + 1]; /* of each record, and then the end of the last */
    size_t count;
} images[PART_COUNT];

/* A newcomer reuses free records, walks the members, and meets the objects of the scene. */
static const struct move visit[] = {
    {ACTION_ATTACH, .peer = 0},
    {ACTION_REQUEST, WIRE_EXPECT, .name = 3, .attachment = ATTACHMENT_LIVE_PROCESS},
    {ACTION_REQUEST, WIRE_OPEN, .name = 2, .kind = KIND_SEMAPHORE, .flags = HANDLE_SIGNALER,
     .size = 1},
    {ACTION_REQUEST, WIRE_OPEN, .name = 3, .kind = KIND_BARRIER, .size = 2},
    {ACTION_REQUEST, WIRE_OPEN, .name = 3, .kind = KIND_BARRIER, .flags = SHMSYNC_RENEW, .size = 2},
    {ACTION_REQUEST, WIRE_OPEN, .name = 10, .kind = KIND_CHANNEL},
    {ACTION_REQUEST, WIRE_FETCH, .slot = 0},
    {ACTION_REQUEST, WIRE_OPEN, .name = 11, .kind = KIND_QUEUE, .flags = HANDLE_SIGNALER},
    {ACTION_REQUEST, WIRE_FETCH, .slot = 0},
    {ACTION_REQUEST, WIRE_UNLINK, .name = 7},
};

static uint64_t space_id;

static int part_open(enum part part)
{
    char path[PATH_MAX];

    if (part != IN_STATE)
        return shm_file_open(space_id, part == IN_ARENA ? PART_ARENA : PART_CATALOG,
                             O_RDWR | O_CREAT);
    snprintf(path, sizeof(path), "%s/shmsyncd.state", home_dir());
    return open(path, O_RDWR | O_CLOEXEC);
}

static void image_read(enum part part)
{
    AUTO_CLOSE int fd = part_open(part);
    struct image *image = &images[part];
    struct stat status;

    REQUIRE(fstat(fd, &status) == 0);
    image->size = (size_t)status.st_size;
    image->bytes = malloc(image->size);
    REQUIRE(read(fd, image->bytes, image->size) == status.st_size);
}

static void image_mark(enum part part, size_t start)
{
    REQUIRE(images[part].count <= RECORDS_MAX);
    images[part].starts[images[part].count++] = start;
}

static void images_take(const struct store *store)
{
    space_id = store->id;
    for (enum part part = 0; part < PART_COUNT; part++)
        image_read(part);

    image_mark(IN_CATALOG, 0);
    image_mark(IN_ARENA, 0);
    image_mark(IN_CATALOG, offsetof(struct catalog_header, events));
    image_mark(IN_ARENA, offsetof(struct arena_header, membership));
    for (const struct record *record = NULL; (record = store_next(store, record));) {
        image_mark(IN_CATALOG, (size_t)store_ref(store, record) * RECORD_ALIGN);
        image_mark(IN_ARENA, record->cell);
    }
    image_mark(IN_CATALOG, store->catalog->used);
    image_mark(IN_ARENA, store->catalog->arena_used);

    /* The first block is the header, which names the regions: they must stay this run's own. */
    image_mark(IN_STATE, HOME_BLOCK_SIZE);
    for (size_t block = images[IN_STATE].size / HOME_BLOCK_SIZE - 2;
         block * HOME_BLOCK_SIZE < images[IN_STATE].size; block++)
        image_mark(IN_STATE, block * HOME_BLOCK_SIZE);
    image_mark(IN_STATE, images[IN_STATE].size);
}

static void seeds_add(void)
{
    static const struct patch seeds[][2] = {
        {{IN_ARENA, FIRST_MEMBER, 4, .value = LIFE_DIED}},
        {{IN_ARENA, FIRST_MEMBER + 3, TRUNCATION, .offset = 0}},
        {{IN_STATE, 1, 8, UINT8_MAX, offsetof(struct history_entry, space), UINT64_MAX}},
        {HEADER_PATCH(journal_length, 0, 1)},
        {HEADER_PATCH(first_member, 0, UINT32_MAX)},
        {HEADER_PATCH(ended_epoch, 0, 1), HEADER_PATCH(ends[1], 135, UINT32_MAX)},
        {MEMBER_PATCH(record.state, 0, MEMBER_ENDED)},
        {MEMBER_PATCH(record.next_member, 0, sizeof(struct catalog_header) / RECORD_ALIGN)},
        {MEMBER_PATCH(has_reason, 0, true), MEMBER_PATCH(reason, 63, UINT32_MAX)},
    };

    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        seed_add(seeds[i], sizeof(seeds[i]));

    /* The fuzzer would be slow to find, by chance, the few words in which a record has meaning. */
    for (size_t record = 0; record < images[IN_CATALOG].count - 1; record++) {
        for (uint32_t offset = 0; offset < RECORD_ALIGN; offset += sizeof(uint32_t)) {
            struct patch patch = {IN_CATALOG, (uint8_t)record, 1, .offset = offset, .value = 2};
            seed_add(&patch, sizeof(patch));
        }
    }
}

void target_prepare(void)
{
    host_open();
    script_play(scene, scene_size);
    images_take(&space_find(geteuid(), "job")->store);
    script_finish();
    host_reset();
    seeds_add();
}

static void patch_apply(const struct patch *patch, const struct image *image, int fd)
{
    size_t record = patch->record % (image->count - 1);
    size_t end = image->starts[record + 1];
    size_t at = image->starts[record] + patch->offset % (end - image->starts[record]);
    size_t width = MIN(patch->width, sizeof(patch->value));
    char bytes[(UINT8_MAX + 1) * sizeof(patch->value)];

    if (patch->width == TRUNCATION) {
        REQUIRE(ftruncate(fd, (off_t)at) == 0);
        return;
    }
    for (size_t i = 0; i <= patch->repeats; i++)
        memcpy(bytes + i * width, &patch->value, width);
    REQUIRE(pwrite(fd, bytes, MIN((1 + (size_t)patch->repeats) * width, end - at), (off_t)at) >= 0);
}

static void part_restore(enum part part, struct input patches)
{
    const struct image *image = &images[part];
    AUTO_CLOSE int fd = part_open(part);

    REQUIRE(write(fd, image->bytes, image->size) == (ssize_t)image->size);
    for (struct patch patch; input_take(&patches, &patch, sizeof(patch));) {
        if (patch.part % PART_COUNT == part)
            patch_apply(&patch, image, fd);
    }
}

void target_run(const uint8_t *data, size_t size)
{
    /* Unless the arena is locked, any other daemon that starts now takes it for a leftover. */
    int arena = part_open(IN_ARENA);
    flock(arena, LOCK_SH);
    for (enum part part = 0; part < PART_COUNT; part++)
        part_restore(part, (struct input){data, size});

    host_adopt();
    close(arena);
    host_status();
    script_play(visit, sizeof(visit));
    script_finish();

    /* A layout that the daemon does not know is the one thing that it must leave alone. */
    if (store_check_version(space_id, &(struct failure){0}) < 0) {
        shm_file_remove(space_id, PART_CATALOG);
        shm_file_remove(space_id, PART_ARENA);
    }
    host_reset();
}
