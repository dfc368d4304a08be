"""Semaphores, locks, barriers and atomics, as their users call them."""

import pickle
import signal
import threading

import pytest
from rig import Child, in_thread

import shmsync


def test_every_object_sees_every_signal_and_a_timeout_takes_none(space, peer):
    out, first, second = space.signaler("s"), peer.semaphore("s"), peer.semaphore("s")
    with pytest.raises(TimeoutError, match="is at 0 and has to reach 1"):
        first.wait(0.001)
    out.signal()
    out.signal(n=2)
    assert [first.wait(), first.wait(timeout=0), first.poll(), first.poll()] == [1, 2, True, False]
    out.advance(10)
    second.wait_value(10, timeout=0)
    assert (second.cursor, second.value) == (0, 10)
    second.cursor = 9
    assert second.wait() == 10
    assert repr(second) == "<shmsync.Semaphore 's' in 'default' value=10 cursor=10>"


def test_threads_that_share_a_semaphore_each_get_other_signals(space, peer):
    out, shared = space.signaler("s"), peer.semaphore("s")
    takers = [in_thread(lambda: [shared.wait() for _ in range(500)]) for _ in range(4)]
    for _ in range(2000):
        out.signal()
    assert sorted(number for taker in takers for number in taker.result()) == list(range(1, 2001))


def test_a_death_comes_after_the_signals_and_carries_its_fault(space):
    waiter = space.semaphore("s")
    child = Child("space.signaler('s').signal(); print(); input()")
    child.line()
    child.process.kill()
    assert waiter.wait() == 1
    with pytest.raises(shmsync.PeerDiedError, match=f"child .pid {child.pid}. ") as caught:
        waiter.wait()
    fault = pickle.loads(pickle.dumps(caught.value)).fault
    assert (fault.cause, fault.label, fault.pid) == ("died", "child", child.pid)
    assert fault.signal in (signal.SIGKILL, None)

    assert waiter.broken
    with pytest.raises(shmsync.PeerDiedError, match="needs renew=True"):
        space.signaler("s")
    space.signaler("s", renew=True).signal()
    waiter.renew()
    assert waiter.wait() == 1


def test_waiting_for_any_or_all_takes_only_what_it_returns(space):
    a, b = space.signaler("a"), space.signaler("b")
    b.signal()
    with pytest.raises(TimeoutError, match="'a'"):
        shmsync.wait_all([a, b], 0)
    assert shmsync.wait_any([a, (b, 2), b]) == 2
    waiting = in_thread(shmsync.wait_all, [a, (b, 2)])
    a.signal()
    b.signal()
    waiting.result()
    assert (a.cursor, b.cursor) == (1, 1)


def test_a_lock_has_the_methods_of_multiprocessing(space, peer):
    mine, theirs = space.lock("l"), peer.lock("l")
    assert mine.acquire()
    assert (mine.is_locked, theirs.is_locked, theirs.locked()) == (True, False, True)
    assert not theirs.acquire(False)
    assert not theirs.acquire(block=True, timeout=0.001)
    assert not theirs.acquire(blocking=False)
    with pytest.raises(ValueError, match="does not hold"):
        theirs.release()
    with pytest.raises(TimeoutError, match="held by test"), theirs.hold(0):
        pass
    in_thread(mine.release).result()
    with theirs:
        assert mine.get_value() == 0
    assert mine.get_value() == 1


def test_each_thread_gives_back_its_own_permit(space):
    pool = space.lock("pool", 3)
    taken, finish = threading.Event(), threading.Event()

    def hold():
        with pool as number:
            taken.set()
            finish.wait()
        return number

    with pool as mine:
        other = in_thread(hold)
        taken.wait()
    with pool as again:
        finish.set()
        assert (mine, again, other.result()) == (0, 0, 1)


def test_the_next_holder_of_a_permit_hears_of_the_death(space):
    child = Child("space.lock('l').acquire(); print(); input()")
    child.line()
    lock = space.lock("l")
    assert not lock.acquire(False), "the child's lock object is gone, and its permit is not"
    child.kill()
    with lock.hold() as permit:
        assert permit.owner_died.pid == child.pid
    with lock:
        assert lock.owner_died is None


def test_an_rlock_counts_for_its_thread_alone(space):
    lock = space.rlock("l")
    with lock, lock:
        assert lock.lock_counter == 2
        assert not in_thread(lock.acquire, False).result()
        with pytest.raises(ValueError, match="does not hold"):
            in_thread(lock.release).result()
    assert not lock.locked()


def test_a_filelock_has_the_methods_of_filelock(space, peer, tmp_path):
    mine = space.filelock(tmp_path / "build.lock")
    theirs = peer.filelock(tmp_path / "build.lock", timeout=0.001)
    with mine.acquire(timeout=10, poll_interval=0.05), mine:
        assert (mine.is_locked, mine.lock_counter) == (True, 2)
        with pytest.raises(TimeoutError), theirs:
            pass
        with pytest.raises(TimeoutError):
            theirs.acquire(timeout=-1, blocking=False)
    mine.acquire()
    mine.acquire()
    mine.release(force=True)
    mine.release()
    with theirs:
        assert not mine.is_locked
    assert not list(tmp_path.iterdir())


def test_a_barrier_has_the_methods_of_multiprocessing(space, peer, daemon):
    mine, theirs = space.barrier("b", 2, 0), peer.barrier("b", 2)
    with pytest.raises(TimeoutError, match="never opened by ranks: 1"):
        mine.wait(0)
    assert (theirs.parties, theirs.n_waiting, theirs.broken) == (2, 1, False)
    assert (theirs.wait(), mine.wait()) == (1, 0)

    waiting = in_thread(mine.wait)
    daemon.await_waits(1)
    theirs.reset()
    with pytest.raises(threading.BrokenBarrierError, match=r"peer .* aborted it: it was reset"):
        waiting.result()
    assert (mine.broken, theirs.broken) == (True, False)
    mine.reset()
    waiting = in_thread(mine.wait)
    assert (theirs.wait(), waiting.result()) == (1, 0)


def test_a_process_without_a_rank_can_abort_a_barrier_and_its_leaving_does_not(space, peer, daemon):
    mine = space.barrier("b", 2, 0)
    with shmsync.attach() as passing:
        assert not passing.barrier("b", 2).broken
    waiting = in_thread(mine.wait)
    daemon.await_waits(1)
    peer.barrier("b", 2).abort("enough")
    with pytest.raises(shmsync.AbortedError, match="enough"):
        waiting.result()


def test_an_atomic_is_an_unsigned_word(space, peer):
    mine, theirs = space.atomic("a"), peer.atomic("a")
    assert (mine.add(), mine.add(-2), theirs.load()) == (0, 1, 2**64 - 1)
    theirs.store(5)
    assert (mine.compare_exchange(4, 9), mine.compare_exchange(5, 7), mine.exchange(0)) == (5, 5, 7)


def test_members_are_listed_and_watched(space):
    with space.watch() as watch:
        with pytest.raises(TimeoutError):
            watch.next(0)
        child = Child("print(); input()", "vital=True")
        child.line()
        assert [(m.label, m.vital) for m in space.members()] == [("test", False), ("child", True)]
        child.kill()
        events = [next(watch) for _ in range(3)]
    assert [event.change for event in events] == ["joined", "died", "gone"]
    assert events[1].fault.pid == events[1].member.pid == child.pid


def test_a_space_can_be_cancelled_unlinked_from_and_aborted(space, peer, daemon):
    waiter = space.semaphore("s")
    waiting = in_thread(waiter.wait)
    daemon.await_waits(1)
    space.cancel()
    with pytest.raises(shmsync.CancelledError):
        waiting.result()
    space.cancel_clear()
    space.unlink("s")
    with pytest.raises(LookupError, match="no object 's'"):
        space.unlink("s")
    peer.abort("a\0b\n\udc80")
    with pytest.raises(shmsync.AbortedError) as caught:
        waiter.wait()
    assert caught.value.fault.reason == waiter.fault.reason == r"a b \udc80"
    for call in space.check, waiter.renew:
        with pytest.raises(shmsync.AbortedError):
            call()


def test_an_expected_child_that_never_attaches_ends_the_space(space):
    child = Child("input(); sys.exit(3)", attach=None)
    space.expect("rank1", child.pid)
    child.proceed()
    with pytest.raises(shmsync.PeerDiedError, match=r"rank1 .* never attached"):
        space.semaphore("s").wait()


def test_a_repr_names_the_object_and_its_state(space):
    assert repr(space) == "<shmsync.Space 'default' as 'test'>"
    for thing, state in [
        (space.lock("l", 2), "free=2/2 held_here=0"),
        (space.barrier("b", 2, 1), "rank=1 parties=2 waiting=0"),
        (space.once("o"), "generation=0"),
        (space.atomic("a"), "value=0"),
    ]:
        assert repr(thing).endswith(f" {thing.name!r} in 'default' {state}>")


def test_the_fast_path_keeps_the_gil():
    """The other thread gets the GIL only if a call lets go of it."""
    child = Child("""
        import threading
        out, sem, lock = space.signaler("s"), space.semaphore("s"), space.lock("l")
        sys.setswitchinterval(1000)
        gate, ran = threading.Lock(), []
        gate.acquire()
        threading.Thread(target=lambda: ran.append(gate.acquire())).start()
        gate.release()
        for _ in range(200_000):
            out.signal(); sem.wait(); lock.acquire(); lock.release()
        print(bool(ran))
        while not ran:
            try:
                sem.wait(0.001)
            except TimeoutError:
                pass
    """)
    assert [child.line(), child.wait()] == ["False", 0]


def test_a_member_knows_its_own_id(space, peer):
    assert [member.id for member in space.members()] == [space.member_id, peer.member_id]


def test_a_buffer_can_be_opened_only_if_it_exists(space, peer, daemon):
    with pytest.raises(shmsync.NotFoundError, match="has no buffer 'b'"):
        space.buffer("b", create=False)
    assert not daemon.entries("objects")
    waiter = peer.buffer("b", writable=True)
    with pytest.raises(shmsync.NotFoundError):
        space.buffer("b", 8, create=False)
    waiter.create(8)
    assert len(space.buffer("b", create=False)) == len(space.buffer("b", 8, create=False)) == 8
    with pytest.raises(shmsync.UsageError, match="8 bytes, not 9"):
        space.buffer("b", 9, create=False)


def test_an_event_ends_every_wait_even_if_it_is_cleared_again(space, peer, daemon):
    mine, theirs = space.event("ready"), peer.event("ready")
    assert (mine.is_set(), mine.wait(0.001), mine.wait(timeout=-1)) == (False, False, False)
    waits = [in_thread(mine.wait), in_thread(theirs.wait)]
    daemon.await_waits(2)
    theirs.set()
    theirs.clear()
    assert ([wait.result() for wait in waits], mine.is_set()) == ([True] * 2, False)
    mine.set()
    mine.set()
    assert (theirs.wait(), theirs.wait(0), theirs.is_set()) == (True, True, True)


def test_an_event_hears_only_of_a_vital_members_death(space):
    ready = space.event("ready")
    for vital in False, True:
        setter = Child("space.event('ready'); print(); input()", f"vital={vital}")
        setter.line()
        assert not ready.wait(0.001)
        setter.kill()
    with pytest.raises(shmsync.PeerDiedError, match="child"):
        ready.wait()
