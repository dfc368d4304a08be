"""A release's package beside the present one in a space, in each role and under each daemon."""

import pytest
from builds import PRESENT
from packaging.version import Version
from remote import Remote, RemoteError

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]


@pytest.fixture(params=["old first", "new first"])
def pair(request, release, server):
    builds = (release, PRESENT) if request.param == "old first" else (PRESENT, release)
    return Remote(builds[0], "first"), Remote(builds[1], "second")


def test_every_kind_is_shared(daemon, pair):
    first, second = pair

    def wakes(wait, action):
        """The second sleeps in `wait` until the first acts. Returns the value of the wait."""
        second.send(wait)
        daemon.await_waits(1)
        first(action)
        return second.receive()

    first('signaler = space.signaler("semaphore"); lock = space.lock("lock"); lock.acquire()')
    second('semaphore, other = space.semaphore("semaphore"), space.semaphore("other")')
    wakes("semaphore.wait()", "signaler.signal()")
    second.send("_ = shmsync.wait_any([other, semaphore])")
    daemon.await_waits(2)
    first("signaler.signal()")
    second.receive()
    assert second("semaphore.value") == 2

    assert wakes('space.lock("lock").acquire()', "lock.release()")
    assert wakes('space.once("once").wait()', 'space.once("once").call(lambda: [1])') == [1]
    fill = 'space.buffer("buffer").create(2, lambda memory: memory.write(b"ok")) and None'
    assert wakes('bytes(space.buffer("buffer").wait())', fill) == b"ok"
    assert wakes('space.barrier("barrier", 2, 1).wait()', 'space.barrier("barrier", 2, 0).wait()')

    first('space.atomic("atomic").store(7)')
    assert second('space.atomic("atomic").load()') == 7
    first('import numpy; weights = space.tensors("tensors", lambda: {"w": numpy.arange(3)})')
    assert second('space.tensors("tensors")["w"].tolist()') == [0, 1, 2]
    assert first('file = space.filelock("/no/such/file"); bool(file.acquire())')
    with pytest.raises(RemoteError, match="Timeout"):
        second('space.filelock("/no/such/file").acquire(0)')


def test_a_contended_lock_excludes(pair):
    for rank, member in enumerate(pair):
        member.send(f"""
            lock, count = space.lock("lock"), space.atomic("count")
            barrier = space.barrier("barrier", 2, {rank})
            for _ in range(100):
                barrier.wait()
                for _ in range(10):
                    with lock:
                        seen = count.load()
                        os.sched_yield()
                        count.store(seen + 1)
            barrier.wait()
            count.load()
        """)
    assert [member.receive() for member in pair] == [2000, 2000]


def test_a_death_is_told_on_every_kind(daemon, pair):
    victim, survivor = pair
    victim("""
        signaler, barrier = space.signaler("semaphore"), space.barrier("barrier", 2, 0)
        lock, bound = space.lock("lock"), space.once("bound")
        lock.acquire()
        bound.call(lambda: b"mine", bound=True)
        attempts = space.once("once").begin(), space.buffer("buffer").begin()
    """)
    survivor('barrier = space.barrier("barrier", 2, 1); watch = space.watch()')
    survivor.send('space.semaphore("semaphore").wait()')
    daemon.await_waits(1)
    victim.kill()

    told = rf"PeerDiedError: .*first.*{victim.pid}"
    with pytest.raises(RemoteError, match=told):
        survivor.receive()
    with pytest.raises(RemoteError, match=told):
        survivor("barrier.wait()")
    for fault in (
        'space.lock("lock").hold().__enter__().owner_died',
        'space.once("once").begin().owner_died',
        'space.buffer("buffer").begin().owner_died',
        'space.once("bound").wait_dropped(1)',
        "watch.next().fault",
    ):
        assert survivor(f"fault = {fault}; fault.label, fault.pid") == ("first", victim.pid)


def test_a_released_pickle_loads(release):
    first, second = Remote(release, "old"), Remote(PRESENT)
    pickled = first('import pickle; atomic = space.atomic("atomic"); pickle.dumps(atomic)')
    second(f"import pickle; pickle.loads({pickled!r}).store(5)")
    assert first("atomic.load()") == 5


# The first release that has it; what its refusal names; code that uses it, and is then true.
ADDITIONS = [
    ("0.2.0", "only if it exists", 'len(space.buffer("buffer", create=False).wait()) == 1'),
    ("0.2.0", "replace the value", 'once.replace(b"new") and once.get() == b"new"'),
    ("0.2.0", "under any label", "space.expect(child) is None"),
    ("0.2.0", "kind of object", 'space.channel_writer("c").poll()'),
    ("0.2.0", "kind of object", 'not space.channel_reader("c").poll()'),
    ("0.2.0", "kind of object", 'space.queue("q").put(b"job") is None'),
    ("0.2.0", "kind of object", 'not space.event("e").is_set()'),
]


@pytest.mark.parametrize(("since", "words", "code"), ADDITIONS, ids=[row[1] for row in ADDITIONS])
def test_an_addition_says_what_to_upgrade_and_then_works(daemon, release, since, words, code):
    if Version(release.version) >= Version(since):
        pytest.skip("that release has it")
    daemon.replace(release.programs)
    member = Remote(PRESENT, "new")
    member("""
        import subprocess
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        once, lock, buffer = space.once("once"), space.lock("lock"), space.buffer("buffer", 1)
        once.call(lambda: b"old")
        lock.acquire()
    """)
    before = daemon.entries("members")

    with pytest.raises(
        RemoteError, match=f"NoDaemonError: .*too old to .*{words}.*upgrade shmsyncd"
    ):
        member(code)
    assert member('once.get(), space.atomic("after").load()') == (b"old", 0)
    assert daemon.entries("members") == before
    assert daemon.object("lock")["held"] == 1

    daemon.replace(PRESENT.programs)
    assert member(code) is True
