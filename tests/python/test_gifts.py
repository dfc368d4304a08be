"""Ends of channels, and workers, that are the arguments of a `multiprocessing.Process`."""

import multiprocessing
import sys

import pytest

import shmsync


@pytest.fixture(params=["fork", "spawn", "forkserver"])
def start(request):
    started = []

    def start(target, *args):
        started.append(multiprocessing.get_context(request.param).Process(target=target, args=args))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.join()


def count(out, total):
    for number in range(total):
        out.send(number)


def crash(_):
    sys.exit(3)


def choose(inp, out):
    inp.close()
    count(out, 2)


@pytest.mark.parametrize("total", [0, 3])
def test_the_parent_may_close_its_copy_as_with_a_pipe(space, start, total):
    inp, out = space.channel_reader("c"), space.channel_writer("c")
    start(count, out, total)
    out.close()
    assert list(inp) == list(range(total))


def test_a_child_that_gets_both_ends_has_only_the_one_it_uses(space, start):
    inp, out = space.channel_reader("c"), space.channel_writer("c")
    start(choose, inp, out)
    assert list(inp) == [0, 1]


def test_a_writer_that_fails_before_its_first_send_is_named(space, start):
    inp = space.channel_reader("c")
    child = start(crash, space.channel_writer("c"))
    with pytest.raises(shmsync.PeerDiedError) as death:
        inp.recv(timeout=60)
    assert death.value.fault.pid == child.pid


def test_a_worker_that_fails_before_its_first_take_is_named(space, start):
    child = start(crash, space.queue("q", worker=True))
    with pytest.raises(shmsync.PeerDiedError) as death:
        space.queue("q").call(1, timeout=60)
    assert death.value.fault.pid == child.pid
