/* The commands. Each has its help in help.txt, and returns the exit code. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/exit.h"

#define COMMANDS(X) \
    X(abort)        \
    X(barrier)      \
    X(bridge)       \
    X(daemons)      \
    X(doctor)       \
    X(events)       \
    X(lock)         \
    X(metrics)      \
    X(once)         \
    X(reload)       \
    X(rm)           \
    X(run)          \
    X(serve)        \
    X(signal)       \
    X(status)       \
    X(top)          \
    X(trace)        \
    X(wait)         \
    X(why)

#define COMMAND_DECLARE(name) int command_##name(const struct arguments *arguments);
COMMANDS(COMMAND_DECLARE)
