/* A program that knows only the installed library: it counts its visits to the default space. */
#include <inttypes.h>
#include <shmsync.h>
#include <stdio.h>

int main(void)
{
    shmsync_space *space = NULL;
    shmsync_atomic *visits = NULL;
    uint64_t earlier = 0;

    int failed = shmsync_attach(NULL, NULL, &space) < 0 ||
                 shmsync_atomic_open(space, "visits", SHMSYNC_PERSIST, &visits) < 0 ||
                 shmsync_atomic_add(visits, 1, &earlier) < 0;
    if (failed)
        fprintf(stderr, "%s\n", shmsync_last_error());
    else
        printf("visit %" PRIu64 "\n", earlier + 1);

    shmsync_atomic_close(visits);
    shmsync_detach(space);
    return failed;
}
