/*
 * Declaring tests. Each runs in a process of its own, with a timeout and a daemon of
 * its own. It fails if it leaves a descriptor, a child or a file in /dev/shm behind.
 *
 * One whose name starts with step_ is a sweep: it belongs to `./dev exhaustive`, and has a watchdog
 * in place of the timeout.
 */
#pragma once

#include <cJSON.h>

#include "tests/support/rig.h"

#define FOREVER SHMSYNC_FOREVER

/* CMake finds the tests by these lines, which must start in the first column. */
#define TEST(name)                                                 \
    static void test_##name(void);                                 \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        test_register(#name, test_##name);                         \
    }                                                              \
    static void test_##name(void)

void test_register(const char *name, void (*run)(void));

/* A sweep calls this as it makes progress, and fails if a minute passes without. */
void watchdog_feed(void);

/* Ends the test, and has CTest report a skip. */
_Noreturn void test_skip(const char *why);

/* Whether this process can enter the given new namespaces. The second skips unless it can. */
bool namespaces_allowed(int flags);
void test_needs_namespaces(int flags);

/* Gives this process a /dev/shm of its own, of the given size, and restarts the daemon in it. */
void use_private_shm(const char *size);

/* The thread's last fault has this code and label and, unless it is 0, this pid. */
#define CHECK_FAULT(code, label, pid) check_fault(__FILE__, __LINE__, code, label, pid)
void check_fault(const char *file, int line, int code, const char *label, pid_t pid);

/* ---- Looking at the daemon. What these return lasts until the same call is made again. ---- */

int socket_connect(const char *name, int type);

/* Sends text to control.sock, and returns all that comes back before the daemon hangs up. */
const char *control_exchange(const char *text, size_t size);

/* The result of `status`, as JSON text. */
const char *status_text(void);

bool status_has_space(const char *name);

/* The length of an array, such as "waits", summed over all spaces. */
int status_count(const char *array);

/* A field of the first entry of such an array. */
double status_number(const char *array, const char *field);

/* Returns when exactly `count` waits are past their spin. */
void await_waits(int count);

/* Runs a shell command with the programs on $PATH, and returns its wait status. */
int shell(const char *command);

/* What that command wrote to standard output and standard error. */
extern char shell_output[];

/* Sleeps on the poller's descriptor until it has an event. */
shmsync_event await_event(shmsync_poller *poller);
