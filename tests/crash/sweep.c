#include "tests/crash/sweep.h"

#include <stdio.h>

void sweep_prepare(void)
{
    daemon_is_quiet = true;

    /* A start looks at every file in /dev/shm, so other tests' files would add to its points. */
    if (namespaces_allowed(CLONE_NEWNS))
        use_private_shm("16m");
    else
        daemon_restart();
}

void sweep_run(const struct sweep *sweep)
{
    int64_t start = clock_now();
    size_t points = 0;
    size_t marked = 0;

    fprintf(stderr, "%s, %s: ", sweep->name, sweep->fate);
    for (bool last = false; !last; points++) {
        CHECK(points < POINTS_MAX);
        bool outcome = sweep->trial(points, &last);
        watchdog_feed();
        marked += outcome;
        fputc(outcome ? '#' : '.', stderr);
    }
    fprintf(stderr, " %zu points in %ld ms\n", points, (clock_now() - start) / MILLISECOND);

    CHECK(points >= sweep->least);
    CHECK(sweep->one_outcome || (marked > 0 && marked < points));
}
