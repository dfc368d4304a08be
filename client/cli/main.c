#include <assert.h>
#include <locale.h>
#include <string.h>

#include "client/cli/base/json.h"
#include "client/cli/commands/commands.h"

#define COMMAND_ROW(name) {#name, "Usage: shmsync " #name " ", command_##name},
static const struct command {
    const char *name;
    const char *usage; /* how its help begins */
    int (*run)(const struct arguments *arguments);
} commands[] = {COMMANDS(COMMAND_ROW)};

/* Made from help.txt: the overview, each command's help, and NULL. */
extern const char *const helps[];

static int command_start(const struct command *command, char **words)
{
    const char *const *help = helps;
    while (*help && strncmp(*help, command->usage, strlen(command->usage)) != 0)
        help++;
    assert(*help);

    struct arguments arguments = {.command = command->name, .help = *help};
    arguments_parse(&arguments, words);
    int code = command->run(&arguments);
    list_clear(&arguments.names);
    return code;
}

static int dispatch(char **words)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words[0], commands[i].name) == 0)
            return command_start(&commands[i], words + 1);
    }

    if (strcmp(words[0], "--version") == 0) {
        puts("shmsync " SHMSYNC_VERSION);
    } else if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0) {
        fputs(helps[0], stdout);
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
        fputs(helps[0], stderr);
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
