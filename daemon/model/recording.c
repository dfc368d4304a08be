#include "daemon/model/recording.h"

#include <fcntl.h>
#include <string.h>

#define RING_PART 128U /* rows that are read at a time */

/* Closing it drops the daemon's lock on the file, which matters only before a member has joined. */
static int recording_open(const struct member *member, struct recording_head *head)
{
    AUTO_CLOSE int fd =
        member->record->life && member_state(member) != MEMBER_GONE
            ? shm_file_open(member->space->store.id, member_lock_part(member).text, O_RDONLY)
            : -1;
    return fd >= 0 && pread(fd, head, sizeof(*head), 0) == sizeof(*head) ? fd_take(&fd) : -1;
}

bool recording_read_head(const struct member *member, struct recording_head *head)
{
    AUTO_CLOSE int fd = recording_open(member, head);
    return fd >= 0;
}

void span_clean(struct span *span)
{
    char raw[SPAN_TEXT_SIZE + 1] = "";

    memcpy(raw, span->text, SPAN_TEXT_SIZE);
    memset(span->text, 0, SPAN_TEXT_SIZE);
    text_clean(span->text, SPAN_TEXT_SIZE, raw);
}

/* Reads `count` rows of `size` bytes each, and packs the whole ones at the start of `rows`. */
static size_t rows_read(int fd, size_t offset, size_t count, size_t size, void *rows)
{
    char again[OPEN_SPANS * sizeof(struct open_row)];
    char *first = rows;
    size_t kept = 0;

    if (pread(fd, first, count * size, (off_t)offset) != (ssize_t)(count * size) ||
        pread(fd, again, count * size, (off_t)offset) != (ssize_t)(count * size))
        return 0;
    for (size_t i = 0; i < count; i++) {
        struct span_row *row = (struct span_row *)(first + i * size);
        if (row->stamp % STAMP_STATES != STAMP_WHOLE ||
            memcmp(first + i * size, again + i * size, size) != 0)
            continue;
        span_clean(&row->span);
        memmove(first + kept++ * size, row, size);
    }
    return kept;
}

void recording_read_open(const struct member *member, struct open_spans *open)
{
    struct recording_head head;

    if (open->member == member)
        return;
    AUTO_CLOSE int fd = recording_open(member, &head);
    open->member = member;
    open->recorded = fd >= 0;
    open->count = fd < 0
                      ? 0
                      : rows_read(fd, offsetof(struct recording, open),
                                  MIN(head.open_used, OPEN_SPANS), sizeof(*open->rows), open->rows);
    for (size_t i = 0; i < open->count; i++)
        memset(open->rows[i].peers + PEERS_SIZE - 2, 0, 2);
}

/* It follows only a step of the clock, so that spans which are read at different times line up. */
static int64_t date_offset(void)
{
    static int64_t offset;
    int64_t now = clock_wall() - clock_now();

    if (llabs(now - offset) > SECOND / 4)
        offset = now;
    return offset;
}

/* Returns how many of the ring's first `used` rows it stored. */
static size_t ring_read(int fd, size_t offset, size_t used, struct span *spans)
{
    struct span_row part[RING_PART];
    size_t count = 0;

    for (size_t at = 0; at < used; at += RING_PART) {
        size_t whole = rows_read(fd, offset + at * sizeof(*part), MIN(used - at, RING_PART),
                                 sizeof(*part), part);
        for (size_t i = 0; i < whole; i++)
            spans[count++] = part[i].span;
    }
    return count;
}

size_t recording_read_all(const struct member *member, struct span spans[RECORDING_SPANS])
{
    struct open_spans open;
    struct recording_head head;

    AUTO_CLOSE int fd = recording_open(member, &head);
    if (fd < 0)
        return 0;
    size_t count =
        ring_read(fd, offsetof(struct recording, ring), MIN(head.ring_count, RING_SPANS), spans);
    count += ring_read(fd, offsetof(struct recording, long_ring), MIN(head.long_count, LONG_SPANS),
                       spans + count);
    open.member = NULL;
    recording_read_open(member, &open);
    for (size_t i = 0; i < open.count; i++) {
        spans[count] = open.rows[i].row.span;
        spans[count++].end = 0;
    }

    uint64_t offset = (uint64_t)date_offset();
    uint64_t last = member->record->ended_at ?: (uint64_t)clock_wall();
    for (struct span *span = spans; span < spans + count; span++) {
        span->flags |= span->end ? 0 : SPAN_OPEN;
        span->start = (int64_t)((uint64_t)span->start + offset);
        span->end = MAX((int64_t)(span->end ? (uint64_t)span->end + offset : last), span->start);
    }
    return count;
}
