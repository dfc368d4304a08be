"""Under gevent and eventlet a wait lets the thread's other greenlets run."""

import textwrap

import pytest
from rig import UNDER_ASAN, Child

pytestmark = pytest.mark.skipif(UNDER_ASAN, reason="ASan cannot follow a greenlet's stack")

LIBRARIES = {
    "gevent": """
        from gevent import monkey; monkey.patch_all()
        from gevent import sleep, spawn
        result = lambda greenlet: greenlet.get()
    """,
    "unpatched": """
        from gevent import sleep, spawn
        result = lambda greenlet: greenlet.get()
    """,
    "eventlet": """
        import warnings; warnings.simplefilter("ignore")
        import eventlet; eventlet.monkey_patch()
        from eventlet import sleep, spawn
        result = lambda greenlet: greenlet.wait()
    """,
}


@pytest.fixture(params=LIBRARIES)
def run(request):
    def run(code):
        return Child(
            textwrap.dedent(LIBRARIES[request.param]) + textwrap.dedent(code), "spin=float('inf')"
        )

    return run


def test_greenlets_take_turns_at_each_kind_of_lock(run):
    child = run("""
        for lock in space.lock("a"), space.rlock("b"), space.filelock("c"):
            inside = []
            def request():
                with lock:
                    inside.append(1); sleep(0.001); seen = len(inside); inside.pop()
                return seen
            print([result(greenlet) for greenlet in [spawn(request) for _ in range(4)]])
    """)
    assert [child.line() for _ in range(3)] == ["[1, 1, 1, 1]"] * 3


def test_every_wait_yields_to_the_greenlet_that_ends_it(run):
    child = run("""
        peer, watch = shmsync.attach(), space.watch()
        sem, once, old = space.signaler("s"), space.once("o"), space.once("old")
        attempt, draft = once.begin(), space.buffer("b").begin()
        old.call(int)
        waits = [spawn(wait) for wait in (
            space.semaphore("s").wait,
            lambda: shmsync.wait_any([space.semaphore("t"), (sem, 1)]),
            lambda: once.call(int),
            lambda: old.wait_dropped(1),
            lambda: len(space.buffer("b").wait()),
            space.barrier("bar", 2, 0).wait,
            lambda: watch.next().change,
        )]
        try:
            space.semaphore("never").wait(0.01)
        except TimeoutError:
            sem.signal(); attempt.publish(7); old.reset(); draft.allocate(4); draft.publish()
            peer.barrier("bar", 2, 1).wait(); peer.detach()
        print([result(wait) for wait in waits])
    """)
    assert child.line() == "[1, 1, 7, None, 4, 0, 'left']"


def test_a_killed_greenlet_takes_nothing_and_the_others_still_hear_of_a_death_or_a_detach(
    space, daemon, run
):
    holder = Child("space.lock('l').acquire(); print(); input()")
    holder.line()
    child = run("""
        def enter():
            with space.lock("l").hold() as permit:
                return permit.owner_died.pid
        def idle():
            try:
                space.semaphore("s").wait()
            except shmsync.ClosedError:
                return "closed"
        first, second, third = spawn(enter), spawn(enter), spawn(idle)
        sleep(0.01); first.kill(); print()
        print(result(second)); space.detach(); print(result(third))
    """)
    child.line()
    holder.kill()
    assert [child.line(), child.line()] == [str(holder.pid), "closed"]


def test_greenlets_that_share_a_broken_semaphore_all_renew_it(run):
    child = run("""
        signaler, shared = space.signaler("s"), space.semaphore("s")
        def work():
            try:
                shared.wait()
            except shmsync.AbortedError:
                shared.renew()
                return "renewed"
        greenlets = [spawn(work) for _ in range(3)]
        sleep(0)
        signaler.abort()
        signaler.renew()
        print(*map(result, greenlets))
    """)
    assert child.line() == "renewed renewed renewed"


def test_one_wait_ends_without_stirring_the_other_greenlets(run):
    child = run("""
        import greenlet
        shared, own, lock = space.signaler("s"), space.signaler("own0"), space.lock("l")
        lock.acquire()
        waits = [[spawn(wait) for wait in (
            shared.wait,
            space.semaphore(f"own{n}").wait,
            lock.acquire,
            space.once("o").wait,
            lambda: shmsync.wait_any([(shared, 2)]),
        )] for n in range(100)]
        sleep(0)
        switches = []
        greenlet.settrace(lambda *_: switches.append(1))
        shared.signal(); own.signal(); lock.release()
        print([result(wait) for wait in waits[0][:3]]); sleep(0); print(len(switches))
    """)
    assert child.line() == "[1, 1, True]"
    assert 0 < int(child.line()) < 100


def test_a_cancel_that_is_cleared_at_once_ends_the_wait_of_every_greenlet(run):
    child = run("""
        sem, lock = space.semaphore("s"), space.lock("l")
        lock.acquire()
        def attempt(wait):
            try:
                wait()
            except shmsync.CancelledError:
                return "cancelled"
        waits = 2 * [sem.wait, lock.acquire, lambda: shmsync.wait_all([sem])]
        greenlets = [spawn(attempt, wait) for wait in waits]
        sleep(0)
        space.cancel(); space.cancel_clear()
        print(*set(map(result, greenlets)))
    """)
    assert child.line() == "cancelled"


def test_every_wait_for_a_message_yields(run):
    child = run("""
        def outcome(wait, *arguments):
            try:
                return wait(*arguments)
            except shmsync.Error as error:
                return type(error).__name__

        out, ready = space.channel_writer("c", capacity=4096), space.event("e")
        def write():
            out.wait_connected()
            for number in range(200):
                out.send(number)
                with out.reserve(1) as view:
                    view[0] = number
            out.close()
        def read(inp):
            assert ready.wait() and inp.poll(None)
            for number in range(200):
                assert inp.recv() == number
                with inp.borrow() as view:
                    assert view[0] == number and outcome(inp.recv) == "DeadlockError"
            return list(inp)
        writer = spawn(write); sleep(0)
        reader = spawn(read, space.channel_reader("c")); sleep(0); ready.set()
        print(result(reader), result(writer), outcome(space.channel_reader("none").recv, 0.001))

        jobs, work = space.queue("q", 4), space.queue("q", worker=True)
        def serve():
            while True:
                with work.take_batch(3, linger=0.001) as batch:
                    for job in batch:
                        [job.send(part) for part in range(job.message[0])]
                        job.reply(job.message[1])
        killed = spawn(work.take); sleep(0); killed.kill()
        server = spawn(outcome, serve)
        calls = [spawn(jobs.call, (0, number)) for number in range(50)]
        print(list(map(result, calls)) == list(range(50)), len(list(jobs.stream((2000, 0)))))
        work.cancel()
        print(result(server))

        items = space.joinable_mp_queue("mp", 1)
        producer = spawn(lambda: [items.put(number) for number in range(3)] and items.join())
        print([(items.get(), items.task_done())[0] for _ in range(3)], result(producer))
    """)
    lines = ["[] None TimeoutError", "True 2001", "CancelledError", "[0, 1, 2] None"]
    assert [child.line() for _ in lines] == lines
