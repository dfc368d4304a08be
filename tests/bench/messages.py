"""The contenders that carry messages. Each takes bytes in, and gives bytes out, unless it lends."""

import contextlib
import ctypes
import multiprocessing
import os
import tempfile
from pathlib import Path

from games import measure, two_sides, zmq_pair

import shmsync

SHORT = bytes(range(64))
LONG = os.urandom(1 << 20)


def echoes(side, batches, each, message, send, receive):
    def ask(count):
        for _ in range(count):
            send(message)
            receive()

    def answer(count):
        for _ in range(count):
            send(receive())

    return measure(batches, each, answer if side else ask)


@contextlib.contextmanager
def channels(side):
    with shmsync.attach() as space:
        yield space.channel_writer(f"from{side}"), space.channel_reader(f"from{1 - side}")


def through_channels(batches, each, message):
    def play(side):
        with channels(side) as (out, back):
            return echoes(side, batches, each, message, out.send, back.recv)

    return two_sides(play)


def short_channel():
    return through_channels(2000, 100, SHORT)


def long_channel():
    return through_channels(50, 16, LONG)


def long_lent():
    """Each side writes the first byte of its message, and reads that of the other's."""

    def play(side):
        def run(count):
            for _ in range(count):
                if side:
                    with back.borrow() as view:
                        view[0]
                with out.reserve(size) as view:
                    view[0] = 1
                if not side:
                    with back.borrow() as view:
                        view[0]

        size = len(LONG)
        with channels(side) as (out, back):
            return measure(2000, 100, run)

    return two_sides(play)


def short_queue():
    def play(side):
        def ask(count):
            for _ in range(count):
                queue.call(SHORT)

        def answer(count):
            for _ in range(count):
                with queue.take() as job:
                    job.reply(job.message)

        with shmsync.attach() as space:
            queue = space.queue("jobs", worker=bool(side))
            return measure(2000, 100, answer if side else ask)

    return two_sides(play)


def short_pipe():
    ends = multiprocessing.Pipe()
    return two_sides(
        lambda side: echoes(side, 200, 10, SHORT, ends[side].send_bytes, ends[side].recv_bytes)
    )


def through_queues(pair):
    return two_sides(lambda side: echoes(side, 200, 10, SHORT, pair[side].put, pair[1 - side].get))


def short_mp_queue():
    return through_queues([multiprocessing.Queue(), multiprocessing.Queue()])


def short_fifo():
    import faster_fifo

    return through_queues([faster_fifo.Queue(loads=bytes, dumps=bytes) for _ in range(2)])


def short_zmq():
    import zmq

    def play(side):
        with zmq_pair(zmq.Context(), side, directory) as socket:
            return echoes(side, 200, 10, SHORT, socket.send, socket.recv)

    with tempfile.TemporaryDirectory() as directory:
        return two_sides(play)


def through_iceoryx(batches, each, message, blocking):
    import iceoryx2

    both = multiprocessing.Barrier(2)
    run, size = os.getpid(), len(message)

    def play(side):
        iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
        config = iceoryx2.config.default()
        config.global_cfg.root_path = iceoryx2.Path.new(directory)
        config.global_cfg.prefix = iceoryx2.FileName.new(f"bench{run}_")
        node = iceoryx2.NodeBuilder.new().config(config).create(iceoryx2.ServiceType.Ipc)

        def service(sender):
            return node.service_builder(iceoryx2.ServiceName.new(f"bench{run}/from{sender}"))

        def topic(sender):
            return (
                service(sender).publish_subscribe(iceoryx2.Slice[ctypes.c_uint8]).open_or_create()
            )

        publisher = topic(side).publisher_builder().initial_max_slice_len(size).create()
        subscriber = topic(1 - side).subscriber_builder().create()
        notifier = service(side).event().open_or_create().notifier_builder().create()
        listener = service(1 - side).event().open_or_create().listener_builder().create()

        def send(data):
            sample = publisher.loan_slice_uninit(size)
            ctypes.memmove(sample.payload_ptr, data, size)
            sample.assume_init().send()
            if blocking:
                notifier.notify()

        def receive():
            while (sample := subscriber.receive()) is None:
                if blocking:
                    listener.blocking_wait()
            return ctypes.string_at(sample.payload_ptr, size)

        both.wait()
        samples = echoes(side, batches, each, message, send, receive)
        both.wait()
        return samples

    with tempfile.TemporaryDirectory() as directory:
        try:
            return two_sides(play)
        finally:
            for leftover in Path("/dev/shm").glob(f"bench{run}_*"):
                leftover.unlink()


def short_iceoryx():
    return through_iceoryx(200, 100, SHORT, blocking=False)


def short_iceoryx_blocking():
    return through_iceoryx(200, 10, SHORT, blocking=True)


def long_iceoryx():
    return through_iceoryx(50, 16, LONG, blocking=False)
