/* The server is a Python program (client/serve/), which runs this command for each request. */
#include <libgen.h>
#include <limits.h>
#include <string.h>

#include "client/cli/commands/commands.h"
#include "shm/paths.h"

/* In a wheel or a build it is beside the command, and once installed it is among the data. */
static bool server_find(const char *self, char path[PATH_MAX])
{
    static const char *const places[] = {"serve", SERVER_FROM_BINDIR};
    AUTO_FREE char *copy = memory_check(strdup(self));
    const char *dir = dirname(copy);

    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (snprintf(path, PATH_MAX, "%s/%s/__main__.py", dir, places[i]) < PATH_MAX &&
            access(path, R_OK) == 0)
            return true;
    }
    return false;
}

int command_serve(const struct arguments *arguments)
{
    static const enum option passed[] = {OPTION_SPACE, OPTION_UID, OPTION_DIR, OPTION_TIMEOUT};
    const char *python = environment_get("SHMSYNC_PYTHON") ?: "python3";
    AUTO_LIST struct list words = {0};
    char self[PATH_MAX] = "";
    char server[PATH_MAX];

    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0 || !server_find(self, server)) {
        complain("the server's files are not installed with this command; pip install shmsync");
        return EXIT_FAILURE;
    }
    list_add(&words, python);
    list_add(&words, server);
    list_add(&words, self);
    list_add(&words, arguments->texts[OPTION_LISTEN] ?: "9477");
    for (size_t i = 0; i < COUNT_OF(passed); i++) {
        if (option_given(arguments, passed[i])) {
            list_add(&words, option_name(passed[i]));
            list_add(&words, arguments->texts[passed[i]]);
        }
    }
    if (option_given(arguments, OPTION_SHARED))
        list_add(&words, option_name(OPTION_SHARED));
    list_add(&words, NULL);

    execvp(python, (char *const *)words.items);
    complain("cannot run %s: %s; install Python, or name it in $SHMSYNC_PYTHON", python,
             strerror(errno));
    return EXIT_FAILURE;
}
