"""The queues that answer as `multiprocessing`'s do, side by side with those."""

import multiprocessing
import os
import queue
import signal
import sys
import threading

import pytest
from rig import Child, eventually, in_thread

import shmsync

FORK = multiprocessing.get_context("fork")
BACKLOG = 3000  # more than a queue without a maxsize holds


@pytest.fixture(params=["multiprocessing", "shmsync"])
def make(request, space):
    def make(maxsize=0, *, joinable=False, context=FORK):
        if request.param == "shmsync":
            return (space.joinable_mp_queue if joinable else space.mp_queue)("q", maxsize)
        return (context.JoinableQueue if joinable else context.Queue)(maxsize)

    return make


def start(target, *args, context=FORK):
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join()
    return {process.exitcode for process in processes}


def produce(items, count):
    for number in range(count):
        items.put(number)


def consume(items, count):
    for number in range(count):
        assert items.get() == number
        items.task_done()


def get_and_die(items):
    items.get()
    os.kill(os.getpid(), signal.SIGKILL)


# ---- On both ----


def test_the_methods_and_their_exceptions(make):
    items = make(2)
    assert (items.empty(), items.full(), items.qsize()) == (True, False, 0)
    for get in items.get_nowait, lambda: items.get(timeout=0.001), lambda: items.get(True, -1):
        with pytest.raises(queue.Empty):
            get()
    items.put(obj=b"bytes", block=True, timeout=None)
    items.put_nowait({"a": None})
    for put in items.put_nowait, lambda x: items.put(x, True, 0.001), lambda x: items.put(x, False):
        with pytest.raises(queue.Full):
            put(3)
    eventually(lambda: not items.empty())
    assert (items.full(), items.qsize()) == (True, 2)
    assert [items.get(), items.get(block=True, timeout=60)] == [b"bytes", {"a": None}]
    items.close()
    items.close()
    items.join_thread()
    assert items.qsize() == 0
    for use in items.get, lambda: items.put(1):
        with pytest.raises(ValueError, match="is closed"):
            use()


def test_an_object_is_no_longer_counted_once_it_has_been_got(make):
    items = make(1, joinable=True)
    for number in range(40):
        items.put(number, timeout=60)
        assert items.get() == number
    joining = in_thread(items.join)
    for _ in range(40):
        assert not joining.done()
        items.task_done()
    joining.result()
    with pytest.raises(ValueError, match="too many times"):
        items.task_done()


def test_an_unbounded_queue_is_filled_and_closed_before_any_consumer_starts(make):
    items, go = make(joinable=True), FORK.Event()
    consumer = start(lambda: go.wait() and consume(items, BACKLOG))
    produce(items, BACKLOG)
    assert (items.qsize(), items.full()) == (BACKLOG, False)
    items.close()
    go.set()
    items.join()
    items.join_thread()
    assert finish(consumer) == {0}


def test_a_large_maxsize_is_exact(make):
    items = make(17000)
    produce(items, 17000)
    with pytest.raises(queue.Full):
        items.put_nowait(0)
    assert items.get() == 0
    items.put(17000, timeout=60)
    assert [items.get() for _ in range(17000)] == list(range(1, 17001))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_that_exits_with_a_backlog_delivers_it_in_order(make, method):
    context = multiprocessing.get_context(method)
    items = make(context=context)
    producer = start(produce, items, BACKLOG, context=context)
    eventually(lambda: items.qsize() >= 1024)
    assert [items.get() for _ in range(BACKLOG)] == list(range(BACKLOG))
    assert finish(producer) == {0}


def test_a_child_that_fails_with_a_backlog_delivers_it(make, monkeypatch):
    monkeypatch.setattr("shmsync._mp_queue._STALL", 60)
    items = make()
    producer = start(lambda: produce(items, BACKLOG) or sys.exit(3))
    assert [items.get(timeout=60) for _ in range(BACKLOG)] == list(range(BACKLOG))
    assert finish(producer) == {3}


def test_a_large_maxsize_holds_as_many_long_objects(make):
    items = make(1500)
    for _ in range(1500):
        items.put_nowait(bytes(8000))
    assert {items.get() for _ in range(1500)} == {bytes(8000)}


def test_a_child_inherits_no_backlog_and_may_give_up_its_own(make):
    items = make()
    produce(items, BACKLOG)
    assert finish(start(lambda: None)) == {0}
    assert [items.get() for _ in range(BACKLOG)] == list(range(BACKLOG))
    assert finish(start(lambda: items.cancel_join_thread() or produce(items, 20000))) == {0}


def test_a_pool_whose_jobs_make_more_is_joined_and_then_stopped(make):
    items, leaves = make(joinable=True), FORK.Value("i")

    def work():
        for depth in iter(items.get, None):
            for _ in range(2 * (depth < 10)):
                items.put(depth + 1)
            with leaves.get_lock():
                leaves.value += depth == 10
            items.task_done()

    workers = [start(work) for _ in range(3)]
    items.put(0)
    items.join()
    assert leaves.value == 1024
    for _ in workers:
        items.put(None)
    assert (finish(*workers), items.qsize()) == ({0}, 0)


def test_task_done_may_follow_close(make):
    items = make(joinable=True)
    items.put(1)
    items.get()
    items.close()
    items.task_done()
    items.join()
    assert items.qsize() == 0


def test_what_needs_multiprocessings_pickler_passes(make):
    items, (near, far) = make(), FORK.Pipe()
    items.put(far)
    items.get().send("through")
    assert near.recv() == "through"


# ---- Where they differ ----


def test_put_raises_the_error_of_pickling(space):
    with pytest.raises(TypeError, match="cannot pickle"):
        space.mp_queue("q").put(threading.Lock())


def test_a_consumer_that_is_killed_as_it_waits_blocks_nobody(space, daemon):
    items = space.mp_queue("q")
    victim = start(items.get)
    daemon.await_waits(1)
    victim.kill()
    assert finish(victim) == {-signal.SIGKILL}
    items.put(1)
    assert items.get() == 1


@pytest.mark.parametrize(
    ("ending", "again"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", range(4, 20)),
        ("raise KeyError", range(4, 20)),
        ("sys.exit(3)", range(4, 20)),
        ("sys.exit()", ()),
        ("space.detach()", ()),
    ],
)
def test_only_a_death_gives_another_the_last_16_objects_that_were_got(space, ending, again):
    items = space.joinable_mp_queue("q")
    produce(items, 20)
    Child(f"q = space.joinable_mp_queue('q'); [q.get() for _ in range(20)]; {ending}").wait()
    for number in again:
        assert items.get(timeout=60) == number
        items.task_done()
    items.join(60)


def test_waits_fail_after_the_last_consumers_death_but_not_after_it_has_left(space):
    items = space.joinable_mp_queue("q", 1, grace=0.01)
    items.put(0)
    assert finish(start(consume, items, 1)) == {0}
    items.put(1)
    with pytest.raises(queue.Full):
        items.put(2, timeout=0.05)

    victim = start(get_and_die, items)
    finish(victim)
    for wait in items.join, lambda: produce(items, 2):
        with pytest.raises(shmsync.PeerDiedError) as death:
            wait()
        assert death.value.fault.pid == victim.pid


def test_a_backlog_outlasts_the_last_consumer_and_goes_to_the_next(space, peer):
    items = space.mp_queue("q", grace=0.01)
    produce(items, BACKLOG)
    finish(start(get_and_die, items))
    with pytest.raises(shmsync.PeerDiedError):
        items.join_thread()
    successor = peer.mp_queue("q")
    assert [successor.get(timeout=10) for _ in range(1, BACKLOG)] == list(range(1, BACKLOG))


def test_a_sender_that_fails_while_nobody_gets_says_what_it_lost(space):
    items = space.mp_queue("q")
    with space.watch() as watch:
        assert finish(start(lambda: produce(items, BACKLOG) or sys.exit(3))) == {3}
        death = next(event for event in watch if event.change == "died")
    assert death.fault.reason == f"{BACKLOG - 1024} objects for queue 'q' were lost"
    assert items.qsize() == 1024


def test_a_task_done_that_could_mean_either_object_loses_neither(space):
    items = space.joinable_mp_queue("q")
    produce(items, 2)

    def work():
        items.get(), items.get()
        in_thread(items.task_done).result()
        os.kill(os.getpid(), signal.SIGKILL)

    finish(start(work))
    assert [items.get(timeout=60), items.get(timeout=60)] == [0, 1]


def test_the_maxsize_is_each_openers_own(space, peer):
    space.mp_queue("q", 2).put(1)
    assert peer.mp_queue("q").get() == 1


def test_one_that_is_dropped_is_closed(space, daemon):
    space.mp_queue("q").put(1)
    assert daemon.object("q")["handles"] == 0
    assert space.mp_queue("q").get() == 1
