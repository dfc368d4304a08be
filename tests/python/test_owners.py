"""What a thread owns passes on only when it is done with it, or its process is gone."""

import signal
import subprocess
import sys
import threading
from textwrap import dedent

import pytest
from rig import Child, Control, in_thread

import shmsync

# How a thread takes it and holds it for a block, and how another process tries to.
KINDS = {
    "lock": ("space.lock('x')", lambda space: space.lock("x").acquire(False)),
    "pool": (
        "space.lock('x', 2).hold(), space.lock('x', 2)",
        lambda space: space.lock("x", 2).acquire(False),
    ),
    "rlock": ("space.rlock('x')", lambda space: space.lock("x").acquire(False)),
    "filelock": ("space.filelock('x').acquire()", lambda space: space.lock("x").acquire(False)),
    "once": ("space.once('x').begin()", lambda space: begins(space.once("x"))),
    "buffer": ("space.buffer('x').begin()", lambda space: begins(space.buffer("x"))),
}


def begins(once):
    try:
        return once.begin(0) is not None
    except TimeoutError:
        return False


def sole_member(kind, ending):
    """Returns a child that ends so, while its thread is at work until a line comes."""
    return Child(f"""
        import threading
        inside = threading.Event()
        def work():
            with {KINDS[kind][0]}:
                inside.set()
                os.read(0, 1)
            print("done"); os.read(0, 1)
        threading.Thread(target=work).start()
        inside.wait()
        {ending}
    """)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "ending",
    ["1 / 0", "space.detach()", "with space: 1 / 0"],
    ids=["uncaught", "detach", "block"],
)
def test_a_sole_members_thread_keeps_what_it_has_until_it_is_done(daemon, kind, ending):
    with Control(daemon.dir) as events:
        events.call("subscribe")
        child = sole_member(kind, ending)
        while events.receive()["params"]["event"] not in ("member_died", "member_left"):
            pass
    with shmsync.attach() as space:
        assert not KINDS[kind][1](space)
        child.proceed()
        assert child.line() == "done"
        assert KINDS[kind][1](space)


def test_a_daemon_thread_keeps_its_permit_through_a_clean_exit(space):
    # The C library runs this handler after the package's, which detaches.
    code = """
        import ctypes, threading
        libc = ctypes.CDLL(None)
        libc.on_exit(libc.pause, None)
        import shmsync
        lock, inside = shmsync.attach().lock("x"), threading.Event()
        def work():
            with lock:
                inside.set()
                libc.pause()
        threading.Thread(target=work, daemon=True).start()
        inside.wait()
    """
    with space.watch() as watch, subprocess.Popen([sys.executable, "-c", dedent(code)]) as child:
        try:
            assert [watch.next().change, watch.next().change] == ["joined", "left"]
            assert not space.lock("x").acquire(False)
        finally:
            child.kill()
    assert space.lock("x").acquire()


@pytest.mark.parametrize("failed", [False, True])
def test_a_permit_outside_a_block_waits_for_its_thread_only_after_a_failure(space, failed):
    member, taken, done = shmsync.attach(), threading.Event(), threading.Event()
    pool = member.lock("x", 2)

    def work():
        pool.acquire()
        taken.set()
        done.wait()
        pool.release()

    pool.acquire()
    working = in_thread(work)
    taken.wait()
    member.abandon() if failed else member.detach()
    assert space.lock("x", 2).get_value() == (1 if failed else 2)
    done.set()
    assert isinstance(working.exception(), type(None) if failed else shmsync.ClosedError)
    assert (space.lock("x", 2).get_value(), pool.closed) == (2, True)


@pytest.mark.parametrize("opener", ["lock", "rlock", "filelock"])
def test_a_thread_that_would_wait_for_itself_through_a_second_object_is_told(space, peer, opener):
    for other in space, peer:
        with getattr(space, opener)("x"):
            with pytest.raises(shmsync.DeadlockError, match="thread itself holds lock 'x'"):
                getattr(other, opener)("x").acquire()
            assert not in_thread(space.lock("x").acquire, False).result()
    assert not space.lock("x").locked()


def test_a_lock_that_another_thread_may_release_is_waited_for(space, daemon):
    lock = space.lock("x")
    waiting = in_thread(lambda: lock.acquire() and space.lock("x").acquire())
    daemon.await_waits(1)
    lock.release()
    assert waiting.result()


def test_a_block_in_a_generator_may_be_ended_by_another_thread(space, daemon):
    lock = space.lock("x")

    def dependency():
        with lock:
            yield

    held = dependency()
    next(held)
    ended = in_thread(lambda: (daemon.await_waits(1), list(held)))
    with lock:
        ended.result()


def test_a_child_is_not_taken_for_the_holder_of_its_parents_permit(daemon):
    child = Child("""
        lock = space.lock("x", 2)
        with lock:
            if os.fork() == 0:
                with lock, lock:
                    print("both")
                os._exit(0)
            input()
        os.wait()
    """)
    daemon.await_waits(1)
    child.proceed()
    assert child.line() == "both"


def test_a_replacement_that_timed_out_costs_no_handle(daemon):
    with shmsync.attach(connect_timeout=0.5) as space:
        once = space.once("model")
        once.call(lambda: "v1")
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(shmsync.NoDaemonError):
                once.replace("v2")
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert once.replace("v3")
        assert once.get() == "v3"


@pytest.mark.parametrize("start", ["os.system('true')", "subprocess.Popen('cat')"])
def test_a_child_that_has_nothing_to_do_with_a_barrier_does_not_hide_its_close(space, start):
    barrier = space.barrier("b", 2)
    child = Child(f"""
        import subprocess
        shmsync._barrier._PATIENCE = 0.1
        barrier = space.barrier("b", 2)
        barrier.wait()
        if os.fork() == 0:
            os._exit(0)
        {start}
        try:
            barrier.wait()
        except shmsync.ClosedError:
            print("closed")
    """)
    barrier.wait()
    barrier.close()
    assert child.line() == "closed"


def test_a_barrier_meets_children_that_open_it_by_name(space):
    barrier = space.barrier("b", 2)
    for _ in range(3):
        child = Child("space.barrier('b', 2).wait()")
        barrier.wait()
        assert child.wait() == 0
