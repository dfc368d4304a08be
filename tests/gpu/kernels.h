/* The one argument of every test kernel. Each runs as a single thread. */
#pragma once

#include "shmsync_cuda.h"

struct kernel_args {
    shmsync_device_sem in;
    shmsync_device_sem out;
    uint64_t *data;
    uint64_t *results;
    uint64_t spins;
    uint64_t rounds;
    uint64_t turn; /* what `data` should hold at this side's first turn */
};

/*
 * take        results = {status of wait, received}
 * peek        results = {status of poll, status of relaxed_wait, received}
 * give        results = {signal's result, relaxed_signal's, sent}
 * take_turn   checks that *data is `turn` and adds 1; results[0] counts the failures
 * relay       `rounds` times: waits (but not for turn 0), takes a turn, and signals
 * count_turn  adds 1 to *data, and results[0] is the sum
 * crash       ruins the context
 *
 * Without `results` each does nothing, which is how it is warmed up.
 */
#define KERNELS(X) X(take) X(peek) X(give) X(take_turn) X(count_turn) X(relay) X(crash)
