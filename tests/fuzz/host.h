/*
 * The daemon, inside the fuzzer's process: all of it but main() and the listening sockets. It has
 * a temporary directory of its own, and so its own files in /dev/shm, which go at the exit.
 */
#pragma once

#include "tests/fuzz/fuzz.h"

/* The configuration shares the space "shared" between the daemon's user and this one. */
#define OTHER_UID 54321

void host_open(void);

/* Runs the loop until it has nothing to do just now. */
void host_run(void);

/* Runs one turn of it, and sleeps first if it has to. */
void host_await(void);

/* Returns the client's end of a connection that the daemon takes to be from `uid`. */
int host_connect(uid_t uid);

/* Sends text on a new control connection. Every line that comes back must be valid JSON. */
void host_control(const void *text, size_t size);
void host_status(void);

/* Drops the index and its connections, as a kill does. */
void host_forget(void);

/* Builds them again, as a start does. */
void host_adopt(void);

/* Ends every member and space. The daemon must then have no file, charge or descriptor left. */
void host_reset(void);
