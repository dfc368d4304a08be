#include "tests/support/test.h"

TEST(atomic_holds_all_64_bits)
{
    shmsync_atomic *atomic = open_atomic(attach("a", 0), "n", 0);
    uint64_t seen = 1;

    CHECK_EQ(load(atomic), 0);
    OK(shmsync_atomic_store(atomic, UINT64_MAX));
    OK(shmsync_atomic_add(atomic, 3, &seen));
    CHECK(seen == UINT64_MAX);
    OK(shmsync_atomic_exchange(atomic, 10, &seen));
    CHECK_EQ(seen, 2);

    CHECK_EQ(shmsync_atomic_compare_exchange(atomic, &seen, 11), 0);
    CHECK_EQ(seen, 10);
    CHECK_EQ(shmsync_atomic_compare_exchange(atomic, &seen, 11), 1);
    CHECK_EQ(load(atomic), 11);
}

TEST(atomic_loses_no_update_between_processes)
{
    enum {
        WORKERS = 4,
        EACH = 100000
    };
    shmsync_atomic *total = open_atomic(attach("a", 0), "n", 0);
    pid_t pids[WORKERS];

    for (int i = 0; i < WORKERS; i++) {
        CHILD(pids[i]) {
            shmsync_atomic *atomic = open_atomic(attach("b", 0), "n", 0);
            for (int n = 0; n < EACH; n++) {
                uint64_t seen;
                OK(shmsync_atomic_add(atomic, 1, &seen));
                while (shmsync_atomic_compare_exchange(atomic, &seen, seen + 1) == 0)
                    continue;
            }
        }
    }
    children_join(pids, WORKERS);
    CHECK_EQ(load(total), 2 * WORKERS * EACH);
}
