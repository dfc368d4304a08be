"""Objects pass to the children of multiprocessing."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap

import pytest
from rig import Child, Daemon

import shmsync

WORKERS = 3


@pytest.fixture(params=["fork", "spawn", "forkserver"])
def context(request):
    return multiprocessing.get_context(request.param)


def run_all(context, target, *args, count=1, meanwhile=lambda: None):
    children = [context.Process(target=target, args=args) for _ in range(count)]
    for child in children:
        child.start()
    meanwhile()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def relay(inp, out, work, jobs, ready):
    assert ready.wait()
    with work.take() as job:
        job.reply(inp.recv())
    jobs.put("from the child")
    out.send("from the child")


def test_ends_and_workers_that_the_parent_opened_are_the_childs_once_it_uses_them(space, context):
    down, up = space.channel_writer("down"), space.channel_reader("up")
    given = space.channel_reader("down"), space.channel_writer("up"), space.queue("q", worker=True)
    jobs, results, ready = space.queue("q"), space.queue("r", worker=True), space.event("e")

    def converse():
        down.send("from the parent")
        ready.set()
        assert jobs.call(1) == "from the parent"
        assert [results.get(), *up] == ["from the child"] * 2

    assert run_all(context, relay, *given, space.queue("r"), ready, meanwhile=converse) == [0]
    for use in lambda: jobs.call(1), lambda: down.send(1):
        with pytest.raises(shmsync.ClosedError):
            use()


def is_busy(out):
    with pytest.raises(shmsync.BusyError, match="is test "):
        out.send("second")


def test_an_end_that_the_parent_has_used_stays_its_own(space):
    out, inp = space.channel_writer("c"), space.channel_reader("c")
    out.send(1)
    assert run_all(multiprocessing.get_context("fork"), is_busy, out) == [0]
    out.send(2)
    assert [inp.recv(), inp.recv()] == [1, 2]


def test_a_forked_child_leaves_its_parents_jobs_and_calls_alone():
    child = Child("""
        work = space.queue("q", worker=True)
        parts, job = work.stream(1), work.take()
        if not os.fork():
            for use in parts.__next__, lambda: job.reply("child"):
                try:
                    use()
                except shmsync.ClosedError:
                    print("closed")
            with job:
                work.put(2)
            sys.exit(work.close())
        os.wait()
        job.reply("parent")
        print(*parts, work.get())
    """)
    assert [child.line() for _ in range(3)] == ["closed", "closed", "parent 2"]


def work(go, done, barrier, lock, rlock, once, buffer, ranks):
    assert go.wait() == 2, "it starts at its parent's cursor"
    ranks.add(1 << barrier.wait())
    for _ in range(200):
        with lock:
            buffer.buf.cast("q")[0] += 1
        with rlock, rlock:
            buffer.buf.cast("q")[1] += 1
    assert once.call(os.getpid) != os.getppid()
    done.signal()


def test_every_kind_of_object_works_in_a_child(space, context):
    go, done = space.signaler("go"), space.signaler("done", WORKERS + 1)
    buffer, ranks = space.buffer("b", 16, writable=True), space.atomic("ranks")
    lock = space.lock("l")
    go.signal(2)
    go.wait()
    lock.acquire()
    objects = (space.barrier("bar", WORKERS), lock, space.rlock("r"), space.once("o"))
    codes = run_all(
        context, work, go, done, *objects, buffer, ranks, count=WORKERS, meanwhile=lock.release
    )
    assert codes == [0] * WORKERS
    assert (list(buffer.buf.cast("q")), ranks.load()) == ([200 * WORKERS] * 2, 2**WORKERS - 1)
    assert (done.value, done.broken) == (WORKERS, False)
    assert [member.label for member in space.members()] == ["test"]


def meddle(space, lock, signaler):
    assert not lock.is_locked
    with pytest.raises(ValueError, match="does not hold"):
        lock.release()
    with pytest.raises(shmsync.BusyError):
        signaler.signal()
    signaler.close()
    space.detach()


def test_a_child_has_none_of_its_parents_roles(context):
    with shmsync.attach(vital=True) as space:
        lock, signaler = space.lock("l"), space.signaler("s")
        with lock:
            assert run_all(context, meddle, space, lock, signaler) == [0]
            assert lock.locked()
        signaler.signal()
        with pytest.raises(TimeoutError):
            signaler.wait_value(2, 0)


def describe(atomic):
    atomic.add()
    return os.getpid(), [m.pid for m in atomic.space.members()].count(os.getpid()), atomic


def test_a_pools_worker_is_one_member_however_many_tasks_it_gets(space, context):
    atomic = space.atomic("a")
    pool = context.Pool(2)
    results = pool.map(describe, [atomic] * 20, chunksize=1)
    pool.close()
    pool.join()
    assert {(count, returned) for _, count, returned in results} == {(1, atomic)}
    assert atomic.load() == 20


def test_a_copy_does_not_start_afresh_after_its_parent_has_failed():
    parent = shmsync.attach(label="parent")
    copy = pickle.dumps(parent.semaphore("s"))
    parent.abandon("lost")
    with pytest.raises(shmsync.PeerDiedError, match=r"parent .* lost"):
        pickle.loads(copy).wait()


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("Semaphore", (1, 0)),
        ("Once", ()),
        ("Lock", (2,)),
        ("RLock", (None,)),
        ("FileLock", (None,)),
        ("Barrier", (2,)),
        ("Atomic", ()),
        ("Buffer", (None,)),
    ],
)
def test_a_pickle_of_the_first_release_loads(space, kind, arguments):
    """It is put together in the text protocol, which spells out the names that must stay."""

    def call(module, *values):
        return b"c%s\n_rebuild\n(%stR" % (module, b"".join(values))

    def plain(*values):
        return b"".join(pickle.dumps(value, 0)[:-1] for value in values)

    terms = (space.name, os.fsencode(space.dir), "old", False, None, 5, None)
    old_space = call(b"shmsync._space", plain(terms, os.urandom(16)))
    head = b"cshmsync\n%s\n%s" % (kind.encode(), plain(os.urandom(16), (0, 0)))
    tail = b"(%s%st" % (old_space, plain("x", 0, *arguments))
    copy = pickle.loads(call(b"shmsync._object", head, tail) + b".")
    with copy.space, copy:
        assert (type(copy).__name__, copy.name, copy.space.label) == (kind, "x", "old/child")


def in_another_process(pickled, code):
    prelude = f"import pickle; copies = pickle.loads({pickled!r})\n"
    child = Child(prelude + textwrap.dedent(code), attach=None)
    return child.line()


def test_a_copy_is_the_same_object_whatever_became_of_its_name(space):
    lock, signaler, barrier = (
        space.lock("l"),
        space.signaler("s"),
        space.barrier("b", 2, renew=True),
    )
    waiter = space.semaphore("s")
    pickled = pickle.dumps((lock, waiter, barrier))
    lock.acquire()
    space.unlink("l")
    barrier.abort("early")
    signaler.abort("old")
    signaler.renew()
    code = """
        lock, waiter, barrier = copies
        reasons = []
        for thing in waiter, barrier:
            try:
                thing.wait()
            except shmsync.AbortedError as error:
                reasons.append(error.fault.reason)
        print(lock.acquire(False), *reasons)
    """
    assert in_another_process(pickled, code) == "False old early"


def test_a_copy_of_an_object_that_is_gone_says_so():
    with shmsync.attach() as parent:
        pickled = pickle.dumps(parent.atomic("a"))
    with pytest.raises(shmsync.ClosedError, match="'a' that this process was handed is no more"):
        (copy := pickle.loads(pickled)).load()
    copy.space.detach()


def test_a_copy_of_a_signaler_can_be_awaited_while_it_first_signals(space):
    code = """
        import asyncio

        async def main():
            waiting = asyncio.ensure_future(copies.wait_async())
            await asyncio.sleep(0)
            copies.signal()
            print(await waiting)

        asyncio.run(main())
    """
    assert in_another_process(pickle.dumps(space.signaler("s", 2)), code) == "1"


@pytest.mark.parametrize("with_parent", [False, True])
def test_a_barrier_serves_one_set_of_children_after_another(space, context, with_parent):
    barrier = space.barrier("b", 2 + with_parent)
    for _ in range(3):
        meanwhile = barrier.wait if with_parent else lambda: None
        assert run_all(context, barrier.wait, count=2, meanwhile=meanwhile) == [0, 0]
        assert not barrier.broken
    if with_parent:
        with pytest.raises(shmsync.ClosedError, match="left it"):
            barrier.wait()


def test_a_second_set_by_name_meets_too_and_hears_of_its_own_death(space):
    code = "barrier = space.barrier('b', 2, {}); print(); input(); barrier.wait()"
    barrier = space.barrier("b", 2)
    for _ in range(2):
        ranks = [Child(code.format(rank)) for rank in range(2)]
        for step in Child.line, Child.proceed:
            [step(rank) for rank in ranks]
        assert [rank.wait() for rank in ranks] == [0, 0]
    victim = Child(code.format(0))
    victim.line()
    victim.kill()
    with pytest.raises(shmsync.PeerDiedError):
        barrier.wait()
    assert barrier.broken


def test_one_call_expects_a_process_whatever_it_calls_itself(space, context):
    ready = space.atomic("a")
    process = context.Process(target=ready.add)
    with pytest.raises(shmsync.UsageError, match="has been started"):
        space.expect(process)
    process.start()
    space.expect(process)
    code = "import shmsync; input(); shmsync.attach(label='own')"
    with subprocess.Popen(f'{sys.executable} -c "{code}"; true', shell=True, stdin=-1) as wrapped:
        space.expect(wrapped)
        wrapped.communicate(b"\n")
    process.join()
    space.expect(wrapped)
    with subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=-1) as failing:
        space.expect(failing)
    with pytest.raises(shmsync.PeerDiedError, match=rf"sh \(pid {failing.pid}\) .* never attached"):
        space.semaphore("s").wait()


def as_other_user(space):
    os.setuid(61001)
    try:
        sys.exit(not space.lock("l").acquire(False) and 10)
    except shmsync.UsageError as error:
        sys.exit(20 if "runs as uid 61001" in str(error) and "by uid 0" in str(error) else 1)


@pytest.mark.skipif(os.geteuid(), reason="needs root")
@pytest.mark.parametrize(
    ("mode", "shared", "code"), [(0o700, False, 20), (0o755, False, 20), (0o755, True, 10)]
)
def test_a_child_that_changes_its_user_is_in_its_parents_space_or_is_told(
    daemon, mode, shared, code
):
    daemon.dir.parent.chmod(mode)
    if shared:
        daemon.configure(shared_spaces={"default": {"users": [0, 61001]}})
    with shmsync.attach(spawn=True) as space, space.lock("l"):
        assert run_all(multiprocessing.get_context("fork"), as_other_user, space) == [code]


def test_a_child_for_which_the_directory_leads_to_another_daemon_is_told(daemon):
    other = Daemon(daemon.dir.with_name("other"))
    other.start()
    link = daemon.dir.with_name("link")
    link.symlink_to(daemon.dir)
    with shmsync.attach(dir=link) as space:
        link.unlink()
        link.symlink_to(other.dir)
        code = """
            try:
                copies.lock("l")
            except shmsync.NotFoundError as error:
                print(error)
        """
        answer = in_another_process(pickle.dumps(space), code)
    other.finish()
    assert "is not the one that this process was handed" in answer
