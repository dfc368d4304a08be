#include "shm/line.h"

#include "shm/futex.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the futex is the word's first half");

static _Atomic uint32_t *futex_of(struct object_cell *cell)
{
    return (_Atomic uint32_t *)&cell->line;
}

static uint32_t who_of(uint64_t line)
{
    return (uint32_t)(line >> 32);
}

/* The daemon calls this too, so it does not loop. The addition is to the low half alone. */
static uint64_t line_count(struct object_cell *cell)
{
    uint32_t low = atomic_fetch_add(futex_of(cell), 2) + 2;
    return (uint64_t)who_of(atomic_load(&cell->line)) << 32 | low;
}

uint32_t line_join(struct object_cell *cell, uint64_t member)
{
    uint32_t ref = mention_ref(member);
    uint64_t line = atomic_load(&cell->line);
    uint64_t joined;

    do {
        uint32_t who = !who_of(line) || who_of(line) == ref ? ref : LINE_MIXED;
        joined = (uint64_t)who << 32 | ((uint32_t)line + 2) | LINE_ARMED;
    } while (!atomic_compare_exchange_weak(&cell->line, &line, joined));
    return (uint32_t)joined;
}

int line_sleep(struct object_cell *cell, uint32_t armed, uint64_t member, int64_t deadline)
{
    return futex_wait(futex_of(cell), armed, 1U << member_tone(member), deadline);
}

bool line_arm(struct object_cell *cell)
{
    if (!who_of(atomic_load(&cell->line)))
        return false;
    line_count(cell); /* first, so that a waker that began earlier cannot disarm it */
    atomic_fetch_or(&cell->line, LINE_ARMED);
    return true;
}

/* The new count stops those who were about to sleep. */
uint64_t line_begin_wake(struct object_cell *cell)
{
    return line_count(cell);
}

enum woken {
    WOKE_ENOUGH,
    WOKE_THE_LAST,
    WOKE_ONE_TONE, /* those who are left all have it, so their members cannot be told apart */
};

/* Sleepers on opposite sides of a mask are different members'. Any two tones differ in one. */
static enum woken wake_two_members(_Atomic uint32_t *futex)
{
    static const uint32_t halves[] = {0x55555555, 0x33333333, 0x0f0f0f0f, 0x00ff00ff, 0x0000ffff};

    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        int count = futex_wake_one(futex, halves[i]) + futex_wake_one(futex, ~halves[i]);
        if (count != 1)
            return count ? WOKE_ENOUGH : WOKE_THE_LAST;
    }
    return WOKE_ONE_TONE;
}

void line_finish_wake(struct object_cell *cell, uint64_t line, uint32_t awake)
{
    _Atomic uint32_t *futex = futex_of(cell);
    enum woken woken;

    if (who_of(line) != LINE_MIXED)
        woken = futex_wake_one(futex, FUTEX_EVERYONE) ? WOKE_ENOUGH : WOKE_THE_LAST;
    else if (awake)
        woken = futex_wake_one(futex, ~awake) ? WOKE_ENOUGH : WOKE_ONE_TONE;
    else
        woken = wake_two_members(futex);

    if (woken == WOKE_ONE_TONE)
        futex_wake(futex, FUTEX_EVERYONE);
    uint64_t after = woken == WOKE_ENOUGH ? line : (uint32_t)line;
    atomic_compare_exchange_strong(&cell->line, &line, after & ~LINE_ARMED);
}

void line_wake_two(struct object_cell *cell)
{
    if (line_arm(cell))
        line_finish_wake(cell, line_begin_wake(cell), 0);
}

static void line_wake_tones(struct object_cell *cell, uint32_t tones)
{
    if (!who_of(atomic_load(&cell->line)))
        return;
    line_count(cell);
    futex_wake(futex_of(cell), tones);
}

void line_wake_all(struct object_cell *cell)
{
    line_wake_tones(cell, FUTEX_EVERYONE);
}

void line_wake_member(struct object_cell *cell, uint64_t member)
{
    line_wake_tones(cell, 1U << member_tone(member));
}
