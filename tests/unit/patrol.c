/* The turns that members take at watching for deaths. */
#include "shm/patrol.h"

#include "tests/support/test.h"

#define MEMBERS_MOST 4000

static int turn_compare(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

/* A member's id is a serial, and each of its handles takes one too. */
TEST(patrol_turns_leave_no_long_gap_however_many_members_share_them)
{
    static int64_t turns[MEMBERS_MOST];

    for (uint32_t count = 2; count <= MEMBERS_MOST; count += 1 + count / 4) {
        for (uint64_t stride = 1; stride <= 3; stride++) {
            struct patrol patrol = {.alive = count};
            for (uint32_t i = 0; i < count; i++)
                turns[i] = patrol_next_turn(&patrol, 1 + i * stride, 0);
            qsort(turns, count, sizeof(*turns), turn_compare);
            for (uint32_t i = 0; i < count; i++)
                CHECK(turns[i] - (i ? turns[i - 1] : 0) <= 150 * MILLISECOND);
        }
    }
}
