/* Spans of what a thread does outside shmsync. A span's number is its stamp and its row. */
#include <string.h>

#include "client/core/space.h"

/* Labels that do not all fit become one pattern that matches them all: what they start with. */
static COLD void peers_abridge(char peers[PEERS_SIZE], const char *const *labels)
{
    size_t common = MIN(strcspn(labels[0], "*?[\\"), PEERS_SIZE - sizeof("*") - 1);

    for (const char *const *label = labels; *label; label++) {
        while (strncmp(*label, labels[0], common) != 0 || (labels[0][common] & 0xc0) == 0x80)
            common--;
    }
    memcpy(mempcpy(peers, labels[0], common), "*\0", sizeof("*\0"));
}

static void peers_copy(char peers[PEERS_SIZE], const char *const *labels)
{
    size_t used = 0;

    for (const char *const *label = labels; label && *label; label++) {
        size_t size = strlen(*label) + 1;
        if (UNLIKELY(used + size >= PEERS_SIZE)) {
            peers_abridge(peers, labels);
            return;
        }
        memcpy(peers + used, *label, size);
        used += size > 1 ? size : 0;
    }
    peers[used] = '\0';
}

int binding_doing_begin(shmsync_space *space, const char *what, const char *const *waits_for,
                        uint32_t task, uint64_t *span)
{
    if (UNLIKELY(!span))
        return fail_null("the place for the span");
    *span = 0;
    int result = what ? space_check(space) : fail_null("the text");
    if (UNLIKELY(result < 0))
        return result;

    struct recording *recording = recording_of(space->arena);
    struct open_row *open = recorder_claim(recording, task, false);
    if (UNLIKELY(!open))
        return 0;
    memcpy(open->row.span.text, what, strnlen(what, SPAN_TEXT_SIZE - 1) + 1);
    peers_copy(open->peers, waits_for);
    span_init(&open->row.span, SPAN_DOING, task, clock_now());
    *span = row_show(&open->row) * OPEN_SPANS + (uint64_t)(open - recording->open);
    return 0;
}

int shmsync_doing_begin(shmsync_space *space, const char *what, const char *const *waits_for,
                        uint64_t *span)
{
    return binding_doing_begin(space, what, waits_for, 0, span);
}

void shmsync_doing_end(shmsync_space *space, uint64_t span)
{
    if (UNLIKELY(!space || span / OPEN_SPANS % STAMP_STATES != STAMP_WHOLE ||
                 space_is_forked(space)))
        return;

    struct recording *recording = recording_of(space->arena);
    struct span_row *row = &recording->open[span % OPEN_SPANS].row;
    if (LIKELY(RELAXED_LOAD(&row->stamp) == span / OPEN_SPANS)) {
        recorder_keep(recording, &row->span, clock_now());
        row_free(row);
    }
}
