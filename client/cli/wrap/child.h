/* What the commands that run a program have in common: its signals, and ending as it did. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Blocks SIGCHLD and the signals that are passed on, and returns them. */
sigset_t child_block_signals(sigset_t *before);

/* Whether the program should be sent this signal too. */
bool child_needs_signal(const siginfo_t *info);

/* Reports that the program could not be started, and returns a wait status that says so. */
int child_fail_start(const char *program, int error);

/* Returns the exit code in a wait status, or dies of its signal. */
int child_exit_as(int status);
