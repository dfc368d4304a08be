#include <stdio.h>
#include <string.h>

#include "client/cli/cli.h"

static const char overview[] =
    "Usage: shmsync COMMAND [OPTIONS]\n"
    "\n"
    "  status [--json]   show the spaces, their members, their objects and who waits\n"
    "  run -- COMMAND    run a command with a private daemon\n"
    "\n"
    "Every command takes --help. --version prints the version.\n";

void complain(const char *format, ...)
{
    char line[2 * MESSAGE_SIZE] = "";
    va_list args;

    va_start(args, format);
    text_append_list(line, sizeof(line), format, args);
    va_end(args);
    fprintf(stderr, "shmsync: %s\n", line);
}

int option_next(int argc, char **argv, const struct option *options, const char *usage)
{
    int option = getopt_long(argc, argv, "+:h", options, NULL);

    if (option == 'h') {
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    }
    if (option == ':' || option == '?') {
        complain("%s '%s'; see shmsync %s --help",
                 option == ':' ? "a value must follow" : "unknown option", argv[optind - 1],
                 argv[0]);
        exit(EXIT_USAGE);
    }
    return option;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs(overview, stderr);
        return EXIT_USAGE;
    }

    const char *command = argv[1];
    if (strcmp(command, "status") == 0)
        return command_status(argc - 1, argv + 1);
    if (strcmp(command, "run") == 0)
        return command_run(argc - 1, argv + 1);

    if (strcmp(command, "--version") == 0) {
        puts("shmsync " SHMSYNC_VERSION);
    } else if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0) {
        fputs(overview, stdout);
    } else {
        complain("unknown command '%s'; see shmsync --help", command);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
