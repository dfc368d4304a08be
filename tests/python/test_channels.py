"""Channels."""

import os
import signal

import numpy
import pytest
from rig import Child, eventually, in_thread

import shmsync

MIB = 1 << 20


@pytest.fixture
def ends(space, peer):
    return space.channel_writer("c", capacity=4096), peer.channel_reader("c")


def fill(out, message=b""):
    """Returns how many fitted."""
    for count in range(10000):
        try:
            out.send(message, 0)
        except TimeoutError:
            return count
    raise AssertionError("nothing holds the writer back")


def test_every_reader_gets_every_message_from_the_first(space, peer):
    early = peer.channel_reader("steps", rank=0)
    out = space.channel_writer("steps", readers=2, capacity=4 << 20)
    out.send({"step": 1}, timeout=1)
    with pytest.raises(shmsync.TimeoutError, match="never opened by readers: 1"):
        out.wait_connected(timeout=0)
    late = Child("print(list(space.channel_reader('steps', rank=1)))")
    out.wait_connected()
    early.wait_connected()
    out.send(message=b"two")
    out.close()
    assert [early.recv(timeout=1), *early] == [{"step": 1}, b"two"]
    assert late.line() == "[{'step': 1}, b'two']"
    with pytest.raises(shmsync.ClosedError) as closure:
        early.recv()
    assert closure.value.fault.label == "test"


@pytest.mark.parametrize(("size", "count"), [(0, 64), (48, 64), (49, 32), (4080, 1)])
def test_a_message_counts_as_its_size_plus_16_rounded_up_to_64(ends, size, count):
    out, inp = ends
    assert (inp.poll(), out.poll()) == (False, True)
    assert fill(out, bytes(size)) == count
    assert (inp.poll(), out.poll()) == (True, False)
    with pytest.raises(shmsync.TimeoutError, match=f"peer.* is {count} messages? behind"):
        out.send(b"", 0.001)
    inp.recv()
    assert fill(out, bytes(size)) == 1


def test_messages_above_the_capacity_go_up_to_the_limit_and_their_memory_returns(space, daemon):
    out = space.channel_writer("c", capacity=4096, limit=8 * MIB)
    inp = space.channel_reader("c")
    assert fill(out, bytes(2 * MIB)) == 4
    assert daemon.object("c")["memory"] >= 8 * MIB
    assert [len(inp.recv()) for _ in range(4)] == [2 * MIB] * 4
    eventually(lambda: daemon.object("c")["memory"] < MIB)


def test_a_reader_holds_the_writer_back_until_it_closes_and_cannot_come_again(space, peer):
    out, first = space.channel_writer("c", 2, capacity=4096), peer.channel_reader("c", 0)
    for _ in range(fill(out)):
        first.recv()
    assert not out.poll()
    peer.channel_reader("c", 1).close()
    out.send(b"on")
    with pytest.raises(shmsync.ClosedError):
        peer.channel_reader("c", 1)
    first.close()
    with pytest.raises(shmsync.ClosedError):
        out.send(b"for nobody")


@pytest.mark.parametrize("within", ["pass", "out.reserve(3).__enter__()[:1] = b'x'"])
def test_a_dead_writers_messages_come_before_its_death_and_never_half_of_one(space, within):
    inp = space.channel_reader("c")
    writer = Child(f"""
        out = space.channel_writer("c")
        out.send(1); out.send(2); {within}
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert writer.wait() == -signal.SIGKILL
    messages = iter(inp)
    assert [next(messages), next(messages)] == [1, 2]
    with pytest.raises(shmsync.PeerDiedError) as death:
        next(messages)
    assert death.value.fault.pid == inp.fault.pid == writer.pid


def test_a_readers_death_breaks_it_until_it_is_renewed(space, peer, daemon):
    out, inp = space.channel_writer("c", 2), peer.channel_reader("c", 0)
    victim = Child("space.channel_reader('c', 1).recv()")
    daemon.await_waits(1)
    waiting = in_thread(inp.recv)
    victim.kill()
    for use in waiting.result, lambda: out.send(1), lambda: peer.channel_reader("c", 1):
        with pytest.raises(shmsync.PeerDiedError, match="child"):
            use()

    restarted = peer.channel_reader("c", 1, renew=True)
    out.renew()
    out.send("again")
    inp.renew()
    inp.renew()
    assert [inp.recv(), restarted.recv(), out.broken] == ["again", "again", False]


def test_an_exception_that_leaves_an_ends_block_aborts_it(ends):
    out, inp = ends
    with pytest.raises(KeyError), inp:
        raise KeyError("lost")
    with pytest.raises(shmsync.AbortedError, match="KeyError: 'lost'"):
        out.send(1)
    assert repr(out) == "<shmsync.Channel 'c' in 'default' writer readers=1 broken>"


def test_an_end_that_is_closed_does_not_renew_and_leaves_the_successor_alone(ends, peer):
    out, inp = ends
    inp.abort()
    inp.close()
    out.renew()
    with pytest.raises(shmsync.ClosedError, match="in this process"):
        inp.renew()
    out.send("kept")
    assert peer.channel_reader("c").recv() == "kept"


# ---- Lending ----


@pytest.mark.parametrize("size", [0, 100, MIB])
def test_a_message_is_written_and_read_in_place(ends, size):
    out, inp = ends
    with pytest.raises(KeyError), out.reserve(size) as view:
        raise KeyError
    with out.reserve(size) as view:
        view[:] = b"x" * size
        assert not inp.poll()
    with inp.borrow(timeout=1) as lent:
        assert (bytes(lent), lent.readonly) == (b"x" * size, True)
    for released in view, lent:
        with pytest.raises(ValueError, match="released"):
            bytes(released)
    with pytest.raises(shmsync.TimeoutError), inp.borrow(0):
        pass


def test_a_block_keeps_the_turn(ends, daemon):
    out, inp = ends
    with out.reserve(1) as view:
        sending = in_thread(out.send, b"2")
        daemon.await_waits(1)
        with pytest.raises(shmsync.DeadlockError):
            out.send(b"3")
        view[:] = b"1"
    sending.result()
    with inp.borrow() as view:
        receiving = in_thread(inp.recv)
        daemon.await_waits(1)
        with pytest.raises(shmsync.DeadlockError), inp.borrow():
            pass
        assert view == b"1"
    assert receiving.result() == b"2"


@pytest.mark.parametrize("size", [100, MIB])
def test_a_view_that_outlives_its_block_stays_mapped_and_holds_nothing_up(ends, space, peer, size):
    out, inp = ends
    with out.reserve(size) as view:
        written = numpy.frombuffer(view, "u1")
    with inp.borrow() as view:
        read = view[1:]
    out.renew()
    out.send("on")
    assert inp.recv() == "on"

    out.abort()
    inp.cancel()
    out.renew()
    inp.renew()
    out.send("renewed")
    with pytest.raises(shmsync.CancelledError):
        inp.recv()
    inp.cancel_clear()
    assert inp.recv() == "renewed"

    space.detach()
    peer.detach()
    written[:] = 1
    assert len(bytes(read)) == size - 1


@pytest.mark.parametrize("whole_space", [False, True])
def test_a_close_during_a_reserve_sends_nothing(ends, space, whole_space):
    out, inp = ends
    loan = out.reserve(1)
    view = loan.__enter__()
    (space if whole_space else out).close()
    assert list(inp) == []
    view[:] = b"x"
    with pytest.raises(shmsync.ClosedError):
        loan.__exit__(None, None, None)
    assert list(inp) == []


@pytest.mark.parametrize("whole_space", [False, True])
def test_a_close_during_a_borrow_is_told_to_the_writer_and_to_the_block(ends, peer, whole_space):
    out, inp = ends
    out.send(b"x")
    loan = inp.borrow()
    view = loan.__enter__()
    (peer if whole_space else inp).close()
    with pytest.raises(shmsync.ClosedError):
        [out.send(b"") for _ in range(64)]
    assert len(bytes(view)) == 1
    with pytest.raises(shmsync.ClosedError, match="closed during"):
        loan.__exit__(None, None, None)
    with pytest.raises(shmsync.ClosedError, match="in this process"):
        list(inp)


def test_a_fork_within_a_block_leaves_the_message_to_the_parent(space):
    child = Child("""
        with space.channel_writer("c") as out:
            try:
                with out.reserve(1) as view:
                    if os.fork():
                        view[0] = os.wait()[1]
            except shmsync.ClosedError:
                os._exit(0)
    """)
    assert [list(space.channel_reader("c")), child.wait()] == [[b"\0"], 0]


# ---- Threads ----


def test_threads_share_both_ends(ends):
    out, inp = ends

    def write(thread):
        for number in range(300):
            out.send((thread, number, numpy.full(number * 20, number)))

    def read():
        got = list(inp)
        assert all((array == number).all() for _, number, array in got)
        for thread in range(3):
            numbers = [number for sender, number, _ in got if sender == thread]
            assert numbers == sorted(numbers)
        return [message[:2] for message in got]

    readers = [in_thread(read) for _ in range(3)]
    for writer in [in_thread(write, thread) for thread in range(3)]:
        writer.result()
    out.close()
    got = sorted(message for reader in readers for message in reader.result())
    assert got == [(thread, number) for thread in range(3) for number in range(300)]


def test_it_needs_no_daemon_once_it_is_open(ends, daemon):
    out, inp = ends
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        for size in 1, MIB, 8 * MIB:
            out.send(bytes(size))
            assert len(inp.recv()) == size
    finally:
        daemon.process.send_signal(signal.SIGCONT)
