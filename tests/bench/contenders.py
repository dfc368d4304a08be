"""Runs the contender named on the command line, and prints the mean ns of each of its batches."""

import asyncio
import collections
import contextlib
import itertools
import multiprocessing
import os
import sys
import tempfile
import time

import messages
from games import trips, two_sides, zmq_pair

import shmsync


async def awaited_trips(side, batches, each, send, receive):
    times = []
    for _ in range(batches + 1):
        began = time.perf_counter_ns()
        for _ in range(each):
            if side:
                await receive()
            if (sending := send()) is not None:
                await sending
            if not side:
                await receive()
        times.append((time.perf_counter_ns() - began) / each)
    return times[1:]


@contextlib.contextmanager
def semaphores(side):
    with shmsync.attach() as space:
        yield space.signaler(f"from{side}"), space.semaphore(f"from{1 - side}")


def trip_shmsync():
    def play(side):
        with semaphores(side) as (out, back):
            return trips(side, 1000, 100, out.signal, back.wait)

    return two_sides(play)


def trip_multiprocessing():
    pair = [multiprocessing.Semaphore(0), multiprocessing.Semaphore(0)]
    return two_sides(lambda side: trips(side, 200, 10, pair[side].release, pair[1 - side].acquire))


def trip_zmq():
    import zmq

    def play(side):
        with zmq_pair(zmq.Context(), side, directory) as socket:
            return trips(side, 200, 10, lambda: socket.send(b""), socket.recv)

    with tempfile.TemporaryDirectory() as directory:
        return two_sides(play)


def asyncio_shmsync():
    def play(side):
        with semaphores(side) as (out, back):
            return asyncio.run(awaited_trips(side, 200, 10, out.signal, back.wait_async))

    return two_sides(play)


def asyncio_zmq():
    import zmq.asyncio

    async def play(side):
        with zmq_pair(zmq.asyncio.Context(), side, directory) as socket:
            return await awaited_trips(side, 200, 10, lambda: socket.send(b""), socket.recv)

    with tempfile.TemporaryDirectory() as directory:
        return two_sides(lambda side: asyncio.run(play(side)))


def among_pending(count):
    """The CPU time to start two waits, complete one and cancel the other, in a queue of `count`."""

    async def play(space):
        sem = space.signaler("s")
        started = (asyncio.create_task(sem.wait_value_async(value)) for value in itertools.count(1))
        pending = collections.deque(itertools.islice(started, count))
        await asyncio.sleep(0)

        times = []
        for _ in range(21):
            began = time.process_time_ns()
            for _ in range(20):
                pending.append(next(started))
                doomed = asyncio.create_task(sem.wait_value_async(sem.value + count // 2))
                await asyncio.sleep(0)
                doomed.cancel()
                sem.signal()
                await pending.popleft()
            times.append((time.process_time_ns() - began) / 20)
        return times[1:]

    with shmsync.attach() as space:
        return asyncio.run(play(space))


def pending_many():
    return among_pending(10_000)


def pending_few():
    return among_pending(1_000)


def lock_turns(lock, each):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return trips(0, 200, each, lock.acquire, lock.release)


def lock_shmsync():
    with shmsync.attach() as space:
        return lock_turns(space.lock("lock"), 1000)


def lock_multiprocessing():
    return lock_turns(multiprocessing.Lock(), 1000)


def lock_filelock():
    import filelock

    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        return lock_turns(filelock.FileLock(f"{directory}/lock"), 10)


if __name__ == "__main__":
    contenders = globals() | vars(messages)
    print(*contenders[sys.argv[1]](), sep="\n")
