"""Onces, as calls and as decorators."""

import threading

import pytest
from rig import Child, in_thread

import shmsync


def never():
    pytest.fail("the initialiser ran again")


def test_one_of_many_processes_runs_the_decorated_function(space):
    code = """
        runs = space.atomic("runs")

        @space.once("config")
        def config(port):
            runs.add()
            return {"pid": os.getpid(), "port": port}

        print(); input()
        print(config(80))
    """
    children = [Child(code) for _ in range(4)]
    for step in (Child.line, Child.proceed):
        for child in children:
            step(child)
    assert {child.line() for child in children} == {str(space.once("config").wait())}
    assert space.atomic("runs").load() == 1


def test_an_exception_reaches_its_caller_and_the_next_one_tries(space, peer):
    with pytest.raises(ZeroDivisionError):
        space.once("o").call(lambda: 1 / 0)
    with pytest.raises(ValueError, match="limit is 4096"):
        space.once("o").call(lambda: bytes(5000))
    assert peer.once("o").call(lambda: None) is None
    assert space.once("o").call(never) is None
    assert space.once("o").generation == 3


def test_a_sticky_failure_reaches_everyone_until_a_reset(space, peer):
    with pytest.raises(ZeroDivisionError):
        space.once("o").call(lambda: 1 / 0, sticky=True)
    theirs = peer.once("o")
    with pytest.raises(shmsync.InitFailedError, match="ZeroDivisionError: division by zero"):
        theirs.call(never)
    assert theirs.reset()
    assert theirs.call(lambda: 5) == 5


def test_bytes_stay_bytes_even_if_they_look_like_a_pickle(space):
    for name, value in enumerate([b"", b"plain", b"\x93shmsync-pickle\0x"]):
        space.once(str(name)).call(lambda value=value: value)
        assert space.once(str(name)).get() == value


def test_a_waiter_takes_over_from_a_dead_initialiser_and_is_told(space, daemon):
    child = Child("space.once('o').call(lambda: (print(), input()))")
    child.line()
    beginning = in_thread(space.once("o").begin)
    daemon.await_waits(1)
    child.kill()
    with beginning.result() as attempt:
        assert (attempt.number, attempt.owner_died.pid) == (2, child.pid)
        attempt.publish("mine")
    assert space.once("o").begin() is None


def test_an_attempt_that_is_dropped_fails(space):
    once = space.once("o")
    once.begin()
    with pytest.raises(LookupError, match="no value yet"):
        once.get()
    assert once.begin(0).number == 2


def test_an_initialiser_cannot_wait_for_itself(space):
    with pytest.raises(shmsync.DeadlockError):
        space.once("o").call(lambda: space.once("o").call(never))


def test_an_initialiser_gets_the_gil_while_another_thread_waits(space, daemon):
    once, chosen = space.once("o"), threading.Event()

    def initialise():
        chosen.set()
        daemon.await_waits(1)
        return "done"

    first = in_thread(once.call, initialise)
    chosen.wait()
    assert (once.call(never), first.result()) == ("done", "done")


def test_a_reset_hands_the_value_to_one_caller(space, peer):
    mine, cleaned = space.once("o"), []
    mine.call(lambda: "old")
    dropping = in_thread(peer.once("o").wait_dropped, 1)
    assert [mine.reset(1, cleaned.append), mine.reset(1, cleaned.append)] == [True, False]
    assert (cleaned, dropping.result(), mine.call(lambda: "new")) == (["old"], None, "new")
    with pytest.raises(ZeroDivisionError):
        mine.reset(clean_up=lambda value: 1 / 0)
    assert mine.call(lambda: "newer") == "newer"


def test_a_bound_value_lasts_as_long_as_its_process(space):
    child = Child("space.once('o').call(os.getpid, bound=True); print(); input()")
    child.line()
    once = space.once("o")
    assert once.wait(0) == child.pid
    child.kill()
    assert once.wait_dropped(1).pid == child.pid


def test_a_value_is_replaced_in_one_step(space, peer):
    once = space.once("o")
    assert once.replace("first")
    reader = Child("""
        once, last = space.once("o"), 0
        print()
        while last != 300:
            value = once.get(), once.call(lambda: "reverted")
            assert "reverted" not in value
            last = value[1]
    """)
    reader.line()
    for version in range(1, 301):
        assert once.replace(version)
    assert reader.wait() == 0
    assert (once.replace("late", generation=300), once.replace("x", generation=301)) == (
        False,
        True,
    )
    assert peer.once("o").get() == "x"

    failed = space.once("failed")
    failed.begin().fail_for_good("no")
    assert (failed.replace(1), failed.get()) == (True, 1)
