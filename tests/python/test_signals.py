"""Ctrl-C ends any wait, and other signals do not."""

import signal

import pytest
from rig import Child, eventually, state_of

WAITS = {
    "semaphore": "space.semaphore('x').wait()",
    "spinning": "s = space.semaphore('x'); s.set_spin(float('inf')); s.wait()",
    "any": "shmsync.wait_any([space.semaphore('x'), space.semaphore('y')])",
    "all": "shmsync.wait_all([space.semaphore('x')])",
    "dropped": "o = space.once('x'); o.call(lambda: 1); o.wait_dropped(1)",
    "filelock": "space.lock('x').acquire(); space.filelock('x').acquire()",
    "awaited": "import asyncio; asyncio.run(space.semaphore('x').wait_async())",
    "once": "space.once('x').wait()",
    "buffer": "space.buffer('x').wait()",
    "lock": "l = space.lock('x'); l.acquire(); l.acquire()",
    "barrier": "space.barrier('x', 2).wait()",
}


def interruptible(statement, prelude="pass", attach=""):
    return Child(
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        {prelude}
        try:
            print(); {statement}
        except KeyboardInterrupt:
            print("interrupted")
        """,
        attach,
    )


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_the_wait(daemon, wait):
    child = interruptible(WAITS[wait])
    daemon.await_waits(2 if wait == "any" else 1)
    if wait == "awaited":  # asyncio misses a signal that comes just before its loop sleeps
        eventually(lambda: state_of(child.pid) == "S")
    child.process.send_signal(signal.SIGINT)
    assert [child.line(), child.line(), child.wait()] == ["", "interrupted", 0]


def test_ctrl_c_ends_each_wait_for_a_message_and_the_object_works_on(daemon):
    child = Child("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        out, inp = space.channel_writer("full", capacity=4096), space.channel_reader("empty")
        full, work = space.queue("full-q", 1, worker=True), space.queue("q", worker=True)
        items = space.joinable_mp_queue("mp", 1)
        parts, job = full.stream(0), full.take()
        out.send(bytes(4080)); items.put(0); [job.send(b"") for _ in range(1024)]
        for wait in (
            out.wait_connected, lambda: out.send(1), out.reserve(1).__enter__, inp.recv,
            inp.borrow().__enter__, lambda: inp.poll(None), lambda: full.put(1),
            lambda: job.send(1), lambda: job.reply(1), lambda: work.call(1),
            lambda: next(work.stream(1)), work.take, work.get, lambda: work.poll(None),
            lambda: work.put("lingering") or work.take_batch(2, 600), space.event("e").wait,
            space.mp_queue("none").get, lambda: items.put(1), items.join,
        ):
            try:
                print("waits"); wait()
            except KeyboardInterrupt:
                continue
            sys.exit("it returned")
        space.channel_writer("empty").send("on"); next(parts); job.reply(1)
        print(inp.recv(), work.get(), work.qsize())
    """)
    while (line := child.line()) == "waits":
        daemon.await_waits(1)
        child.process.send_signal(signal.SIGINT)
    assert line == "on lingering 0"


def test_ctrl_c_ends_the_wait_when_another_thread_takes_the_signal(daemon):
    prelude = (
        "import threading; threading.Thread(target=input, daemon=True).start(); "
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])"
    )
    child = interruptible(WAITS["semaphore"], prelude)
    daemon.await_waits(1)
    child.process.send_signal(signal.SIGINT)
    assert [child.line(), child.line()] == ["", "interrupted"]


def test_ctrl_c_ends_the_wait_for_a_member():
    prelude = "watch = space.watch(); signal.signal(signal.SIGALRM, signal.default_int_handler)"
    child = interruptible("signal.setitimer(0, 0.05); list(watch)", prelude)
    assert [child.line(), child.line()] == ["", "interrupted"]


def test_ctrl_c_ends_the_wait_for_a_daemon(tmp_path):
    statement = (
        "signal.signal(signal.SIGALRM, signal.default_int_handler); signal.setitimer(0, 0.05); "
        f"shmsync.attach(dir='{tmp_path}', connect_timeout=float('inf'))"
    )
    child = interruptible(statement, attach=None)
    assert [child.line(), child.line()] == ["", "interrupted"]


def test_handlers_run_during_a_wait_and_neither_end_nor_restart_it():
    child = Child("""
        import time
        ticks = []
        signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        began = time.monotonic()
        try:
            space.semaphore("s").wait(2)
        except TimeoutError:
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(time.monotonic() - began >= 2, len(ticks) > 1)
    """)
    assert child.line() == "True True"


@pytest.mark.parametrize(
    ("handler", "outcome"),
    [
        ("sem.signal()", "1"),
        ("sem.close()", "ClosedError"),
        ("space.detach()", "ClosedError"),
        ("os.fork() and os._exit(os.wait()[1] != 0)", "ClosedError"),
    ],
)
def test_a_handler_may_use_what_is_being_waited_on(daemon, handler, outcome):
    child = Child(f"""
        sem = space.signaler("s")
        signal.signal(signal.SIGUSR1, lambda *_: {handler})
        try:
            print(sem.wait())
        except shmsync.Error as error:
            print(type(error).__name__)
    """)
    daemon.await_waits(1)
    child.process.send_signal(signal.SIGUSR1)
    assert [child.line(), child.wait()] == [outcome, 0]


@pytest.mark.parametrize(
    ("work", "is_free"),
    [
        ("once.call(int); once.reset()", "once.call(int, timeout=0) == 0"),
        ("with lock: pass", "not lock.locked()"),
        ("with lock.hold(): pass", "not lock.locked()"),
        ("with rlock: pass", "not rlock.locked()"),
        ("with out.reserve(1): inp.poll() and inp.recv()", "out.poll()"),
        ("with out.send([1]) or inp.borrow(): pass", "not out.send(1) and inp.poll()"),
        ("with jobs.put(1) or jobs.take(): pass", "jobs.get(0) if jobs.poll() else caller.poll()"),
    ],
)
def test_an_interrupt_at_any_moment_strands_nothing(work, is_free):
    child = Child(f"""
        once, lock, rlock = space.once("o"), space.lock("l"), space.rlock("r")
        out, inp = space.channel_writer("c"), space.channel_reader("c")
        jobs, caller = space.queue("q", 1, worker=True), space.queue("q")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 1e-4)
        for round in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + round * 1e-7)
                while True:
                    {work}
            except KeyboardInterrupt:
                pass
            assert {is_free}
    """)
    assert child.wait() == 0
