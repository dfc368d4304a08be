/* The shmsync command. Each subcommand takes its own name as argv[0] and returns the exit code. */
#pragma once

#include <getopt.h>

#include "shm/failure.h"

enum {
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
};

int command_status(int argc, char **argv);
int command_run(int argc, char **argv);

/* Prints "shmsync: " and a line on standard error. */
void complain(const char *format, ...) PRINTF(1, 2);

/* As getopt_long(), but it deals with --help ('h') and with bad options itself, by exiting. */
int option_next(int argc, char **argv, const struct option *options, const char *usage);
