#include "shm/patrol.h"

#include "shm/kinds.h"
#include "shm/life.h"
#include "shm/line.h"
#include "shm/wake.h"

#define ROUND_GAP (40 * MILLISECOND)

/* A space's life threads wake 125 times a second in all, within these bounds for each. */
#define PERIOD_FOR_EACH_MEMBER (8 * MILLISECOND)
#define PERIOD_LEAST (150 * MILLISECOND)
#define PERIOD_MOST (8 * SECOND)

/* ---- Reading ---- */

/* How the member has ended, as a blame, or 0. The serial, read twice, rules out a reuse. */
static uint64_t member_find_end(const struct catalog_header *catalog, struct arena_header *arena,
                                uint32_t ref)
{
    const struct member_record *member = catalog_find(catalog, ref, RECORD_MEMBER);
    if (!member || !record_has_cell(catalog, &member->record))
        return 0;

    uint32_t serial = atomic_load(&member->record.serial);
    uint32_t state = atomic_load(&member->record.state);
    uint32_t fate = state == MEMBER_LIVE ? life_fate(arena_at(arena, &member->record), member->life)
                    : state == MEMBER_ENDED ? atomic_load(&member->fate)
                                            : FATE_NONE;
    if (fate == FATE_NONE || atomic_load(&member->record.serial) != serial)
        return 0;
    return blame_make(mention_make(ref, serial, 0),
                      fate == FATE_DIED ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED);
}

static bool is_death(uint64_t blame)
{
    return mention_tag(blame) == -SHMSYNC_EPEERDIED;
}

bool patrol_confirms(const struct catalog_header *catalog, struct arena_header *arena,
                     uint64_t blame)
{
    return blame && member_find_end(catalog, arena, mention_ref(blame)) == blame;
}

uint64_t patrol_find_death(const struct catalog_header *catalog, struct arena_header *arena,
                           uint32_t handle, const struct object_record *object)
{
    const struct handle_record *record = catalog_find(catalog, handle, RECORD_HANDLE);
    if (!record || !record_has_cell(catalog, &record->record))
        return 0;

    uint32_t serial = atomic_load(&record->record.serial);
    struct handle_cell *cell = arena_at(arena, &record->record);
    uint64_t blame = member_find_end(catalog, arena, record->member);
    bool holds = is_death(blame) &&
                 catalog_find(catalog, record->object, RECORD_OBJECT) == object &&
                 atomic_load(&cell->closure) == CLOSURE_NONE &&
                 atomic_load(&record->record.state) != RECORD_FREE;
    return holds && atomic_load(&record->record.serial) == serial ? blame : 0;
}

static bool is_end_of(const struct catalog_header *catalog, struct arena_header *arena,
                      uint64_t blame, uint32_t epoch)
{
    if (!patrol_confirms(catalog, arena, blame))
        return false;
    const struct member_record *member = catalog_at(catalog, mention_ref(blame));
    return (member->flags & SHMSYNC_VITAL) && atomic_load(&member->epoch) >= epoch;
}

uint64_t patrol_find_end(const struct catalog_header *catalog, struct arena_header *arena,
                         uint32_t epoch)
{
    uint64_t end = atomic_load(&arena->patrol.end);
    return is_end_of(catalog, arena, end, epoch) ? end : 0;
}

/* ---- A round ---- */

static void suspect_mark(const struct catalog_header *catalog, struct arena_header *arena,
                         const struct handle_record *handle)
{
    const struct object_record *object = catalog_find(catalog, handle->object, RECORD_OBJECT);
    uint32_t ref = catalog_ref(catalog, &handle->record);

    if (object && kind_watches(object->kind, handle->flags, object->size) &&
        patrol_find_death(catalog, arena, ref, object)) {
        struct object_cell *cell = arena_at(arena, &object->record);
        if (!patrol_find_death(catalog, arena, atomic_load(&cell->suspect), object))
            atomic_store(&cell->suspect, ref); /* the first death is the likeliest cause */
    }
}

/* Waking every object also makes up for a wake that the victim, or the daemon, did not finish. */
static void waiters_wake(const struct catalog_header *catalog, struct arena_header *arena)
{
    for (const struct record *record = NULL; (record = catalog_next(catalog, record));) {
        if (record->type == RECORD_HANDLE && atomic_load(&record->state) != RECORD_FREE)
            suspect_mark(catalog, arena, (const struct handle_record *)record);
    }
    for (const struct record *record = NULL; (record = catalog_next(catalog, record));) {
        if (record->type == RECORD_OBJECT && atomic_load(&record->state) != RECORD_FREE) {
            cell_wake(catalog, arena, (const struct object_record *)record);
            line_wake_all(arena_at(arena, record));
        }
    }
    wake_notify(catalog, arena, &arena->membership);
    line_wake_all(&arena->membership);
}

void patrol_go_round(const struct catalog_header *catalog, struct arena_header *arena)
{
    struct patrol *patrol = &arena->patrol;
    uint64_t ends = (uint64_t)atomic_load(&patrol->returns) << 32 | 1;
    uint32_t epoch = atomic_load(&catalog->epoch);
    uint64_t end = 0;
    uint32_t alive = 0;
    uint32_t older = 0; /* live members that take no part, but are to be watched */

    for (uint32_t ref = atomic_load(&catalog->first_member); ref;) {
        const struct record *record = catalog_at(catalog, ref);
        struct member_cell *cell = arena_at(arena, record);
        uint64_t blame = member_find_end(catalog, arena, ref);
        bool vital = is_end_of(catalog, arena, blame, epoch);

        /* A vital member may have left because another died, which is then the better reason. */
        if (vital && !is_death(end))
            end = blame;
        ends += vital || is_death(blame) ? (uint32_t)blame * GOLDEN_RATIO : 0;
        if (!blame && atomic_load(&record->state) == MEMBER_LIVE)
            ++*(atomic_load(&cell->patrols) ? &alive : &older);
        ref = record->next_member;
    }
    atomic_store(&patrol->alive, MAX(alive, 1) + MIN(older, 1));

    uint64_t earlier = atomic_load(&patrol->end);
    if (end && !is_end_of(catalog, arena, earlier, epoch))
        atomic_compare_exchange_strong(&patrol->end, &earlier, end);
    if (atomic_load(&patrol->told) != ends) {
        waiters_wake(catalog, arena);
        atomic_store(&patrol->told, ends);
    }
}

/* ---- Taking turns ---- */

bool patrol_take_turn(struct patrol *patrol, int64_t now)
{
    int64_t last = atomic_load(&patrol->round_at);

    /* Another time namespace may be far ahead. */
    return (uint64_t)now - (uint64_t)last + ROUND_GAP >= 2 * ROUND_GAP &&
           atomic_compare_exchange_strong(&patrol->round_at, &last, now);
}

int64_t patrol_next_turn(struct patrol *patrol, uint64_t member, int64_t now)
{
    uint32_t alive = atomic_load(&patrol->alive);
    int64_t period = alive == 1
                         ? PERIOD_MOST /* there is nobody to watch */
                         : MIN(MAX(alive * PERIOD_FOR_EACH_MEMBER, PERIOD_LEAST), PERIOD_MOST);
    int64_t phase = ((uint32_t)member * GOLDEN_RATIO >> 16) * period >> 16;

    return now + period - (now + phase) % period;
}

void patrol_dismiss(struct patrol *patrol)
{
    atomic_store(&patrol->alive, 0);
    atomic_fetch_add(&patrol->returns, 1);
    futex_change_and_wake(&patrol->word, FUTEX_OP_ADD, 1);
}
