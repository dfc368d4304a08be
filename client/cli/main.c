#include <locale.h>
#include <string.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/json.h"

#define GROUP_MAX 7

static const struct {
    const char *title;
    const struct command *commands[GROUP_MAX + 1];
} groups[] = {
    {"Look",
     {&command_status, &command_top, &command_why, &command_events, &command_metrics,
      &command_daemons, &command_doctor}},
    {"Synchronise scripts",
     {&command_once, &command_lock, &command_signal, &command_wait, &command_barrier}},
    {"Manage", {&command_run, &command_abort, &command_rm, &command_reload}},
};

static void overview_print(FILE *file)
{
    fputs("Usage: shmsync COMMAND [OPTIONS]\n", file);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        fprintf(file, "\n%s:\n", groups[i].title);
        for (const struct command *const *command = groups[i].commands; *command; command++)
            fprintf(file, "  %-9s%s\n", (*command)->name, (*command)->summary);
    }
    fputs("\nEvery command takes --help. --version prints the version.\n", file);
}

static const struct command *command_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        for (const struct command *const *command = groups[i].commands; *command; command++) {
            if (strcmp((*command)->name, name) == 0)
                return *command;
        }
    }
    return NULL;
}

int exit_for(int result, const char *message)
{
    complain("%s", message);
    switch (result) {
    case SHMSYNC_ENODAEMON:
        return EXIT_NO_DAEMON;
    case SHMSYNC_ETIMEDOUT:
        return EXIT_TOO_LONG;
    case SHMSYNC_EPEERDIED:
    case SHMSYNC_EABORTED:
    case SHMSYNC_ECLOSED:
        return EXIT_FAULT;
    case SHMSYNC_ENOENT:
        return EXIT_NO_SUCH;
    default:
        return EXIT_FAILURE;
    }
}

static int dispatch(char **words)
{
    struct arguments arguments = {.command = command_find(words[0])};

    if (arguments.command) {
        arguments_parse(&arguments, words + 1);
        int code = arguments.command->run(&arguments);
        list_clear(&arguments.names);
        return code;
    }

    if (strcmp(words[0], "--version") == 0) {
        puts("shmsync " SHMSYNC_VERSION);
    } else if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0) {
        overview_print(stdout);
    } else {
        complain("%s '%s'; see shmsync --help",
                 words[0][0] == '-' ? "a command must come before" : "unknown command", words[0]);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        overview_print(stderr);
        return EXIT_USAGE;
    }

    setlocale(LC_CTYPE, "C.UTF-8"); /* for the widths of names, which are UTF-8 in any locale */
    json_init();
    int code = dispatch(argv + 1);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    complain("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
