/* Opening a channel, and its fast paths. */
#include "client/kinds/channel.h"

#include "client/base/thread.h"
#include "client/kinds/kind.h"

static struct handle *handle_of(shmsync_channel *channel)
{
    return (struct handle *)channel;
}

/* ---- Opening ---- */

static _Atomic uint32_t *end_of(const shmsync_channel *channel)
{
    return &channel_cell(channel)->ends[channel->handle.rank];
}

static COLD int fail_taken(shmsync_channel *channel, uint32_t end)
{
    FAIL(SHMSYNC_EBUSY, "this end of channel '%s' is in use by ", handle_name(handle_of(channel)));
    handle_describe_holder(handle_of(channel), end & REF_MASK, last_failure()->message);
    text_append(last_failure()->message, MESSAGE_SIZE,
                "; only the first process to use an end has it");
    return SHMSYNC_EBUSY;
}

int channel_use_end(shmsync_channel *channel)
{
    uint32_t used = channel->handle.ref | END_USED;
    uint32_t end = atomic_load(end_of(channel));

    if (LIKELY(end == used) ||
        (end == channel->handle.ref &&
         atomic_compare_exchange_strong(end_of(channel), &end, used)) ||
        end == used)
        return 0;
    return end == END_CLOSED ? FAIL(SHMSYNC_ECLOSED, "this end of channel '%s' has been closed",
                                    handle_name(handle_of(channel)))
                             : fail_taken(channel, end);
}

static int end_take_over(shmsync_channel *channel)
{
    uint32_t end = atomic_load(end_of(channel));

    if (end <= REF_MASK)
        atomic_compare_exchange_strong(end_of(channel), &end, channel->handle.ref | END_USED);
    handle_wake(handle_of(channel));
    return channel_use_end(channel);
}

int channel_map(shmsync_channel *channel)
{
    struct handle *handle = handle_of(channel);

    if (!channel->spool.backup.cell)
        return FAIL(SHMSYNC_ECLOSED, "the renewal of channel '%s' failed; renew it again",
                    handle_name(handle));
    if (!channel_is_writer(channel) && !atomic_load(&channel_cell(channel)->ready))
        return WAIT_PENDING;

    LOCKED(&handle->ownership);
    if (channel->spool.data)
        return 0;
    if (!channel_is_writer(channel) && handle->rank >= channel_readers(handle->object))
        return FAIL(SHMSYNC_EMISMATCH, "channel '%s' has readers 0 to %u, not %u",
                    handle_name(handle), channel_readers(handle->object) - 1, handle->rank);
    channel->capacity = channel_capacity(handle->object->terms);
    channel->space_id = handle->space->catalog->id;
    return spool_map(&channel->spool, handle, channel_plan(handle->object->terms),
                     channel_is_writer(channel));
}

static int writer_prepare(shmsync_channel *channel)
{
    struct channel_cell *cell = channel_cell(channel);

    int result = channel_map(channel)
                     ?: spool_reserve(&channel->spool, handle_of(channel), 0, channel->capacity);
    if (result < 0)
        return result;
    channel->reserved = channel->capacity;
    atomic_store(&cell->ready, true);
    handle_wake(handle_of(channel));
    return 0;
}

static int channel_prepare(shmsync_channel *channel)
{
    int result = spool_fetch(&channel->spool, handle_of(channel));

    if (result == 0 && channel_is_writer(channel))
        result = writer_prepare(channel);
    if (result == 0 && (channel->handle.flags & HANDLE_ONLOOKER))
        result = end_take_over(channel);
    if (result < 0)
        spool_close(&channel->spool, handle_of(channel));
    return result;
}

void channel_vacate(shmsync_channel *channel)
{
    uint32_t unused = channel->handle.ref;
    atomic_compare_exchange_strong(end_of(channel), &unused, 0);
}

static void close_channel(struct handle *handle)
{
    if (handle && !space_is_forked(handle->space))
        pollers_forget(handle);
    if (handle)
        spool_close(&((shmsync_channel *)handle)->spool, handle);
    handle_close(handle);
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    shmsync_channel **channel = out;

    int result = handle_open(space, open, sizeof(**channel), channel);
    if (result < 0 || (result = channel_prepare(*channel)) == 0)
        return result;

    channel_vacate(*channel);
    close_channel(handle_of(*channel));
    *channel = NULL;
    return result;
}

int shmsync_channel_open_writer(shmsync_space *space, const char *name, uint32_t readers,
                                const shmsync_channel_options *options, uint32_t flags,
                                shmsync_channel **out)
{
    options = options ? options : &(shmsync_channel_options){0};
    struct open_request open = {
        .kind = KIND_CHANNEL,
        .name = name,
        .flags = flags,
        .role = HANDLE_SIGNALER,
        .size = readers,
        .rank = WRITER_RANK,
        .terms = {[TERM_LIMIT] = options->limit, [TERM_CAPACITY] = options->capacity},
    };
    return reserved_check(options->reserved) ?: open_as(space, &open, out);
}

int shmsync_channel_open_reader(shmsync_space *space, const char *name, uint32_t rank,
                                uint32_t flags, shmsync_channel **out)
{
    struct open_request open = {.kind = KIND_CHANNEL, .name = name, .flags = flags, .rank = rank};
    return open_as(space, &open, out);
}

void shmsync_channel_close(shmsync_channel *channel)
{
    close_channel(handle_of(channel));
}

int shmsync_channel_renew(shmsync_channel *channel)
{
    int result = handle_check(handle_of(channel));
    if (result < 0)
        return result;
    if (channel->lent)
        return FAIL(SHMSYNC_EBUSY, "channel '%s' cannot be renewed while it lends memory",
                    handle_name(handle_of(channel)));

    channel->handle.flags &= ~HANDLE_ONLOOKER;
    result = handle_renew(handle_of(channel));
    if (result < 0 || (result == 0 && channel->spool.backup.cell))
        return result;

    spool_close(&channel->spool, handle_of(channel));
    channel->position = channel->offset = channel->count = channel->room_until = 0;
    channel->tray_reserved = 0;
    return channel_prepare(channel);
}

int shmsync_channel_abort(shmsync_channel *channel, const char *reason)
{
    return handle_check(handle_of(channel))
               ?: channel_use_end(channel) ?: handle_abort(handle_of(channel), reason);
}

int shmsync_channel_cancel(shmsync_channel *channel)
{
    return handle_cancel(handle_of(channel), true);
}

int shmsync_channel_cancel_clear(shmsync_channel *channel)
{
    return handle_cancel(handle_of(channel), false);
}

/* ---- Both ends ---- */

static COLD int fail_role(const shmsync_channel *channel)
{
    return FAIL(SHMSYNC_EPERM, "this is %s of channel '%s', and cannot %s",
                channel_is_writer(channel) ? "the writer" : "a reader",
                handle_name(&channel->handle), channel_is_writer(channel) ? "receive" : "send");
}

static ALWAYS_INLINE int channel_check(shmsync_channel *channel, bool writer)
{
    int result = handle_check_cancellable(handle_of(channel));
    return result == 0 && UNLIKELY(channel_is_writer(channel) != writer) ? fail_role(channel)
                                                                         : result;
}

/* Moves past the entry that has the turn. */
static ALWAYS_INLINE void channel_advance(shmsync_channel *channel, uint64_t parcel)
{
    uint64_t span = entry_span(parcel_chunk(parcel) == NO_CHUNK ? parcel_size(parcel) : 0);
    uint64_t offset = RELAXED_LOAD(&channel->offset) + span;

    RELAXED_STORE(&channel->offset,
                  offset < channel->capacity ? offset : offset - channel->capacity);
    RELAXED_STORE(&channel->position, RELAXED_LOAD(&channel->position) + span);
    channel->count++;
}

/* Where the message that has the turn is, unless it is in the heap. */
static ALWAYS_INLINE char *channel_bytes(const shmsync_channel *channel)
{
    return UNLIKELY(channel->parcel & PARCEL_IN_TRAY)
               ? RELAXED_LOAD(&channel->spool.data) + 2 * channel->capacity
               : channel_entry(channel)->bytes;
}

static int loan_check(shmsync_channel *channel)
{
    int result = channel ? 0 : fail_null("the handle");
    if (result == 0 && space_is_forked(channel->handle.space))
        return handle_check(handle_of(channel));
    if (result == 0 && !channel->lent)
        return FAIL(SHMSYNC_EPERM, "channel '%s' has lent this handle nothing",
                    handle_name(handle_of(channel)));
    return result;
}

/* ---- Sending ---- */

/* The message has room in the ring, so a tray that cannot be had is no error. */
static NOINLINE void tray_try(shmsync_channel *channel, size_t size)
{
    uint64_t position = RELAXED_LOAD(&channel->position);
    uint64_t tray = 2 * channel->capacity;

    if (channel_lag(channel_cell(channel), channel->handle.size, position) ||
        (size > channel->tray_reserved &&
         spool_reserve(&channel->spool, handle_of(channel),
                       (tray + channel->tray_reserved) / SPOOL_PAGE * SPOOL_PAGE,
                       ROUND_UP(tray + size, SPOOL_PAGE)) < 0))
        return;
    channel->tray_reserved = MAX(channel->tray_reserved, size);
    channel->room_until = position + channel->capacity;
    channel->parcel |= PARCEL_IN_TRAY;
}

static ALWAYS_INLINE int send_begin(shmsync_channel *channel, size_t size, int64_t timeout,
                                    void **data)
{
    int result = channel_check(channel, true);
    if (UNLIKELY(result < 0))
        return result;

    cpu_claim(channel_entry(channel)); /* from the readers, who are watching it */
    bool has_turn = channel_take_turn(channel);
    uint64_t span = entry_span(size);
    if (LIKELY(has_turn && size <= channel->spool.plan.limit &&
               RELAXED_LOAD(&channel->position) + span <= channel->room_until &&
               RELAXED_LOAD(&channel->offset) + span <= channel->reserved)) {
        channel->parcel = parcel_make(size, 0, NO_CHUNK);
    } else {
        if (has_turn)
            channel_give_turn(channel);
        if ((result = channel_wait_turn(channel, size, timeout)) < 0)
            return result;
    }
    uint32_t chunk = parcel_chunk(channel->parcel);
    if (UNLIKELY(size >= TRAY_LEAST) && chunk == NO_CHUNK)
        tray_try(channel, size);
    *data = chunk == NO_CHUNK ? channel_bytes(channel) : spool_chunk(&channel->spool, 0, chunk);
    return 0;
}

static void send_discard(shmsync_channel *channel)
{
    struct heap *heap = &channel_cell(channel)->heap;

    if (parcel_chunk(channel->parcel) != NO_CHUNK) {
        heap_free(heap, 0, HEAP_CHUNKS, channel_owner(channel->count));
        spool_ask_trim(handle_of(channel), heap);
    }
    channel_give_turn(channel);
}

/* It froze as the message went out. Readers that took that and then closed are no failure. */
static COLD int send_fail_late(shmsync_channel *channel)
{
    struct channel_cell *cell = channel_cell(channel);

    for (uint32_t rank = 0; rank < channel->handle.size; rank++) {
        if ((uint32_t)atomic_load(channel_cursor(cell, rank)) ==
                (uint32_t)atomic_load(&cell->sent) &&
            mention_tag(atomic_load(&cell->object.blame)) == -SHMSYNC_ECLOSED)
            return 0;
    }
    return handle_fail_frozen(handle_of(channel));
}

static ALWAYS_INLINE int send_end(shmsync_channel *channel, uint64_t parcel)
{
    struct channel_cell *cell = channel_cell(channel);
    struct entry *entry = channel_entry(channel);

    if (UNLIKELY(counter_frozen(RELAXED_LOAD(&cell->object.state)))) {
        send_discard(channel);
        return handle_fail_frozen(handle_of(channel));
    }
    RELAXED_STORE(&entry->parcel, parcel);
    atomic_store_explicit(&entry->stamp,
                          channel_stamp(channel->space_id, RELAXED_LOAD(&channel->position)),
                          memory_order_release);
    channel_advance(channel, parcel);
    atomic_store_explicit(&cell->sent, channel->count, memory_order_release);
    channel_give_turn(channel);
    handle_wake(handle_of(channel));
    return UNLIKELY(handle_is_frozen(handle_of(channel))) ? send_fail_late(channel) : 0;
}

static ALWAYS_INLINE int send_pieces(shmsync_channel *channel, const shmsync_piece *pieces,
                                     size_t count, int64_t timeout)
{
    size_t size;
    void *data;

    int result = pieces_measure(pieces, count, &size) ?: send_begin(channel, size, timeout, &data);
    if (UNLIKELY(result != 0))
        return result;
    pieces_copy(data, pieces, count);
    return send_end(channel, channel->parcel);
}

int shmsync_channel_send(shmsync_channel *channel, const void *data, size_t size,
                         int64_t timeout_ns)
{
    return send_pieces(channel, &(shmsync_piece){data, size}, 1, timeout_ns);
}

int shmsync_channel_sendv(shmsync_channel *channel, const shmsync_piece *pieces, size_t count,
                          int64_t timeout_ns)
{
    return send_pieces(channel, pieces, count, timeout_ns);
}

int shmsync_channel_reserve(shmsync_channel *channel, size_t size, int64_t timeout_ns, void **data)
{
    int result =
        data ? send_begin(channel, size, timeout_ns, data) : fail_null("the place for the address");
    if (result == 0)
        channel->lent = true;
    return result;
}

int channel_commit(shmsync_channel *channel, size_t size, uint8_t form)
{
    int result = loan_check(channel);
    if (result < 0)
        return result;
    if (!channel_is_writer(channel))
        return fail_role(channel);
    if (size > parcel_size(channel->parcel))
        return FAIL(SHMSYNC_EINVAL, "%zu bytes cannot be sent where %lu were reserved", size,
                    parcel_size(channel->parcel));
    channel->lent = false;
    return send_end(channel, parcel_make(size, form, parcel_chunk(channel->parcel)) |
                                 (channel->parcel & PARCEL_IN_TRAY));
}

int shmsync_channel_commit(shmsync_channel *channel, size_t size)
{
    return channel_commit(channel, size, 0);
}

/* ---- Receiving ---- */

static ALWAYS_INLINE int recv_begin(shmsync_channel *channel, int64_t timeout,
                                    shmsync_piece *message)
{
    int result = channel_check(channel, false);
    if (UNLIKELY(result < 0))
        return result;

    bool has_turn = atomic_load(&channel->spool.data) && channel_take_turn(channel);
    if (UNLIKELY(!has_turn || !GLANCE(handle_of(channel), timeout, channel_has_message(channel)))) {
        if (has_turn)
            channel_give_turn(channel);
        if ((result = channel_wait_turn(channel, 0, timeout)) < 0)
            return result;
    }

    struct entry *entry = channel_entry(channel);
    channel->parcel = RELAXED_LOAD(&entry->parcel);
    result = spool_find(&channel->spool, handle_of(channel), channel->parcel, 0,
                        channel_bytes(channel), channel->capacity - sizeof(*entry), message);
    if (UNLIKELY(result < 0))
        channel_give_turn(channel);
    return result;
}

/* The writer ignores a reader that has left, so what was read since then may be torn. */
static ALWAYS_INLINE int recv_end(shmsync_channel *channel)
{
    struct handle *handle = handle_of(channel);
    struct channel_cell *cell = channel_cell(channel);
    uint64_t parcel = channel->parcel;

    channel_advance(channel, parcel);
    atomic_store_explicit(channel_cursor(cell, handle->rank),
                          cursor_make(RELAXED_LOAD(&channel->position), channel->count),
                          memory_order_release);
    channel_give_turn(channel);
    wake_notify(handle->space->catalog, handle->arena, &cell->room);
    if (UNLIKELY(parcel_chunk(parcel) != NO_CHUNK))
        spool_ask_trim(handle, &cell->heap);
    return LIKELY(atomic_load(&handle->note->closure) == CLOSURE_NONE)
               ? 0
               : FAIL(SHMSYNC_ECLOSED, "channel '%s' was closed during the call",
                      handle_name(handle));
}

int shmsync_channel_recv(shmsync_channel *channel, void *buffer, size_t capacity, size_t *size,
                         int64_t timeout_ns)
{
    shmsync_piece message;

    if (UNLIKELY(!size || (!buffer && capacity)))
        return fail_null(size ? "the buffer" : "the place for the size");
    int result = recv_begin(channel, timeout_ns, &message);
    if (UNLIKELY(result < 0))
        return result;

    *size = message.size;
    if (UNLIKELY(message.size > capacity)) {
        channel_give_turn(channel);
        return spool_fail_capacity(handle_of(channel), message.size, capacity);
    }
    pieces_copy(buffer, &message, 1);
    return recv_end(channel);
}

int shmsync_channel_borrow(shmsync_channel *channel, int64_t timeout_ns, shmsync_piece *message)
{
    int result =
        message ? recv_begin(channel, timeout_ns, message) : fail_null("the place for the message");
    if (result == 0)
        channel->lent = true;
    return result;
}

void channel_unborrow(shmsync_channel *channel)
{
    channel->lent = false;
    channel_give_turn(channel);
}

int shmsync_channel_release(shmsync_channel *channel)
{
    int result = loan_check(channel);
    if (result < 0)
        return result;

    channel->lent = false;
    if (!channel_is_writer(channel))
        return recv_end(channel);
    send_discard(channel);
    return 0;
}

const struct kind_calls channel_calls = {
    .open = open_as,
    .close = close_channel,
    .start = {[GOAL_MESSAGE] = channel_start_poll,
              [GOAL_ROOM] = channel_start_poll,
              [GOAL_READERS] = channel_start_connected},
};
