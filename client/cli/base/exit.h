/* The exit codes. */
#pragma once

enum {
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
    EXIT_TOO_LONG = 4, /* a wait timed out, or `why` found one that is too old */
    EXIT_FAULT = 5,
    EXIT_NO_SUCH = 6,

    /* A command that runs a program leaves the low codes to it, as timeout(1) does. */
    EXIT_OWN_TIMEOUT = 124,
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

/* Prints the message of a SHMSYNC_E* code, and returns the exit code for it. */
int exit_for(int result, const char *message);
