"""Misuse raises or is put off, and never crashes."""

import math
import pickle
import random

import pytest
from rig import Child, in_thread

import shmsync

WAITS = {
    "semaphore": (lambda s: s.semaphore("x"), lambda o: o.wait()),
    "any": (lambda s: s.semaphore("x"), lambda o: shmsync.wait_any([o, (o, 5)])),
    "once": (lambda s: s.once("x"), lambda o: o.wait()),
    "buffer": (lambda s: s.buffer("x"), lambda o: o.wait()),
    "lock": (lambda s: s.lock("x"), lambda o: o.acquire() and o.acquire()),
    "barrier": (lambda s: s.barrier("x", 2), lambda o: o.wait()),
    "event": (lambda s: s.event("x"), lambda o: o.wait()),
    "reader": (lambda s: s.channel_reader("x"), lambda o: o.recv()),
    "writer": (lambda s: s.channel_writer("x"), lambda o: [o.send(bytes(3 << 20)) for _ in "12"]),
    "caller": (lambda s: s.queue("x"), lambda o: o.call(1)),
    "worker": (lambda s: s.queue("x", worker=True), lambda o: o.take_batch(2)),
}


@pytest.mark.parametrize("kind", WAITS)
@pytest.mark.parametrize("whole_space", [False, True])
def test_a_close_ends_another_threads_wait_and_every_later_call(space, daemon, kind, whole_space):
    opener, wait = WAITS[kind]
    thing = opener(space)
    waiting = in_thread(wait, thing)
    daemon.await_waits(1)
    (space if whole_space else thing).close()
    with pytest.raises(shmsync.ClosedError):
        waiting.result()
    for use in (wait, pickle.dumps):
        with pytest.raises(shmsync.ClosedError, match="'x' has been closed"):
            use(thing)
    thing.close()
    assert repr(thing).endswith(" closed>")


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda s: s.semaphore(""), ValueError, "is empty"),
        (lambda s: s.semaphore("a\nb"), ValueError, "control character"),
        (lambda s: s.semaphore("a\0b"), ValueError, "null"),
        (lambda s: s.semaphore("x" * 256), ValueError, "longer than 255"),
        (lambda s: s.semaphore(5), TypeError, "str"),
        (lambda s: s.semaphore("s").signal(), ValueError, "Space.signaler"),
        (lambda s: s.semaphore("s").abort(), ValueError, "only a signaler"),
        (lambda s: s.semaphore("s").wait(-1), ValueError, "0 seconds or more"),
        (lambda s: s.semaphore("s").wait(math.nan), ValueError, "0 seconds or more"),
        (lambda s: s.semaphore("s").wait("1"), TypeError, "real number"),
        (lambda s: s.semaphore("s").wait(1, 2), TypeError, "at most 1"),
        (lambda s: s.semaphore("s").wait(timeot=1), TypeError, "timeot"),
        (lambda s: s.semaphore("s").wait_value(), TypeError, "'value' is missing"),
        (lambda s: s.semaphore("s").wait_value(2**62), ValueError, "no semaphore passes"),
        (lambda s: s.semaphore("s", renew=True), ValueError, "bound=True"),
        (lambda s: s.semaphore("s").signal_stream(0), ValueError, "register"),
        (lambda s: s.signaler("s").signal(-1), ValueError, "not between 0"),
        (lambda s: s.signaler("s", 0), ValueError, "signalers must be 1"),
        (lambda s: (s.signaler("s"), s.signaler("s")), shmsync.BusyError, "signalers=None"),
        (lambda s: s.lock("l", 2**32 + 1), ValueError, "permits must be 1 to 1024"),
        (lambda s: (s.lock("l"), s.once("l")), ValueError, "of kind lock, not once"),
        (lambda s: s.barrier("b", 2, 2), ValueError, "rank must be 0 to 1"),
        (lambda s: (s.barrier("b", 2), s.barrier("b", 3)), ValueError, "2 ranks, not 3"),
        (lambda s: s.atomic("a").store(2**64), ValueError, "not between 0"),
        (lambda s: s.once("o", persist=True, transient=True), ValueError, "both persist=True and"),
        (
            lambda s: (s.once("o", persist=True), s.once("o", transient=True)),
            ValueError,
            "is persist=True, not transient=True",
        ),
        (
            lambda s: shmsync.attach(vital=True, observer=True),
            ValueError,
            "vital=True and observer",
        ),
        (lambda s: s.buffer("b", 0), ValueError, "at least 1 byte"),
        (lambda s: s.buffer("b", 2**60), shmsync.Error, "more than this machine has"),
        (lambda s: s.buffer("b", device="tpu"), ValueError, "'cuda:N'"),
        (lambda s: s.buffer("b").memory, TimeoutError, "nobody is initialising"),
        (lambda s: s.buffer("b", 8).memory.slice(4, 5), ValueError, "do not fit in 8"),
        (lambda s: memoryview(shmsync.Memory()), BufferError, "not mapped"),
        (lambda s: s.channel_writer("c", 0), ValueError, "readers must be 1 to 1024"),
        (lambda s: s.channel_writer("c", capacity=0), ValueError, "capacity must be 1 to"),
        (lambda s: s.channel_writer("c").recv(), ValueError, "cannot receive"),
        (lambda s: s.channel_writer("c").borrow().__enter__(), ValueError, "cannot receive"),
        (lambda s: s.channel_reader("c").send(1), ValueError, "cannot send"),
        (lambda s: s.channel_writer("c").send(), TypeError, "'message' is missing"),
        (lambda s: s.channel_writer("c").reserve(-1), ValueError, "not between 0"),
        (lambda s: s.channel_writer("c").reserve(2**64 - 1).__enter__(), ValueError, "limit"),
        (lambda s: memoryview(s.channel_writer("c").reserve(1)), BufferError, "`with`"),
        (lambda s: (s.channel_writer("c"), s.channel_reader("c", 1)), ValueError, "0 to 0, not 1"),
        (lambda s: (s.channel_reader("c"), s.channel_reader("c")), shmsync.BusyError, "test"),
        (lambda s: s.queue("q").take(), ValueError, "worker=True"),
        (lambda s: s.queue("q").call(1, -1), ValueError, "0 seconds or more"),
        (lambda s: s.queue("q", grace=-1), ValueError, "0 seconds or more"),
        (lambda s: s.queue("q", attempts=256), ValueError, "attempts must be 1 to 255"),
        (lambda s: (s.queue("q", 4), s.queue("q", 5)), ValueError, "4 slots, not 5"),
        (lambda s: s.queue("q", worker=True).take_batch(0), ValueError, "batch must be 1"),
        (lambda s: s.queue("q", worker=True).take_batch(1, -1), ValueError, "0 seconds or more"),
        (lambda s: shmsync.Job().reply(1), ValueError, "is over"),
        (lambda s: s.event("e").wait(math.nan), ValueError, "0 seconds or more"),
        (lambda s: shmsync.wait_any([]), ValueError, "1 to 1024 targets"),
        (lambda s: shmsync.wait_any([(s.once("o"), 1)]), TypeError, "Semaphore"),
        (lambda s: shmsync.attach("none", join=True), LookupError, "join=True"),
        (lambda s: shmsync.attach(dir="/no", connect_timeout=0), shmsync.NoDaemonError, "spawn="),
    ],
)
def test_bad_input_is_named(space, call, error, text):
    with pytest.raises(error, match=text):
        call(space)


@pytest.mark.parametrize("words", ["SHMSYNC_RENEW", "it's SHMSYNC_RENEW here"])
def test_the_users_own_words_are_not_respelt(space, words):
    space.signaler(words).abort(words)
    with pytest.raises(shmsync.AbortedError, match=f"'{words}' needs renew=True, .*: {words}"):
        space.signaler(words)

    space.once("o").begin().fail_for_good(words)
    with pytest.raises(shmsync.InitFailedError, match=words):
        space.once("o").wait()


def test_threads_may_close_renew_and_abort_under_each_other(space):
    current = [space.signaler("s", None)]

    def churn(seed):
        choose, done = random.Random(seed).choice, 0
        for _ in range(1500):
            sem = current[0]
            try:
                choose([sem.signal, sem.poll, sem.renew, sem.abort, sem.close, sem.__repr__])()
                sem.wait(0.0001)
            except shmsync.Error:
                if sem.closed:
                    try:
                        current[0] = space.signaler("s", None, renew=True)
                    except shmsync.BrokenError:
                        continue
            else:
                done += 1
        return done

    assert sum(thread.result() for thread in [in_thread(churn, seed) for seed in range(4)]) > 0


def test_a_program_may_end_while_its_threads_wait(space, daemon):
    child = Child("""
        import threading
        space.signaler("s")
        work = space.queue("q", worker=True)
        waits = space.semaphore("x").wait, space.once("o").wait, space.buffer("b").wait, work.take
        for wait in waits:
            threading.Thread(target=wait, daemon=True).start()
        input()
    """)
    daemon.await_waits(4)
    child.proceed()
    assert child.wait() == 0
    with pytest.raises(shmsync.ClosedError, match="child"):
        space.semaphore("s").wait()


def test_objects_that_are_dropped_are_closed(space, daemon):
    for _ in range(3):
        with space.lock("l"):
            assert daemon.object("l")["handles"] == 1
    assert daemon.object("l")["handles"] == 0


def test_every_public_name_has_a_docstring():
    for name in shmsync.__all__:
        thing = getattr(shmsync, name)
        assert thing.__doc__, name
        for attribute in dir(thing) if isinstance(thing, type) else ():
            member = getattr(thing, attribute)
            if not attribute.startswith("_") and (callable(member) or type(member) is property):
                assert member.__doc__, f"{name}.{attribute}"
