"""What the Python contenders have in common."""

import contextlib
import multiprocessing
import os
import time


def measure(batches, each, run):
    times = []
    for _ in range(batches + 1):
        began = time.perf_counter_ns()
        run(each)
        times.append((time.perf_counter_ns() - began) / each)
    return times[1:]  # the first warms up


def two_sides(play):
    """Runs `play(side)` in two processes, each on its own core. Side 0 returns the samples."""
    cpus = sorted(os.sched_getaffinity(0))

    def pinned(side):
        os.sched_setaffinity(0, [cpus[side]])
        return play(side)

    peer = multiprocessing.get_context("fork").Process(target=pinned, args=(1,))
    peer.start()
    samples = pinned(0)
    peer.join()
    assert peer.exitcode == 0
    return samples


def trips(side, batches, each, send, receive):
    first, second = (receive, send) if side else (send, receive)

    def run(count):
        for _ in range(count):
            first()
            second()

    return measure(batches, each, run)


@contextlib.contextmanager
def zmq_pair(context, side, directory):
    import zmq

    with context, context.socket(zmq.PAIR) as socket:
        (socket.connect if side else socket.bind)(f"ipc://{directory}/pair")
        yield socket
