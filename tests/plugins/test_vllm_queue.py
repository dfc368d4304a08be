"""vLLM's own MessageQueue class, patched, across processes. It runs on each known release."""

import collections
import logging
import multiprocessing
import os
import pickle
import re
import time

import numpy as np
import pytest
import torch
from rig import Child, eventually, in_thread
from server import ENVIRONMENT

os.environ.update(ENVIRONMENT, SHMSYNC_VLLM="1")

from vllm.config import VllmConfig
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.platforms import current_platform
from vllm.plugins import load_general_plugins
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from shmsync_plugins import _vllm, _vllm_members, _vllm_queue, _vllm_spans

pytestmark = pytest.mark.vllm

fork = multiprocessing.get_context("fork")
torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
load_general_plugins()


@pytest.fixture(autouse=True)
def membership(space, monkeypatch):
    """This process is an engine core of the test's daemon."""
    monkeypatch.setitem(_vllm_members._latest, os.getpid(), _vllm_members.Member(space))


@pytest.fixture
def warnings(monkeypatch):
    found = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: found.append(record.getMessage())
    monkeypatch.setattr(_vllm_members.log, "handlers", [handler])
    return found


def reader_of(writer, rank, work):
    def run():
        queue = MessageQueue.create_from_handle(pickle.loads(handle), rank)
        queue.wait_until_ready()
        work(queue)

    handle = pickle.dumps(writer.export_handle())
    process = fork.Process(target=run, daemon=True)
    process.start()
    return process


def pair():
    writer = MessageQueue(1, 1)
    return writer, MessageQueue.create_from_handle(writer.export_handle(), 0)


def succeeded(process):
    process.join()
    return process.exitcode == 0


def test_this_release_is_one_that_the_plug_in_knows():
    assert [part.check() for part in (_vllm_members, _vllm_queue, _vllm_spans)] == [None] * 3


def test_every_reader_gets_every_message_and_may_write_to_it(daemon):
    messages = [None, b"", re.compile("x"), np.arange(3), np.arange(1 << 19), torch.tensor(1.5)]
    messages += [
        torch.arange(1 << 20).bfloat16(),
        torch.arange(12).reshape(3, 4).T,
        torch.empty(0, 2),
    ]

    def check(queue):
        received = [queue.dequeue()[1] for _ in messages]
        for got, sent in zip(received, messages, strict=True):
            if isinstance(sent, np.ndarray | torch.Tensor):
                assert got.dtype == sent.dtype
                assert (got == sent).all()
                got += 1
            else:
                assert got == sent
        assert queue.broadcast_object() == "last"

    writer = MessageQueue(2, 2, [3, 5], max_chunk_bytes=1024, max_chunks=2)
    handle = writer.export_handle()
    assert (handle.local_reader_ranks, handle.remote_subscribe_addr) == ([3, 5], None)
    assert isinstance(writer, MessageQueue)
    readers = [reader_of(writer, rank, check) for rank in (3, 5)]
    writer.wait_until_ready()
    assert [each["kind"] for each in daemon.entries("objects")] == ["channel"]
    for message in messages:
        writer.enqueue((0, message))
    assert writer.broadcast_object("last") == "last"
    assert all(map(succeeded, readers))


def test_a_spawned_reader_unpickles_the_handle_before_it_loads_the_plug_in():
    writer = MessageQueue(1, 1)
    code = f"""
        import pickle
        handle = pickle.loads({pickle.dumps(writer.export_handle())!r})
        from vllm.plugins import load_general_plugins
        from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
        load_general_plugins()
        sys.exit(MessageQueue.create_from_handle(handle, 0).dequeue() != "hello")
    """
    child = Child(code, attach=None)
    writer.enqueue("hello")
    assert child.wait() == 0


def test_a_second_thread_may_enqueue():
    def check(queue):
        received = [queue.dequeue() for _ in range(2000)]
        for sender in "ab":
            assert [number for name, number in received if name == sender] == list(range(1000))

    def send(name):
        for number in range(1000):
            writer.enqueue((name, number))

    writer = MessageQueue(1, 1)
    reader = reader_of(writer, 0, check)
    other = in_thread(send, "a")
    send("b")
    other.result()
    assert succeeded(reader)


def test_an_oversized_message_does_not_wait_for_its_reader():
    writer, reader = pair()
    for number in range(3):
        writer.enqueue(np.full(30 << 20, number, np.uint8), timeout=0)
    assert [reader.dequeue(0)[-1] for _ in range(3)] == [0, 1, 2]


def test_timeouts_are_the_built_in_error():
    writer, reader = pair()
    for timeout in -1, 0, 0.01:
        with pytest.raises(TimeoutError):
            reader.dequeue(timeout)
    with pytest.raises(TimeoutError):
        [writer.enqueue(bytes(1 << 16), timeout=0) for _ in range(1000)]


@pytest.mark.parametrize("indefinite", [False, True])
def test_an_indefinite_wait_is_idle_and_a_shutdown_cancels_it(daemon, indefinite):
    _writer, reader = pair()
    waiting = in_thread(reader.dequeue, None, indefinite)
    eventually(lambda: [wait["idle"] for wait in daemon.entries("waits")] == [indefinite])
    reader.shutdown()
    assert reader.shutting_down
    for call in waiting.result, reader.readable:
        with pytest.raises(RuntimeError, match=r"^cancelled$"):
            call()


def test_a_spin_ends_for_a_message_for_pending_input_and_at_its_deadline(daemon):
    writer, reader = pair()
    reader.spin_until_readable((), time.monotonic() + 0.01)
    pending = collections.deque()
    for end in lambda: pending.append(1), lambda: writer.enqueue(1):
        assert not reader.readable()
        pending.clear()
        spinning = in_thread(reader.spin_until_readable, pending, time.monotonic() + 1000)
        daemon.await_waits(1)
        end()
        spinning.result()
    assert reader.readable()


def test_a_death_is_an_error_that_names_the_dead():
    writer = MessageQueue(1, 1)
    reader = reader_of(writer, 0, lambda queue: queue.dequeue())
    writer.wait_until_ready()
    reader.kill()
    with pytest.raises(RuntimeError, match=rf"\(pid {reader.pid}\)"):
        eventually(lambda: writer.enqueue(bytes(1 << 16)))


def test_a_queue_that_is_dropped_leaves_nothing(daemon):
    pair()
    eventually(lambda: not daemon.entries("objects"))


def test_remote_readers_get_vllms_own_queue_and_one_warning(daemon, warnings):
    for _ in range(2):
        writer = MessageQueue(2, 1, connect_ip="127.0.0.1")
        readers = [MessageQueue.create_from_handle(writer.export_handle(), rank) for rank in (0, 1)]
        writer.wait_until_ready()
        writer.enqueue("hello")
        for reader in readers:
            reader.wait_until_ready()
            assert reader.dequeue() == "hello"
    assert warnings == ["shmsync: a queue that has readers on other hosts is left to vLLM"]
    assert not daemon.entries("objects")


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("distributed_executor_backend", "ray", "Ray places"),
        ("enable_fault_tolerance", True, "outlives its workers"),
    ],
)
def test_an_engine_that_cannot_share_a_fate_is_left_as_it_is(
    daemon, warnings, monkeypatch, field, value, words
):
    class Lone(UniProcExecutor):
        def _init_executor(self):
            self.queue = MessageQueue(1, 1)

    monkeypatch.setattr(current_platform, "check_and_update_config", id)  # it wants kernels
    config = VllmConfig()
    setattr(config.parallel_config, field, value)
    assert type(Lone(config).queue) is MessageQueue
    assert len(daemon.entries("members")) == 1
    [warning] = warnings
    assert words in warning


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("peek", lambda self: None),
        ("enqueue", lambda self, obj, timeout, priority: None),
        ("__init__", lambda self, n_reader, n_local_reader, local_reader_ranks, new: None),
    ],
)
def test_an_unknown_queue_is_left_whole_and_deaths_are_still_watched(
    monkeypatch, warnings, name, method
):
    patched = []
    monkeypatch.setattr(MessageQueue, name, method, raising=False)
    monkeypatch.setattr(_vllm, "_patched", False)
    for part in _vllm_members, _vllm_queue, _vllm_spans:
        monkeypatch.setattr(part, "patch", lambda part=part: patched.append(part))
    _vllm.patch()
    assert patched == [_vllm_members, _vllm_spans]
    [warning] = warnings
    assert "is not used for message queues (MessageQueue" in warning


def test_a_collective_is_marked_except_in_compiled_code(daemon):
    class Group:
        ranks, rank, world_size, unique_name = [0, 1], 0, 2, "tp:0"

    def step(tensor):
        return _vllm_spans._collective("all-reduce", lambda _, data: data * 2, group, tensor) + 1

    group = Group()
    for function in step, torch.compile(step, backend="eager", fullgraph=True):
        assert function(torch.ones(1)) == 3
    [member] = daemon.call("trace")["result"]["members"]
    assert [span["what"] for span in member["spans"] if "what" in span] == ["all-reduce 1 of tp:0"]
