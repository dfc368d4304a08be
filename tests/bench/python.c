/* The Python package. Its contenders are in contenders.py, which prints their samples. */
#include <stdio.h>

#include "tests/bench/bench.h"

static void run_python(const char *contender)
{
    const char *python = getenv("PYTHON");
    char line[64];
    int ends[2];
    pid_t pid;

    CHECK(python);
    OK(pipe(ends));
    CHILD(pid) {
        dup2(ends[1], STDOUT_FILENO);
        execl(python, python, CONTENDERS, contender, NULL);
        rig_fail(__FILE__, __LINE__, "exec failed");
    }
    close(ends[1]);
    FILE *samples = fdopen(ends[0], "r");
    while (fgets(line, sizeof(line), samples))
        sample(strtod(line, NULL));
    fclose(samples);
    child_join(pid);
}

#define IN_PYTHON(name)    \
    static void name(void) \
    {                      \
        run_python(#name); \
    }

IN_PYTHON(trip_shmsync)
IN_PYTHON(trip_multiprocessing)
IN_PYTHON(trip_zmq)
IN_PYTHON(lock_shmsync)
IN_PYTHON(lock_multiprocessing)
IN_PYTHON(lock_filelock)
IN_PYTHON(asyncio_shmsync)
IN_PYTHON(asyncio_zmq)
IN_PYTHON(pending_many)
IN_PYTHON(pending_few)
IN_PYTHON(short_channel)
IN_PYTHON(short_queue)
IN_PYTHON(short_pipe)
IN_PYTHON(short_mp_queue)
IN_PYTHON(short_zmq)
IN_PYTHON(short_fifo)
IN_PYTHON(short_iceoryx)
IN_PYTHON(short_iceoryx_blocking)
IN_PYTHON(long_channel)
IN_PYTHON(long_lent)
IN_PYTHON(long_iceoryx)

const struct row python_rows[] = {
    {
        .name = "Python: round trip, two cores",
        .rounds = 5,
        .subject = {"shmsync", trip_shmsync},
        .references = {{"multiprocessing.Semaphore", trip_multiprocessing},
                       {"pyzmq over ipc", trip_zmq}},
        .faster_by = 20,
    },
    {
        .name = "Python: round trip, two cores, against the C library",
        .rounds = 20,
        .subject = {"shmsync", trip_shmsync},
        .references = {{"libshmsync", shmsync_two_cores}},
        .at_most = 4,
    },
    {
        .name = "Python: lock plus unlock, against multiprocessing",
        .rounds = 15,
        .subject = {"shmsync", lock_shmsync},
        .references = {{"multiprocessing.Lock", lock_multiprocessing}},
        .at_most = 0.9,
    },
    {
        .name = "Python: lock plus unlock, against filelock",
        .rounds = 5,
        .subject = {"shmsync", lock_shmsync},
        .references = {{"filelock", lock_filelock}},
        .faster_by = 50,
    },
    {
        .name = "Python: asyncio round trip, two cores",
        .rounds = 8,
        .subject = {"shmsync", asyncio_shmsync},
        .references = {{"pyzmq's asyncio sockets", asyncio_zmq}},
        .at_most = 1,
    },
    {
        .name = "Python: CPU to start, complete and cancel an asyncio wait",
        .rounds = 5,
        .subject = {"10,000 pending", pending_many},
        .references = {{"1,000 pending", pending_few}},
        .at_most = 1.5,
    },
    {
        .name = "Python messages: channel round trip, 64 B, against polling",
        .rounds = 15,
        .subject = {"shmsync", short_channel},
        .references = {{"iceoryx2, polling", short_iceoryx}},
        .faster_by = 8,
    },
    {
        .name = "Python messages: channel round trip, 64 B, against blocking",
        .rounds = 5,
        .subject = {"shmsync", short_channel},
        .references = {{"Pipe", short_pipe},
                       {"multiprocessing.Queue", short_mp_queue},
                       {"pyzmq over ipc", short_zmq},
                       {"faster-fifo", short_fifo},
                       {"iceoryx2, blocking", short_iceoryx_blocking}},
        .faster_by = 20,
    },
    {
        .name = "Python messages: queue call, 64 B",
        .rounds = 5,
        .subject = {"shmsync", short_queue},
        .references = {{"multiprocessing.Queue", short_mp_queue},
                       {"pyzmq over ipc", short_zmq},
                       {"faster-fifo", short_fifo}},
        .faster_by = 20,
    },
    {
        .name = "Python messages: channel round trip, 1 MiB, copied",
        .rounds = 15,
        .subject = {"shmsync", long_channel},
        .references = {{"iceoryx2, polling", long_iceoryx}},
        .at_most = 1,
    },
    {
        .name = "Python messages: channel round trip, 1 MiB, lent",
        .rounds = 15,
        .subject = {"shmsync", long_lent},
        .references = {{"shmsync, 64 B copied", short_channel}},
        .at_most = 3,
    },
    {0},
};
