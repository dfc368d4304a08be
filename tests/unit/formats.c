/*
 * What programs and regions of earlier releases depend on. A failure here means that a change needs
 * a new version of the layout or the wire, and support for the old one; see docs/formats.md.
 */
#include "daemon/store/history.h"
#include "daemon/store/home.h"
#include "daemon/store/store.h"
#include "shm/arena.h"
#include "shm/barrier.h"
#include "shm/catalog.h"
#include "shm/channel.h"
#include "shm/cluster.h"
#include "shm/gpu.h"
#include "shm/kinds.h"
#include "shm/life.h"
#include "shm/lock.h"
#include "shm/queue.h"
#include "shm/wire.h"
#include "shmsync_cuda.h"
#include "tests/support/test.h"

struct pin {
    const char *what;
    uint64_t actual;
    uint64_t pinned;
};

// clang-format off
#define IS(value, pinned) {#value, (uint64_t)(value), (uint64_t)(pinned)}
#define SIZE(type, size) IS(sizeof(struct type), size)
#define AT(type, field, offset) IS(offsetof(struct type, field), offset)

static const struct pin layout[] = {
    SIZE(catalog_header, 34624), AT(catalog_header, magic, 0), AT(catalog_header, version, 8),
    AT(catalog_header, owner, 12), AT(catalog_header, id, 16), AT(catalog_header, creator, 24),
    AT(catalog_header, used, 28), AT(catalog_header, arena_used, 32),
    AT(catalog_header, first_member, 36), AT(catalog_header, epoch, 40),
    AT(catalog_header, occupied, 44), AT(catalog_header, ended_epoch, 48),
    AT(catalog_header, last_death, 56), AT(catalog_header, name, 64), AT(catalog_header, ends, 320),
    AT(catalog_header, home, 1392), AT(catalog_header, features, 1520), AT(catalog_header, last_serial, 1536),
    AT(catalog_header, journal_length, 1540), AT(catalog_header, journal, 1544),
    AT(catalog_header, event_count, 1800), AT(catalog_header, events, 1808),

    SIZE(home_address, 128), AT(home_address, mount_namespace, 0),
    AT(home_address, parent_device, 8), AT(home_address, parent_inode, 16),
    AT(home_address, dir, 24), AT(home_address, inode, 120),

    SIZE(journal_entry, 16), AT(journal_entry, offset, 0), AT(journal_entry, width, 4),
    AT(journal_entry, value, 8),

    SIZE(record, 24), AT(record, type, 0), AT(record, state, 4), AT(record, serial, 8),
    AT(record, cell, 12), AT(record, cell_size, 16), AT(record, next_member, 20),

    SIZE(member_record, 640), AT(member_record, record, 0), AT(member_record, flags, 24),
    AT(member_record, pid, 28), AT(member_record, outer_pid, 32), AT(member_record, life, 36),
    AT(member_record, epoch, 40), AT(member_record, fate, 44), AT(member_record, ending, 48),
    AT(member_record, request, 52), AT(member_record, request_result, 56),
    AT(member_record, ended_at, 64), AT(member_record, pid_namespace, 72),
    AT(member_record, nonce, 80), AT(member_record, uid, 88), AT(member_record, has_reason, 92),
    AT(member_record, label, 96), AT(member_record, reason, 352), AT(member_record, birth, 608),
    SIZE(birth, 16), AT(birth, pidfd_inode, 0), AT(birth, ticks, 8),

    SIZE(object_record, 384), AT(object_record, record, 0), AT(object_record, kind, 24),
    AT(object_record, flags, 28), AT(object_record, size, 32), AT(object_record, arrived, 36),
    AT(object_record, blame, 40), AT(object_record, blamed_at, 48), AT(object_record, bytes, 56),
    AT(object_record, deposited, 64), AT(object_record, device, 72), AT(object_record, creator, 88),
    AT(object_record, depositor, 92), AT(object_record, name, 96),
    AT(object_record, tentative, 352), AT(object_record, overdue, 356),

    SIZE(handle_record, 64), AT(handle_record, record, 0), AT(handle_record, member, 24),
    AT(handle_record, object, 28), AT(handle_record, flags, 32), AT(handle_record, rank, 36),
    AT(handle_record, generation, 40),

    SIZE(arena_header, 256), AT(arena_header, bell, 0), AT(arena_header, membership, 128),

    SIZE(bell, 128), AT(bell, word, 0), AT(bell, rings, 4),

    AT(member_cell, life, 0), AT(member_cell, crash_signal, 4),
    AT(member_cell, unsent, 8), AT(member_cell, used_gpu, 12), AT(member_cell, detached, 16),
    AT(member_cell, exit_status, 20),

    SIZE(handle_cell, 128), AT(handle_cell, closure, 0), AT(handle_cell, waiters, 4),
    AT(handle_cell, heirs, 8), AT(handle_cell, goal, 12), AT(handle_cell, target, 16),
    AT(handle_cell, since, 24), AT(handle_cell, mapped, 32), AT(handle_cell, aborted, 40),
    AT(handle_cell, gpu_roles, 44), AT(handle_cell, parked, 48), AT(handle_cell, parked_since, 56),
    AT(handle_cell, lanes, 64), AT(handle_cell, takers, 64),

    SIZE(recording, 196736), AT(recording, long_ring, 163968), AT(recording_head, long_count, 8), AT(recording, open, 128), AT(recording, ring, 32896),
    AT(recording_head, open_used, 16), AT(recording_head, waited, 32), AT(recording_head, waits, 40),
    SIZE(span_row, 128), AT(span_row, span, 8), SIZE(open_row, 256), AT(open_row, peers, 128),
    AT(span, end, 8), AT(span, target, 16), AT(span, strand, 24), AT(span, thread, 32),
    AT(span, object, 36), AT(span, handle, 40), AT(span, bed, 44), AT(span, type, 48),
    AT(span, goal, 49), AT(span, kind, 50), AT(span, flags, 51), AT(span, text, 52),
    IS(SPAN_WAIT, 1), IS(SPAN_DOING, 2), IS(SPAN_JOB, 3), IS(SPAN_SEND, 4), IS(SPAN_WAKE, 5),

    SIZE(object_cell, 64), AT(object_cell, state, 0), AT(object_cell, sleep, 8),
    AT(object_cell, line, 40), AT(object_cell, waiting, 48), AT(object_cell, subscriber, 52),
    AT(object_cell, suspect, 56), AT(object_cell, plain, 60), AT(member_cell, door, 24), AT(member_cell, patrols, 28),
    AT(member_cell, door_bits, 64), AT(arena_header, patrol, 192), AT(patrol, word, 0),
    AT(patrol, returns, 4), AT(patrol, alive, 8), AT(patrol, round_at, 16), AT(patrol, told, 24),
    AT(patrol, end, 32),
    AT(object_cell, waker_cpu, 12), AT(object_cell, tones, 16), AT(object_cell, blame, 24),
    AT(object_cell, extra, 32),

    SIZE(semaphore_cell, 128), AT(semaphore_cell, object, 0), AT(semaphore_cell, departed, 64),
    AT(semaphore_cell, gpu, 68), AT(semaphore_cell, placement, 72),

    SIZE(once_cell, 4224), AT(once_cell, object, 0), AT(once_cell, thread, 64),
    AT(once_cell, blamed_attempt, 72), AT(once_cell, kept, 80), AT(once_cell, size, 88),
    AT(once_cell, drops, 96), AT(once_cell, value, 128),

    SIZE(lock_cell, 64), AT(lock_cell, object, 0), AT(lock_cell, permits, 64),

    SIZE(barrier_cell, 64), AT(barrier_cell, object, 0), AT(barrier_cell, ranks, 64),

    SIZE(gpu_share, 120), AT(gpu_share, magic, 0), AT(gpu_share, ipc_handle, 8),
    AT(gpu_share, offset, 72), AT(gpu_share, size, 80), AT(gpu_share, device, 88),
    AT(gpu_share, process, 104), AT(gpu_share, address, 112),

    SIZE(history_entry, 1856), AT(history_entry, extended, 1072), AT(history_entry, span_count, 1080),
    AT(history_entry, circumstances, 1088), AT(history_entry, sequence, 0), AT(history_entry, owner, 8),
    AT(history_entry, creator, 12), AT(history_entry, subject, 16), AT(history_entry, member, 20),
    AT(history_entry, space, 24), AT(history_entry, object, 280), AT(history_entry, fault, 536),

    IS(STATE_VERSION, 1), IS(STATE_VERSION_FENCED, 2),
    IS(LAYOUT_VERSION, 1), IS(CATALOG_MAGIC, 0x636e79736d6873), IS(CATALOG_LIMIT, 0x10000000),
    IS(ARENA_LIMIT, 0x40000000), IS(RECORD_ALIGN, 64), IS(REF_BITS, 24), IS(CELL_ALIGN, 128),
    IS(BELL_TONES, 31), IS(ENDING_EXITED, 256), IS(ENDING_KILLED, 512),
    IS(HANDLE_SIGNALER, 0x10000), IS(HANDLE_CREATOR, 0x20000), IS(HANDLE_ONLOOKER, 0x40000),
    IS(HANDLE_KEEP_NEW, 0x80000), IS(HANDLE_DISPOSABLE, 0x100000), IS(HANDLE_NEXT_SET, 0x200000),
    IS(HANDLE_WAKES_FEW, 0x400000), IS(LINE_ARMED, 1), IS(LINE_MIXED, 0xffffffff),
    IS(CLAIM_TONE_SHIFT, 3), IS(DOOR_BITS, 512),
    IS(MEMBER_ANY_LABEL, 0x10000), IS(ENDING_DECLARED, 1024),
    IS(OWNER_SHARED, 0xffffffff), IS(COUNTER_FROZEN, 0x4000000000000000), IS(SLEEP_ARMED, 1),
    IS(TONES_MIRROR, 0x80000000), IS(LIFE_LEFT, 0x80000000), IS(LIFE_DIED, 0x40000000),
    IS(RANK_OPENED, 1), IS(GRACE_MISSED, 0x8000000000000000), IS(CLAIM_DOUBLINGS, 7),
    IS(GPU_SIGNALLED, 1), IS(GPU_RESIDENT, 2), IS(GPU_RELEASED, 4), IS(GPU_WAITS, 1),
    IS(GPU_SIGNALS, 2), IS(GPU_GAVE_UP, 4), IS(GPU_SHARE_MAGIC, 0x3175706773636e79),
    IS(RECORD_MEMBER, 1), IS(RECORD_OBJECT, 2), IS(RECORD_HANDLE, 3), IS(MEMBER_EXPECTED, 1),
    IS(MEMBER_JOINING, 2), IS(MEMBER_LIVE, 3), IS(MEMBER_ENDED, 4), IS(MEMBER_GONE, 5),
    IS(FATE_NONE, 0), IS(FATE_LEFT, 1), IS(FATE_DIED, 2), IS(KIND_SEMAPHORE, 1), IS(KIND_ONCE, 2),
    IS(KIND_ATOMIC, 3), IS(KIND_LOCK, 4), IS(KIND_BARRIER, 5), IS(KIND_BUFFER, 6),
    IS(KIND_GPU_BUFFER, 7),
    IS(FEATURE_HINTS, 1), IS(FEATURE_EXISTING, 2), IS(FEATURE_EXPECT_PROCESS, 4),
    IS(FEATURE_REPLACE, 8),
    IS(OBJECT_NAMED, 1), IS(OBJECT_UNLINKED, 2), IS(OBJECT_EXPIRED, 3),
    IS(HANDLE_OPEN, 1), IS(HANDLE_ENDED, 2), IS(CLOSURE_NONE, 0), IS(CLOSURE_BEGUN, 1),
    IS(CLOSURE_DONE, 2), IS(GOAL_COUNT, 1), IS(GOAL_BEGIN, 2), IS(GOAL_VALUE, 3), IS(GOAL_DROP, 4),
    IS(GOAL_PERMIT, 5), IS(GOAL_ROUND, 6), IS(ONCE_EMPTY, 0), IS(ONCE_RUNNING, 1),
    IS(ONCE_READY, 2), IS(ONCE_FAILED, 3), IS(ONCE_CLEANING, 4), IS(ONCE_ABANDONED, 5),
    IS(ONCE_ORPHANED, 6),
};

static const struct pin messages[] = {
    AT(object_record, terms, 72), AT(handle_cell, duty, 32), AT(wire_request, terms, 72),

    SIZE(heap, 8256), AT(heap, attended, 0), AT(heap, chunks, 64),

    SIZE(entry, 16), AT(entry, stamp, 0), AT(entry, parcel, 8), AT(entry, bytes, 16),

    SIZE(channel_cell, 20992), AT(channel_cell, object, 0), AT(channel_cell, room, 64),
    AT(channel_cell, sent, 128), AT(channel_cell, ready, 256), AT(channel_cell, last_closer, 264),
    AT(channel_cell, ends, 272), AT(channel_cell, cursors, 4480), AT(channel_cell, heap, 12672),

    SIZE(slot, 128), AT(slot, word, 0), AT(slot, ticket, 8), AT(slot, parcel, 16),
    AT(slot, blame, 24), AT(slot, moved_at, 32), AT(slot, sender, 40), AT(slot, read, 44),
    AT(slot, reserved, 48), AT(slot, heaps, 52), AT(slot, bed, 64),

    AT(queue_cell, object, 0), AT(queue_cell, room, 64), AT(queue_cell, tail, 128),
    AT(queue_cell, head, 256), AT(queue_cell, front, 264), AT(queue_cell, failed, 272),
    AT(queue_cell, retried, 280), AT(queue_cell, dropped, 288), AT(queue_cell, heaps, 320),
    AT(queue_cell, slots, 16896),

    IS(KIND_EVENT, 8), IS(KIND_CHANNEL, 9), IS(KIND_QUEUE, 10), IS(FEATURE_MESSAGES, 16),
    IS(TERM_LIMIT, 0), IS(TERM_CAPACITY, 1), IS(TERM_ATTEMPTS, 1), IS(GOAL_MESSAGE, 7),
    IS(GOAL_ROOM, 8), IS(GOAL_READERS, 9), IS(GOAL_JOB, 10), IS(GOAL_REPLY, 11),
    IS(GOAL_CALLER, 12), IS(GOAL_EMPTY, 13), IS(GOAL_SET, 14),

    IS(KIND_CLUSTER_BARRIER, 11), IS(KIND_CLUSTER_ONCE, 12), IS(FEATURE_CLUSTER, 32),
    IS(GOAL_PUBLISH, 15), IS(MEMBER_HIDDEN, 0x20000), IS(MEMBER_FOREIGN, 0x40000),
    AT(arena_header, bridge, 232), AT(bridge_cell, bell, 0), AT(bridge_cell, changes, 4),
    AT(bridge_cell, host, 8), AT(bridge_cell, epoch, 16), AT(bridge_cell, present, 20),
    AT(bridge_cell, cut_off, 21), AT(bridge_cell, one_host, 22),
    AT(cluster_once_cell, grant, 4224), AT(cluster_once_cell, resetting, 4232),
    AT(cluster_once_cell, proposal, 4240), AT(cluster_once_cell, known, 4248),
    IS(RANK_HERE >> 62, 1), IS(RANK_ELSEWHERE >> 63, 1),
    IS(SPOOL_PAGE, 4096), IS(SPOOL_ALIGN, 0x200000), IS(HEAP_CHUNKS, 1024),
    IS(HEAP_TRIMMER, 0xffffffffff), IS(CHUNK_OWNER_SHIFT, 24), IS(CHUNK_RECENT, 0x800000),
    IS(CHUNK_PAGES, 0x7fffff), IS(WRITER_RANK, 1024), IS(END_USED, 0x1000000),
    IS(END_CLOSED, 0x2000000), IS(AREA_TEXT_SIZE, 1024), IS(AREA_MESSAGE_MOST, 7168),
    IS(AREA_RING_AT, 8192), IS(AREA_RING_SIZE, 65536), IS(AREA_SIZE, 81920),
    IS(AREA_LARGE_SPAN, 4096), IS(HEAP_OF_REQUESTS, 0), IS(HEAP_OF_REPLIES, 1), IS(JOB_FREE, 0),
    IS(JOB_HELD, 1), IS(JOB_QUEUED, 2), IS(JOB_FRONT, 3), IS(JOB_TAKEN, 4), IS(JOB_REPLIED, 5),
    IS(JOB_FINISHED, 6), IS(JOB_FAILED, 7), IS(JOB_LOST, 8), IS(JOB_PHASE, 15), IS(JOB_CALLED, 16),
    IS(JOB_CANCELLED, 32), IS(JOB_ANSWERED, 64), IS(JOB_ATTEMPT, 256), IS(JOB_WRITTEN_SHIFT, 40),
    IS(DUTY_OPENED, 0), IS(DUTY_HANDED_ON, 1), IS(DUTY_WORKING, 2),
};

static const struct pin wire[] = {
    SIZE(wire_head, 12), AT(wire_head, magic, 0), AT(wire_head, version, 4), AT(wire_head, type, 6),
    AT(wire_head, number, 8),

    SIZE(wire_request, 624), AT(wire_request, head, 0), AT(wire_request, flags, 12),
    AT(wire_request, kind, 16), AT(wire_request, size, 20), AT(wire_request, rank, 24),
    AT(wire_request, ref, 28), AT(wire_request, pid, 32), AT(wire_request, life, 36),
    AT(wire_request, abandoned, 40), AT(wire_request, serial, 44), AT(wire_request, space, 48),
    AT(wire_request, member, 56), AT(wire_request, object, 64), AT(wire_request, generation, 72),
    AT(wire_request, bytes, 80), AT(wire_request, pid_namespace, 88), AT(wire_request, device, 96),
    AT(wire_request, name, 112), AT(wire_request, label, 368),

    SIZE(wire_reply, 1584), AT(wire_reply, head, 0), AT(wire_reply, result, 12),
    AT(wire_reply, ref, 16), AT(wire_reply, serial, 20), AT(wire_reply, features, 20),
    AT(wire_reply, failure, 24),

    SIZE(failure, 1560), AT(failure, message, 0), AT(failure, fault, 1024),

    IS(WIRE_VERSION, 1), IS(WIRE_MAGIC, 0x79736873), IS(WIRE_FETCH_LOST, 1), IS(WIRE_FD_CATALOG, 0),
    IS(WIRE_FD_ARENA, 1), IS(WIRE_FD_LOCK, 2), IS(WIRE_HELLO, 1), IS(WIRE_JOIN, 2),
    IS(WIRE_RESUME, 3), IS(WIRE_OPEN, 4), IS(WIRE_REVIEW, 5), IS(WIRE_UNLINK, 6), IS(WIRE_ABORT, 7),
    IS(WIRE_EXPECT, 8), IS(WIRE_DEPOSIT, 9), IS(WIRE_FETCH, 10), IS(WIRE_BREAK, 11),
    IS(WIRE_FAIL, 12), IS(WIRE_EXPECT_PROCESS, 13), IS(WIRE_REPLACE, 14),
    IS(WIRE_FOREIGN, 15),
};

static const struct pin abi[] = {
    SIZE(shmsync_fault, 536), AT(shmsync_fault, code, 0), AT(shmsync_fault, pid, 4),
    AT(shmsync_fault, signal, 8), AT(shmsync_fault, exit_status, 12),
    AT(shmsync_fault, time_ns, 16), AT(shmsync_fault, label, 24), AT(shmsync_fault, reason, 280),

    SIZE(shmsync_options, 104), AT(shmsync_options, dir, 0), AT(shmsync_options, label, 8),
    AT(shmsync_options, flags, 16), AT(shmsync_options, spin_ns, 24),
    AT(shmsync_options, connect_timeout_ns, 32), AT(shmsync_options, reserved, 40),

    SIZE(shmsync_member, 304), AT(shmsync_member, id, 0), AT(shmsync_member, pid, 8),
    AT(shmsync_member, flags, 12), AT(shmsync_member, label, 16), AT(shmsync_member, reserved, 272),

    SIZE(shmsync_sem_target, 16), AT(shmsync_sem_target, sem, 0), AT(shmsync_sem_target, value, 8),

    SIZE(shmsync_view, 64), AT(shmsync_view, data, 0), AT(shmsync_view, size, 8),
    AT(shmsync_view, metadata, 16), AT(shmsync_view, metadata_size, 24),
    AT(shmsync_view, generation, 32), AT(shmsync_view, fd, 40), AT(shmsync_view, device, 44),

    SIZE(shmsync_event, 360), AT(shmsync_event, tag, 0), AT(shmsync_event, result, 8),
    AT(shmsync_event, permit, 12), AT(shmsync_event, change, 16), AT(shmsync_event, member, 24),
    AT(shmsync_event, reserved, 328),

    SIZE(shmsync_device_sem, 32), AT(shmsync_device_sem, count, 0),
    AT(shmsync_device_sem, state, 8), AT(shmsync_device_sem, local, 16),
    AT(shmsync_device_sem, flags, 24),

    SIZE(shmsync_piece, 16), AT(shmsync_piece, data, 0), AT(shmsync_piece, size, 8),

    SIZE(shmsync_channel_options, 48), AT(shmsync_channel_options, capacity, 0),
    AT(shmsync_channel_options, limit, 8), AT(shmsync_channel_options, reserved, 16),

    SIZE(shmsync_queue_options, 56), AT(shmsync_queue_options, slots, 0),
    AT(shmsync_queue_options, attempts, 4), AT(shmsync_queue_options, limit, 8),
    AT(shmsync_queue_options, grace_ns, 16), AT(shmsync_queue_options, reserved, 24),

    SIZE(shmsync_call, 64), AT(shmsync_call, id, 0), AT(shmsync_call, queue, 8),

    SIZE(shmsync_job, 88), AT(shmsync_job, id, 0), AT(shmsync_job, queue, 8),
    AT(shmsync_job, message, 16), AT(shmsync_job, attempt, 32),

    IS(SHMSYNC_PART, 3),
    IS(SHMSYNC_CHOSEN, 1), IS(SHMSYNC_OWNER_DIED, 2), IS(SHMSYNC_ETIMEDOUT, -1),
    IS(SHMSYNC_EPEERDIED, -2), IS(SHMSYNC_EABORTED, -3), IS(SHMSYNC_ECLOSED, -4),
    IS(SHMSYNC_ECANCELED, -5), IS(SHMSYNC_EFORKED, -6), IS(SHMSYNC_EINTR, -7),
    IS(SHMSYNC_EINVAL, -8), IS(SHMSYNC_EMISMATCH, -9), IS(SHMSYNC_EBUSY, -10),
    IS(SHMSYNC_ENOENT, -11), IS(SHMSYNC_EPERM, -12), IS(SHMSYNC_EDEADLK, -13),
    IS(SHMSYNC_EFAILED, -14), IS(SHMSYNC_EAGAIN, -15), IS(SHMSYNC_ERANGE, -16),
    IS(SHMSYNC_ENODAEMON, -17), IS(SHMSYNC_EPROTO, -18), IS(SHMSYNC_ENOMEM, -19),
    IS(SHMSYNC_ENOSPC, -20), IS(SHMSYNC_ESYSTEM, -21), IS(SHMSYNC_ENOGPU, -22),
    IS(SHMSYNC_EGPU, -23), IS(SHMSYNC_EQUOTA, -24), IS(SHMSYNC_MEMBER_JOINED, 1),
    IS(SHMSYNC_ELOST, -25), IS(SHMSYNC_CLUSTER, 0x8000),
    IS(SHMSYNC_MEMBER_LEFT, 2), IS(SHMSYNC_MEMBER_DIED, 3), IS(SHMSYNC_MEMBER_GONE, 4),
    IS(SHMSYNC_NAME_MAX, 255), IS(SHMSYNC_VALUE_MAX, 4096), IS(SHMSYNC_GROUP_MAX, 1024),
    IS(SHMSYNC_VITAL, 1), IS(SHMSYNC_OBSERVER, 2), IS(SHMSYNC_JOIN, 4),
    IS(SHMSYNC_INTERRUPTIBLE, 128), IS(SHMSYNC_PERSIST, 256), IS(SHMSYNC_TRANSIENT, 512),
    IS(SHMSYNC_IDLE, 1024), IS(SHMSYNC_RENEW, 2048), IS(SHMSYNC_BOUND, 4096),
    IS(SHMSYNC_WRITABLE, 8192), IS(SHMSYNC_EXISTING, 16384),
    IS(SHMSYNC_ANYONE, 0xffffffff), IS(SHMSYNC_DEVICE_SIGNALS, 1),
    IS(SHMSYNC_DEVICE_RESIDENT, 2), IS(SHMSYNC_DEVICE_GUARDED, 4),
};
// clang-format on

static void pins_check(const struct pin *pins, size_t count)
{
    for (const struct pin *pin = pins; pin < pins + count; pin++)
        check_equal(__FILE__, __LINE__, pin->what, (int64_t)pin->actual, (int64_t)pin->pinned);
}

TEST(layout_is_that_of_version_1)
{
    pins_check(layout, COUNT_OF(layout));
    CHECK_EQ(once_state(ONCE_READY, 5, 3), 0x1800002a);
    CHECK_EQ(mention_make(5, 3, 7), 0x700000500000003);
    CHECK_EQ(blame_make(0, BLAME_ABORT), 0xe00000000000000);
    static struct object_cell cells[1001];
    CHECK_EQ(door_bit_of((struct arena_header *)cells, &cells[1000]), 17);
    CHECK_EQ(cell_size(KIND_LOCK, 9), 256);
    CHECK_EQ(cell_size(KIND_BARRIER, 1024), 8320);
}

TEST(channels_and_queues_are_laid_out_as_in_version_1)
{
    static struct channel_cell cell;

    pins_check(messages, COUNT_OF(messages));
    CHECK_EQ(parcel_make(5, 3, 7), 0x8030000000005);
    CHECK_EQ(entry_span(49), 128);
    CHECK_EQ(channel_stamp(0x70, 0x140), 0x131);
    CHECK_EQ(cursor_make(0x140, 3), 0x500000003);
    CHECK_EQ(channel_cursor(&cell, 67) - cell.cursors, 49);
    CHECK_EQ(channel_owner(5), 6);
    CHECK_EQ(job_moved(JOB_CALLED, JOB_TAKEN, 5), 0x50014);
    CHECK_EQ(cell_size(KIND_EVENT, 0), 128);
    CHECK_EQ(cell_size(KIND_QUEUE, 64), 25728);
    CHECK_EQ(cell_size(KIND_QUEUE, 257), 156288);

    struct spool_plan plan = channel_plan((uint64_t[]){5 << 20, 3 << 19});
    CHECK_EQ(spool_chunk_at(&plan, 0, 3), 0x606000);
    CHECK_EQ(spool_size(&plan), 0xb00000);
    plan = queue_plan(26, (uint64_t[]){5000, 3});
    CHECK_EQ(spool_chunk_at(&plan, HEAP_OF_REPLIES, 1), 0x403000);
    CHECK_EQ(spool_size(&plan), 0x404000);
}

/* A record whose shape has no pool would never be reused. */
TEST(every_size_of_cell_has_a_pool)
{
    uint32_t sizes[POOLS_MAX - 2]; /* members and handles have one each */
    size_t count = 0;

    for (uint32_t kind = KIND_NONE + 1; kind < KIND_LIMIT; kind++) {
        for (uint32_t size = 0; size <= kind_rules(kind)->most; size++) {
            size_t i = 0;
            while (i < count && sizes[i] != cell_size(kind, size))
                i++;
            CHECK(i < COUNT_OF(sizes));
            sizes[i] = cell_size(kind, size);
            count += i == count;
        }
    }
}

TEST(wire_is_that_of_version_1)
{
    pins_check(wire, COUNT_OF(wire));
}

TEST(public_structs_and_constants_are_as_released)
{
    pins_check(abi, COUNT_OF(abi));
}
