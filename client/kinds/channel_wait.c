/* A channel's waits: for a message, for room, and for its ends to open. */
#include "client/core/poller.h"
#include "client/kinds/channel.h"

#define READERS_NAMED 4

static shmsync_channel *channel_of(const struct wait *wait)
{
    return (shmsync_channel *)wait->handle;
}

void channel_wake_threads(shmsync_channel *channel)
{
    struct channel_cell *cell = channel_cell(channel);
    wake_notify(channel->handle.space->catalog, channel->handle.arena,
                channel_is_writer(channel) ? &cell->room : &cell->object);
}

/* ---- Steps ---- */

/* Without a daemon, a waiter breaks the channel for an end that has died. */
static int heed_patrol(struct wait *wait)
{
    struct handle *handle = wait->handle;
    struct channel_cell *cell = handle->cell;
    uint32_t readers = channel_readers(handle->object);
    uint64_t blame = atomic_load(&handle->object->blame);

    for (uint32_t i = 0; i <= (readers ?: SHMSYNC_GROUP_MAX) && !blame; i++)
        blame =
            handle_find_death(handle, atomic_load(&cell->ends[i ? i - 1 : WRITER_RANK]) & REF_MASK);
    if (!blame || handle_is_frozen(handle))
        return WAIT_PENDING;
    counter_end(&cell->object, blame);
    cell_wake(handle->space->catalog, handle->arena, handle->object);
    return wait->type->step(wait);
}

/* Tasks and greenlets share their thread, so only a wait that blocks it can be for itself. */
static int turn_check(const struct wait *wait)
{
    uintptr_t turn = atomic_load(&channel_of(wait)->turn);

    if (!turn)
        return 0;
    if (turn != (uintptr_t)pthread_self() || wait->pollable || !wait->since ||
        binding_yields(&wait->handle->space->link.binding))
        return WAIT_PENDING;
    return FAIL(SHMSYNC_EDEADLK, "this thread has yet to give back what channel '%s' lent it",
                handle_name(wait->handle));
}

static int look_for_message(shmsync_channel *channel)
{
    bool frozen = handle_is_frozen(&channel->handle);
    int result = channel_use_end(channel);

    if (result == 0 && UNLIKELY(!atomic_load(&channel->spool.data)))
        result = channel_map(channel);
    if (result < 0 || (result == 0 && channel_has_message(channel)))
        return result;
    return frozen ? handle_fail_frozen(&channel->handle) : WAIT_PENDING;
}

static uint64_t room_until(shmsync_channel *channel)
{
    uint64_t position = RELAXED_LOAD(&channel->position);
    uint64_t lag = channel_lag(channel_cell(channel), channel->handle.size, position);
    return position + channel->capacity - MIN(lag, channel->capacity);
}

static int look_for_room(shmsync_channel *channel, size_t size)
{
    struct channel_cell *cell = channel_cell(channel);
    int result = channel_use_end(channel) ?: channel->spool.data ? 0 : channel_map(channel);

    if (result < 0 || (result = spool_check_size(&channel->spool, &channel->handle, size)) < 0)
        return result;
    if (handle_is_frozen(&channel->handle))
        return handle_fail_frozen(&channel->handle);

    uint64_t span = channel_span(channel, size);
    if (RELAXED_LOAD(&channel->position) + (span ?: CACHE_LINE) > room_until(channel))
        return WAIT_PENDING;
    if (span)
        return 0;
    channel_free_read(cell, channel->handle.size);
    return spool_has_room(&channel->spool, &cell->heap, size) ? 0 : WAIT_PENDING;
}

static int look(shmsync_channel *channel, size_t size)
{
    return channel_is_writer(channel) ? look_for_room(channel, size) : look_for_message(channel);
}

/* For the writer, which has the turn and has found room. */
static int room_take(shmsync_channel *channel, size_t size)
{
    uint64_t span = channel_span(channel, size);
    uint64_t end = ROUND_UP(RELAXED_LOAD(&channel->offset) + span, SPOOL_PAGE);
    uint32_t chunk = NO_CHUNK;
    int result = 0;

    if (end > channel->reserved &&
        (result = spool_reserve(&channel->spool, &channel->handle, channel->reserved, end)) < 0)
        return result;
    channel->reserved = MAX(channel->reserved, end);
    channel->room_until = room_until(channel);

    if (!span &&
        (result = spool_take(&channel->spool, &channel->handle, &channel_cell(channel)->heap, 0,
                             size, channel_owner(channel->count), &chunk)) <= 0)
        return result ?: WAIT_PENDING;
    channel->parcel = parcel_make(size, 0, chunk);
    return 0;
}

/* `memo` says that the wait is to end with the turn. Giving that back wakes this very wait, so it
 * is taken only after a look that found something. */
static int step(struct wait *wait)
{
    shmsync_channel *channel = channel_of(wait);

    int result = turn_check(wait) ?: look(channel, wait->target);
    if (result != 0 || !wait->memo)
        return result == 0 && wait->peeking ? WAIT_OFFER : result;
    if (!channel_take_turn(channel))
        return WAIT_PENDING;

    result = look(channel, wait->target);
    if (result == 0 && channel_is_writer(channel))
        result = room_take(channel, wait->target);
    if (result != 0)
        channel_give_turn(channel);
    return result;
}

static bool is_unopened(const struct wait *wait, uint32_t rank)
{
    return !atomic_load(&channel_cell(channel_of(wait))->ends[rank]);
}

static int step_connected(struct wait *wait)
{
    struct handle *handle = wait->handle;
    uint32_t readers = channel_readers(handle->object);
    bool frozen = handle_is_frozen(handle);
    bool missing = is_unopened(wait, WRITER_RANK);

    for (uint32_t rank = 0; rank < readers && !missing; rank++)
        missing = is_unopened(wait, rank);
    if (frozen &&
        (missing || mention_tag(atomic_load(&channel_cell(channel_of(wait))->object.blame)) !=
                        -SHMSYNC_ECLOSED))
        return handle_fail_frozen(handle);
    return missing ? WAIT_PENDING : 0;
}

/* ---- Timeouts ---- */

static void explain_unopened(struct wait *wait, char *message)
{
    if (is_unopened(wait, WRITER_RANK))
        text_append(message, MESSAGE_SIZE, ", which has no writer yet");
    else
        wait_describe_ranks(wait, channel_readers(wait->handle->object), is_unopened,
                            "; never opened by readers: ", message);
}

static bool explain_turn(struct wait *wait, char *message)
{
    bool lent = atomic_load(&channel_of(wait)->turn);
    if (lent)
        text_append(message, MESSAGE_SIZE,
                    ", where another call or loan on this handle is under way");
    return lent;
}

static void explain_message(struct wait *wait, char *message)
{
    uint32_t writer = atomic_load(&channel_cell(channel_of(wait))->ends[WRITER_RANK]);

    if (explain_turn(wait, message))
        return;
    text_append(message, MESSAGE_SIZE, writer ? ", written by " : ", which has no writer yet");
    if (writer)
        handle_describe_holder(wait->handle, writer & REF_MASK, message);
}

static void explain_room(struct wait *wait, char *message)
{
    struct channel_cell *cell = channel_cell(channel_of(wait));
    uint64_t sent = atomic_load(&cell->sent);
    uint32_t most = channel_backlog(cell, wait->handle->size, sent);

    if (explain_turn(wait, message))
        return;
    for (uint32_t rank = 0, named = 0; rank < wait->handle->size && named < READERS_NAMED; rank++) {
        if (!most || is_unopened(wait, rank) || channel_behind(cell, rank, sent) < most)
            continue;
        text_append(message, MESSAGE_SIZE, named++ ? ", " : ": ");
        handle_describe_holder(wait->handle, atomic_load(&cell->ends[rank]) & REF_MASK, message);
        text_append(message, MESSAGE_SIZE, " is %u message%s behind", most, most == 1 ? "" : "s");
    }
    explain_unopened(wait, message);
}

/* ---- Waits ---- */

static const struct wait_type wait_for_message = {
    .goal = GOAL_MESSAGE, .step = step, .explain = explain_message, .heed_patrol = heed_patrol};

/* Each look at the cursors takes their lines from the readers. */
static const struct wait_type wait_for_room = {.goal = GOAL_ROOM,
                                               .step = step,
                                               .explain = explain_room,
                                               .heed_patrol = heed_patrol,
                                               .backoff = 7};
static const struct wait_type wait_for_readers = {.goal = GOAL_READERS,
                                                  .step = step_connected,
                                                  .explain = explain_unopened,
                                                  .heed_patrol = heed_patrol};

static struct wait wait_to_use(shmsync_channel *channel, size_t size)
{
    if (!channel_is_writer(channel))
        return (struct wait){.type = &wait_for_message, .handle = &channel->handle};
    return (struct wait){.type = &wait_for_room,
                         .handle = &channel->handle,
                         .target = size,
                         .bed = &channel_cell(channel)->room};
}

int channel_wait_turn(shmsync_channel *channel, size_t size, int64_t timeout)
{
    struct wait wait = wait_to_use(channel, size);
    wait.memo = true;
    return wait_run(&wait, timeout);
}

int shmsync_channel_poll(shmsync_channel *channel, size_t size, int64_t timeout_ns)
{
    int result = handle_check_cancellable((struct handle *)channel);
    if (result < 0)
        return result;
    struct wait wait = wait_to_use(channel, size);
    return wait_run(&wait, timeout_ns);
}

int channel_start_poll(struct handle *handle, uint64_t size, shmsync_poller *poller, uint64_t tag)
{
    int result = handle_check_cancellable(handle);
    if (result < 0)
        return result;
    struct wait wait = wait_to_use((shmsync_channel *)handle, size);
    return poller_start(poller, &wait, tag);
}

int shmsync_channel_poll_async(shmsync_channel *channel, size_t size, shmsync_poller *poller,
                               uint64_t tag)
{
    return channel_start_poll((struct handle *)channel, size, poller, tag);
}

int shmsync_channel_wait_connected(shmsync_channel *channel, int64_t timeout_ns)
{
    struct wait wait = {.type = &wait_for_readers, .handle = (struct handle *)channel};
    return handle_check_cancellable(wait.handle) ?: wait_run(&wait, timeout_ns);
}

int channel_start_connected(struct handle *handle, uint64_t unused, shmsync_poller *poller,
                            uint64_t tag)
{
    struct wait wait = {.type = &wait_for_readers, .handle = handle};
    (void)unused;
    return handle_check_cancellable(handle) ?: poller_start(poller, &wait, tag);
}

int shmsync_channel_wait_connected_async(shmsync_channel *channel, shmsync_poller *poller,
                                         uint64_t tag)
{
    return channel_start_connected((struct handle *)channel, 0, poller, tag);
}
