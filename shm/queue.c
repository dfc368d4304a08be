#include "shm/queue.h"

#include "shm/kinds.h"
#include "shm/patrol.h"

#define WORD_BITS 64U

/* Cells are reused only at one size, so there are few. */
static uint32_t lap_of(uint32_t slots)
{
    uint32_t lap = WORD_BITS;
    while (lap < MIN(slots, SLOTS_MOST))
        lap *= 4;
    return lap;
}

struct queue queue_of(const struct catalog_header *catalog, struct arena_header *arena,
                      const struct object_record *object)
{
    struct queue queue = {.catalog = catalog,
                          .arena = arena,
                          .cell = arena_at(arena, &object->record),
                          .slots = MIN(object->size, SLOTS_MOST),
                          .attempts = (uint32_t)object->terms[TERM_ATTEMPTS]};

    queue.lap = lap_of(queue.slots);
    queue.order = (_Atomic uint64_t *)(queue.cell->slots + queue.lap);
    queue.used = queue.order + queue.lap;
    return queue;
}

static void queue_notify(const struct queue *queue, struct object_cell *cell)
{
    line_notify(queue->catalog, queue->arena, cell);
}

/* ---- Slots ---- */

struct slot *queue_find_free(const struct queue *queue, uint32_t handle)
{
    for (uint32_t base = 0; base < queue->slots; base += WORD_BITS) {
        _Atomic uint64_t *used = &queue->used[base / WORD_BITS];

        for (uint64_t rest = ~atomic_load(used); rest; rest &= rest - 1) {
            uint32_t number = base + (uint32_t)__builtin_ctzl(rest);
            if (number >= queue->slots)
                return NULL;

            struct slot *slot = &queue->cell->slots[number];
            uint64_t word = JOB_FREE;
            if (!handle && atomic_load(&slot->word) == JOB_FREE)
                return slot;
            if (handle && atomic_compare_exchange_strong(&slot->word, &word,
                                                         job_moved(0, JOB_HELD, handle))) {
                atomic_fetch_or(used, rest & -rest);
                return slot;
            }
        }
    }
    return NULL;
}

struct slot *queue_next_used(const struct queue *queue, const struct slot *slot)
{
    for (uint32_t from = slot ? slot_number(queue, slot) + 1 : 0; from < queue->slots;
         from = ROUND_UP(from + 1, WORD_BITS)) {
        uint64_t rest = atomic_load(&queue->used[from / WORD_BITS]) >> from % WORD_BITS;
        uint32_t number = rest ? from + (uint32_t)__builtin_ctzl(rest) : queue->slots;
        if (number < queue->slots)
            return &queue->cell->slots[number];
    }
    return NULL;
}

uint32_t queue_count_waiting(const struct queue *queue)
{
    uint32_t count = 0;
    for (struct slot *slot = NULL; (slot = queue_next_used(queue, slot));)
        count += job_is_waiting(atomic_load(&slot->word));
    return count;
}

static void slot_free_chunks(const struct queue *queue, struct slot *slot, uint32_t heap)
{
    if (UNLIKELY(RELAXED_LOAD(&slot->heaps) & 1U << heap))
        heap_free(&queue->cell->heaps[heap], 0, HEAP_CHUNKS, slot_number(queue, slot) + 1);
}

bool queue_free(const struct queue *queue, struct slot *slot)
{
    uint32_t number = slot_number(queue, slot);

    slot_free_chunks(queue, slot, HEAP_OF_REQUESTS);
    slot_free_chunks(queue, slot, HEAP_OF_REPLIES);
    uint32_t heaps = RELAXED_LOAD(&slot->heaps);
    RELAXED_STORE(&slot->heaps, 0);
    atomic_fetch_and(&queue->used[number / WORD_BITS], ~(UINT64_C(1) << number % WORD_BITS));
    atomic_store(&slot->word, JOB_FREE);
    queue_notify(queue, &queue->cell->room);
    if (UNLIKELY(heaps & 1U << HEAP_OF_REPLIES))
        queue_wake_repliers(queue);
    return heaps;
}

void queue_wake_repliers(const struct queue *queue)
{
    if (!atomic_load(&queue->cell->room.state) || !atomic_exchange(&queue->cell->room.state, false))
        return;
    for (struct slot *slot = NULL; (slot = queue_next_used(queue, slot));)
        wake_notify(queue->catalog, queue->arena, &slot->bed);
}

/* ---- The order ---- */

static _Atomic uint64_t *order_at(const struct queue *queue, uint64_t ticket)
{
    return &queue->order[ticket & (queue->lap - 1)];
}

static uint64_t order_make(const struct queue *queue, uint64_t ticket, const struct slot *slot)
{
    return ticket << 16 | slot_number(queue, slot);
}

static struct slot *order_slot(const struct queue *queue, uint64_t entry)
{
    return &queue->cell->slots[MIN((uint16_t)entry, queue->slots - 1)];
}

/* Whether a slot's word is that of the job in this entry, waiting in that phase. */
static bool order_matches(uint64_t entry, uint64_t word, enum job_phase phase)
{
    return word >> 16 == entry >> 16 && (word & (JOB_PHASE | JOB_CANCELLED)) == phase;
}

/* The count comes first, so that a search that began earlier cannot clear the bit. */
static void front_raise(const struct queue *queue)
{
    atomic_fetch_add(&queue->cell->front, 2);
    atomic_fetch_or(&queue->cell->front, 1);
}

/* Makes sure that nothing depends on an entry that is about to be overwritten. */
static void order_evict(const struct queue *queue, uint64_t entry)
{
    struct slot *slot = order_slot(queue, entry);
    uint64_t word = atomic_load(&slot->word);

    if (LIKELY(!order_matches(entry, word, JOB_QUEUED) && !order_matches(entry, word, JOB_FRONT)))
        return;
    atomic_compare_exchange_strong(&slot->word, &word, job_moved(word, JOB_FRONT, entry >> 16));
    front_raise(queue);
}

/* The next ticket, and the entry that is in its place. */
static uint64_t order_find_end(const struct queue *queue, uint64_t *entry)
{
    uint64_t ticket = atomic_load(&queue->cell->tail) + 1;

    while ((*entry = atomic_load(order_at(queue, ticket))) >> 16 >= MAX(ticket, 1))
        ticket = (*entry >> 16) + 1;
    return ticket;
}

uint64_t queue_next_ticket(const struct queue *queue)
{
    return order_find_end(queue, &(uint64_t){0});
}

bool queue_is_deep(const struct queue *queue, uint64_t ticket, uint32_t depth)
{
    if (LIKELY(!depth) || ticket <= depth)
        return false;
    uint64_t entry = atomic_load(order_at(queue, ticket - depth));
    return entry >> 16 == ticket - depth &&
           order_matches(entry, atomic_load(&order_slot(queue, entry)->word), JOB_QUEUED);
}

/* The release stores come before the compare-exchange through which anybody finds the slot. */
uint64_t queue_send(const struct queue *queue, struct slot *slot, uint64_t flags, uint32_t depth)
{
    uint64_t held = RELAXED_LOAD(&slot->word);
    uint64_t ticket;
    uint64_t entry;

    RELAXED_STORE(&slot->sender, job_handle(held));
    RELAXED_STORE(&slot->blame, 0);
    RELAXED_STORE(&slot->read, 0);
    do {
        ticket = order_find_end(queue, &entry);
        if (UNLIKELY(ticket > TICKETS_MOST || queue_is_deep(queue, ticket, depth))) {
            atomic_store(&slot->word, held);
            return 0;
        }
        order_evict(queue, entry);
        RELAXED_STORE(&slot->ticket, ticket);
        atomic_store_explicit(&slot->word, job_moved(flags, JOB_QUEUED, ticket),
                              memory_order_release);
    } while (UNLIKELY(!atomic_compare_exchange_strong(order_at(queue, ticket), &entry,
                                                      order_make(queue, ticket, slot))));

    atomic_store_explicit(&queue->cell->tail, ticket, memory_order_release);
    queue_notify(queue, &queue->cell->object);
    return ticket;
}

bool queue_cancel(const struct queue *queue, struct slot *slot)
{
    if (job_phase(atomic_load(&slot->word)) <= JOB_TAKEN) {
        uint64_t word = atomic_fetch_or(&slot->word, JOB_CANCELLED);
        wake_notify(queue->catalog, queue->arena, &slot->bed);
        if (job_phase(word) == JOB_TAKEN)
            return false;
    }
    return queue_free(queue, slot);
}

/* ---- Working ---- */

static struct slot *front_find(const struct queue *queue, uint64_t front, uint64_t *word)
{
    struct slot *oldest = NULL;

    for (struct slot *slot = NULL; (slot = queue_next_used(queue, slot));) {
        uint64_t found = atomic_load(&slot->word);
        if (job_phase(found) == JOB_FRONT && job_is_waiting(found) && (!oldest || found < *word)) {
            oldest = slot;
            *word = found;
        }
    }
    if (!oldest)
        atomic_compare_exchange_strong(&queue->cell->front, &front, front + 1);
    return oldest;
}

/* A worker needs two lines that the sender has, and need not wait for them in turn. */
static void slot_prefetch(const struct queue *queue, const struct slot *slot)
{
    cpu_claim(slot);
    if (queue->areas)
        __builtin_prefetch(queue->areas + (size_t)slot_number(queue, slot) * AREA_SIZE +
                           AREA_TEXT_SIZE);
}

/*
 * `head` is a ticket up to which no job is QUEUED. A job leaves the order only after `front` is
 * raised for it, so reading that last makes sure that no older one is missed.
 */
static struct slot *oldest_find(const struct queue *queue, uint64_t *word)
{
    uint64_t start = atomic_load(&queue->cell->head);
    uint64_t head = start;
    struct slot *slot = NULL;

    for (uint64_t entry; !slot && (entry = atomic_load(order_at(queue, head + 1))) >> 16 > head;) {
        if (UNLIKELY(entry >> 16 > head + 1)) {
            head = MAX(head + 1, (entry >> 16) - MIN(queue->lap, entry >> 16));
            continue;
        }
        slot_prefetch(queue, order_slot(queue, entry));
        *word = atomic_load(&order_slot(queue, entry)->word);
        if (UNLIKELY(order_matches(entry, *word, JOB_FRONT)))
            front_raise(queue);
        if (order_matches(entry, *word, JOB_QUEUED))
            slot = order_slot(queue, entry);
        else
            head++;
    }
    if (head != start)
        atomic_store_explicit(&queue->cell->head, head, memory_order_release);

    uint64_t front = atomic_load(&queue->cell->front);
    return UNLIKELY(front & 1) ? front_find(queue, front, word) ?: slot : slot;
}

struct slot *queue_find_job(const struct queue *queue, uint32_t handle, uint64_t *word)
{
    struct slot *slot;

    do
        slot = oldest_find(queue, word);
    while (slot && handle &&
           !atomic_compare_exchange_strong(&slot->word, word, job_moved(*word, JOB_TAKEN, handle)));

    if (slot && handle && job_phase(*word) == JOB_QUEUED)
        atomic_store_explicit(&queue->cell->head, *word >> 16, memory_order_release);
    return slot;
}

/* Only its caller can change a job that is taken, and only once. So a second try is the last. */
#define TRIES 2

/* Nobody else changes a job that has no caller, so this needs no compare-exchange. */
static void taken_free(const struct queue *queue, struct slot *slot, uint64_t word)
{
    atomic_store_explicit(&slot->word, job_moved(0, JOB_HELD, job_handle(word)),
                          memory_order_release);
    queue_free(queue, slot);
}

void queue_answer(const struct queue *queue, struct slot *slot, enum job_phase phase,
                  uint32_t lines)
{
    uint64_t word = atomic_load(&slot->word);

    for (int tries = 0; tries < TRIES && job_is_awaited(word); tries++) {
        uint64_t next = (word & ~JOB_PHASE) | phase | (lines ? JOB_ANSWERED : 0);
        if (atomic_compare_exchange_strong(&slot->word, &word,
                                           next + ((uint64_t)lines << JOB_WRITTEN_SHIFT))) {
            wake_notify(queue->catalog, queue->arena, &slot->bed);
            return;
        }
    }
    if (phase != JOB_TAKEN)
        taken_free(queue, slot, word);
}

void queue_take_back(const struct queue *queue, struct slot *slot, uint64_t blame)
{
    bool counts = mention_tag(blame) != -SHMSYNC_ECLOSED;
    uint64_t word = atomic_load(&slot->word);

    if (queue_would_retry(queue, word, blame)) {
        uint64_t again =
            job_moved(word + (counts ? JOB_ATTEMPT : 0), JOB_FRONT, RELAXED_LOAD(&slot->ticket));
        if (mention_tag(blame) == -SHMSYNC_EPEERDIED)
            RELAXED_STORE(&slot->blame, blame);
        slot_free_chunks(queue, slot, HEAP_OF_REPLIES);
        if (atomic_compare_exchange_strong(&slot->word, &word, again)) {
            atomic_fetch_add(&queue->cell->retried, counts);
            front_raise(queue);
            queue_notify(queue, &queue->cell->object);
            wake_notify(queue->catalog, queue->arena, &slot->bed);
            queue_wake_repliers(queue);
            return;
        }
    }
    RELAXED_STORE(&slot->blame, blame);
    queue_answer(queue, slot, JOB_LOST, 0);
}

/* `sender` is read after `word`, and only `handle` could have put itself there. */
static void slot_release(const struct queue *queue, struct slot *slot, uint32_t handle,
                         uint64_t blame)
{
    uint64_t word = atomic_load(&slot->word);

    if (job_phase(word) == JOB_TAKEN && job_handle(word) == handle) {
        queue_take_back(queue, slot, blame);
        word = atomic_load(&slot->word);
    }
    if (job_phase(word) == JOB_HELD && job_handle(word) == handle)
        queue_free(queue, slot);
    if (job_phase(word) <= JOB_HELD || atomic_load(&slot->sender) != handle)
        return;

    if (word & JOB_CALLED) {
        if (job_phase(word) != JOB_TAKEN || !(word & JOB_CANCELLED))
            queue_cancel(queue, slot);
    } else if (job_phase(word) == JOB_QUEUED &&
               atomic_load(order_at(queue, word >> 16)) != order_make(queue, word >> 16, slot) &&
               atomic_compare_exchange_strong(&slot->word, &word, job_moved(0, JOB_HELD, handle))) {
        queue_free(queue, slot); /* an entry is overwritten only once its job has moved on */
    }
}

void queue_release(const struct queue *queue, uint32_t handle, uint64_t blame)
{
    wake_unsubscribe(&queue->cell->room, handle);
    for (struct slot *slot = queue->cell->slots; slot < queue->cell->slots + queue->slots; slot++) {
        wake_unsubscribe(&slot->bed, handle);
        slot_release(queue, slot, handle, blame);
    }
    front_raise(queue); /* it may have been cut off before it could */
}

/* ---- Workers ---- */

/* 1 for a worker that is there, 0 for any other handle, or the blame of a worker that has ended. */
static uint64_t worker_find_end(const struct queue *queue, const struct object_record *object,
                                uint32_t ref)
{
    const struct handle_record *handle = catalog_find(queue->catalog, ref, RECORD_HANDLE);
    const struct record *member =
        handle ? catalog_find(queue->catalog, handle->member, RECORD_MEMBER) : NULL;
    if (!member || catalog_at(queue->catalog, handle->object) != object ||
        !record_has_cell(queue->catalog, &handle->record))
        return 0;

    struct handle_cell *note = arena_at(queue->arena, &handle->record);
    if (!queue_is_worker(handle, note))
        return 0;
    if (atomic_load(&note->closure) != CLOSURE_NONE)
        return blame_make(mention_make(handle->member, member->serial, 0), SHMSYNC_ECLOSED);
    return patrol_find_death(queue->catalog, queue->arena, ref, object) ?: 1;
}

uint64_t queue_find_vacancy(const struct queue *queue, const struct object_record *object)
{
    struct object_cell *cell = &queue->cell->object;
    uint64_t vacancy = 0;

    if (worker_find_end(queue, object, (uint32_t)atomic_load(&cell->extra) & REF_MASK) == 1)
        return 0;
    for (const struct record *record = NULL; (record = catalog_next(queue->catalog, record));) {
        uint32_t ref = catalog_ref(queue->catalog, record);
        uint64_t end = worker_find_end(queue, object, ref);
        if (end == 1) {
            atomic_store(&cell->extra, ref);
            return 0;
        }
        if (end && mention_tag(vacancy) != -SHMSYNC_EPEERDIED)
            vacancy = end;
    }
    return vacancy;
}

/* ---- Rules ---- */

static size_t size_of_cell(uint32_t slots)
{
    size_t lap = lap_of(slots);
    return sizeof(struct queue_cell) + lap * (sizeof(struct slot) + sizeof(uint64_t)) + lap / 8;
}

static int check(const struct wire_request *open, struct failure *failure)
{
    if (open->size <= SLOTS_MOST)
        return 0;
    return failure_set(failure, SHMSYNC_EINVAL, "queue '%s' needs 1 to %u slots, not %u",
                       open->name, SLOTS_MOST, open->size);
}

/* Without a daemon, callers find out for themselves whether it was the last worker. */
static bool close_worker(void *cell, uint32_t slots, const struct handle_record *handle,
                         uint32_t ref, uint64_t member)
{
    (void)cell, (void)slots, (void)ref, (void)member;
    return handle->flags & HANDLE_SIGNALER;
}

static void wake(const struct catalog_header *catalog, struct arena_header *arena, void *cell,
                 uint32_t slots)
{
    struct queue_cell *queue = cell;

    wake_notify(catalog, arena, &queue->room);
    line_wake_all(&queue->room);
    for (uint32_t number = 0; number < MIN(slots, SLOTS_MOST); number++)
        wake_notify(catalog, arena, &queue->slots[number].bed);
}

const struct kind_rules queue_rules = {
    .feature = FEATURE_MESSAGES,
    .flags = HANDLE_SIGNALER | HANDLE_ONLOOKER,
    .unit = "slot",
    .usual = SLOTS_USUAL,
    .terms = {[TERM_LIMIT] = {"a limit", LIMIT_USUAL, LIMIT_MOST},
              [TERM_ATTEMPTS] = {"a number of attempts", ATTEMPTS_USUAL, ATTEMPTS_MOST}},
    .cell_size = size_of_cell,
    .check = check,
    .close = close_worker,
    .wake = wake,
};
