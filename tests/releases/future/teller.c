/* A member that reads "VERB NAME" from each line, and prints the result and any message. */
#include <shmsync_tally.h>
#include <stdio.h>
#include <string.h>

static int perform(shmsync_space *space, const char *verb, const char *name)
{
    static shmsync_tally *tally; /* the one that was opened last */

    if (strcmp(verb, "open") == 0)
        return shmsync_tally_open(space, name, 0, &tally);
    if (strcmp(verb, "persist") == 0)
        return shmsync_tally_open(space, name, SHMSYNC_PERSIST, &tally);
    if (strcmp(verb, "unlink") == 0)
        return shmsync_unlink(space, name);
    if (strcmp(verb, "mark") == 0)
        return shmsync_tally_mark(tally);
    shmsync_tally_close(tally);
    return 0;
}

int main(void)
{
    shmsync_space *space;
    char verb[16];
    char name[16];

    if (shmsync_attach(NULL, &(shmsync_options){.label = "teller"}, &space) < 0)
        return 1;
    while (scanf("%15s %15s", verb, name) == 2) {
        int result = perform(space, verb, name);
        printf("%d %s\n", result, result < 0 ? shmsync_last_error() : "");
        fflush(stdout);
    }
    shmsync_detach(space);
    return 0;
}
