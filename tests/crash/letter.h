/* Numbered messages that cannot be taken for each other, and the objects that carry them. */
#pragma once

#include "tests/crash/sweep.h"

#define LETTER_SHORT 48
#define LETTER_HEAPED 8192            /* too long for a queue's slot, or for a small ring */
#define LETTER_MOST ((size_t)5 << 20) /* too long for the usual ring */

/* The bytes of a letter, of which it may use up to LETTER_MOST. */
const char *letter(uint32_t number);

/* The message is that letter, whole. */
#define CHECK_LETTER(message, number, size) check_letter(__FILE__, __LINE__, message, number, size)
void check_letter(const char *file, int line, shmsync_piece message, uint32_t number, size_t size);

/* ---- Channel "c" and queue "q". The rig closes these handles, and `options` may be NULL. ---- */

shmsync_channel *track_writer(shmsync_space *space, uint32_t readers,
                              const shmsync_channel_options *options);
shmsync_channel *track_reader(shmsync_space *space, uint32_t rank);
shmsync_queue *track_caller(shmsync_space *space, const shmsync_queue_options *options);
shmsync_queue *track_worker(shmsync_space *space, const shmsync_queue_options *options);
shmsync_event_handle *track_event(shmsync_space *space);

/* Returns as a receive does. If there is a message, it must be that letter. */
int letter_recv(shmsync_channel *reader, uint32_t number, size_t size, int64_t timeout);

/* Starts a call with it. */
void letter_start(shmsync_queue *caller, uint32_t number, size_t size, shmsync_call *call);

/* Replies with the job's own message. */
void letter_echo(shmsync_job *job);

/* The call's reply is that letter. This closes the call. */
void letter_collect(shmsync_call *call, uint32_t number, size_t size);

/* A whole call, in which this thread is the worker too. No other job may be waiting. */
void letter_exchange(shmsync_queue *caller, shmsync_queue *worker, uint32_t number, size_t size);
