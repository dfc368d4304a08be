"""Which ways of ending are a clean leave, and what the peers are told of the others."""

import contextlib
import functools
import multiprocessing
import os
import sys
import threading

import pytest
from rig import Child

import shmsync


def fault_of(waiter):
    with pytest.raises(shmsync.BrokenError) as caught:
        waiter.wait()
    return caught.value.fault


@pytest.mark.parametrize(
    ("ending", "cause", "reason"),
    [
        ("pass", "closed", ""),
        ("sys.exit()", "closed", ""),
        ("sys.exit(0)", "closed", ""),
        ("sys.excepthook(OSError, OSError(), None)", "closed", ""),
        ("sys.exit(3)", "died", ""),
        ("os._exit(1)", "died", ""),
        ("raise ValueError('no luck')", "died", "ValueError: no luck"),
        ("raise KeyboardInterrupt", "died", "KeyboardInterrupt"),
        ("sys.excepthook = lambda *_: None; 1 / 0", "died", ""),
    ],
)
def test_how_a_program_ends(space, ending, cause, reason):
    waiter = space.semaphore("s")
    Child(f"def main():\n    signaler = space.signaler('s')\n    {ending}\nmain()")
    fault = fault_of(waiter)
    assert (fault.cause, fault.label, fault.reason) == (cause, "child", reason)


def test_an_uncaught_exception_is_told_at_once_and_a_busy_thread_keeps_its_permit(space):
    child = Child("""
        import threading
        space.signaler("s")
        space.lock("l").acquire()
        threading.Thread(target=input).start()
        1 / 0
    """)
    assert "ZeroDivisionError" in fault_of(space.semaphore("s")).reason
    assert not space.lock("l").acquire(False)
    child.proceed()
    with space.lock("l").hold() as permit:
        assert permit.owner_died.pid == child.pid


def end_as(space, how):
    space.signaler("s")
    if how == "raise":
        raise ValueError
    if how == "vanish":
        os._exit(0)
    if how != "return":
        sys.exit(how)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    ("how", "cause"),
    [("return", "closed"), (0, "closed"), (2, "died"), ("raise", "died"), ("vanish", "died")],
)
def test_how_a_child_of_multiprocessing_ends(space, method, how, cause):
    waiter = space.semaphore("s")
    child = multiprocessing.get_context(method).Process(target=end_as, args=(space, how), name="w")
    child.start()
    fault = fault_of(waiter)
    child.join()
    assert (fault.cause, fault.label) == (cause, "test/w")


def fail_and_join(space, how, what):
    space.signaler("s")
    wait = functools.partial(
        end_of, space.semaphore("s") if what == "child" else space.semaphore("t")
    )
    (multiprocessing.Process if what == "child" else threading.Thread)(target=wait).start()
    if how == "raise":
        raise RuntimeError("out of memory")
    sys.exit(how)


def end_of(waiter):
    with contextlib.suppress(shmsync.Error):
        waiter.wait()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("what", ["child", "thread"])
@pytest.mark.parametrize(("how", "status"), [("raise", 1), (3, 3)])
def test_a_failed_child_of_multiprocessing_is_reported_before_it_joins_anything(
    space, method, what, how, status
):
    waiter = space.semaphore("s")
    child = multiprocessing.get_context(method).Process(
        target=fail_and_join, args=(space, how, what)
    )
    child.start()
    fault = fault_of(waiter)
    child.join()
    assert (fault.cause, fault.exit_status, child.exitcode) == ("died", status, status)


def test_an_error_that_blames_this_very_process_says_so(space, peer):
    peer.lock("l").acquire()
    with pytest.raises(TimeoutError, match=r"held by peer \(pid \d+\), which is this process"):
        space.lock("l").hold(0).__enter__()
    signaler = peer.signaler("s")
    with pytest.raises(shmsync.BusyError, match="which is this process"):
        space.signaler("s")
    signaler.close()
    for call in space.semaphore("s").wait, lambda: space.signaler("s"):
        with pytest.raises(shmsync.ClosedError, match=f"pid {os.getpid()} is this process"):
            call()
    Child("space.signaler('t')")
    with pytest.raises(shmsync.ClosedError, match=r"left it$"):
        space.semaphore("t").wait()


def test_an_exception_in_a_vital_members_block_ends_the_space_with_its_text(space):
    waiter = space.semaphore("s")
    with pytest.raises(OSError, match="disk"), shmsync.attach(label="rank1", vital=True):
        raise OSError("disk full")
    with pytest.raises(shmsync.PeerDiedError, match=r"rank1 .* died: OSError: disk full"):
        waiter.wait()


def test_a_failed_member_hands_over_at_once_although_it_still_has_a_view(space):
    def fail():
        with shmsync.attach(label="rank1") as member:
            views.append(member.buffer("b", 8).buf)
            member.lock("l").acquire()
            member.signaler("s")
            views.append(member.once("o").begin())
            raise OSError("disk full")

    views = []
    with pytest.raises(OSError, match="disk"):
        fail()
    with space.lock("l").hold() as permit, space.once("o").begin() as attempt:
        assert permit.owner_died.reason == attempt.owner_died.reason == "OSError: disk full"
    assert fault_of(space.semaphore("s")).cause == "died"
    assert bytes(views[0]) == bytes(8)


@pytest.mark.parametrize("opener", [lambda s: s.signaler("x"), lambda s: s.barrier("x", 2, 1)])
def test_an_exception_in_a_participants_block_breaks_that_object_alone(space, peer, opener):
    with pytest.raises(KeyError), opener(peer) as theirs:
        raise KeyError("token")
    with pytest.raises(shmsync.AbortedError, match=r"peer .* aborted it: KeyError: 'token'"):
        opener(space)
    assert theirs.closed
    assert len(space.members()) == 2


def test_each_abort_keeps_its_own_reason_across_a_restart(space, peer, daemon):
    waiters = [space.semaphore(name) for name in "ab"]
    for name in "ab":
        peer.signaler(name).abort(f"about {name}")
    daemon.kill()
    daemon.start()
    space.atomic("reconnected")
    assert [fault_of(waiter).reason for waiter in waiters] == ["about a", "about b"]


def test_an_exception_is_no_clean_close_even_while_no_daemon_runs(space, daemon):
    waiter = space.semaphore("s")
    with shmsync.attach(label="peer", connect_timeout=0) as peer:
        signaler = peer.signaler("s")
        daemon.kill()
        with pytest.raises(KeyError), signaler:
            raise KeyError
        daemon.start()
        assert fault_of(waiter).cause == "aborted"


def test_an_exception_does_not_break_a_semaphore_that_anyone_may_signal(space):
    with pytest.raises(KeyError), space.signaler("s", None):
        raise KeyError
    assert not space.semaphore("s").broken
