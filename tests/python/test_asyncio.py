"""Every wait can be awaited and cancelled, on asyncio and on uvloop."""

import asyncio
import os
import sys

import numpy
import pytest
import uvloop
from rig import Child

import shmsync


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


async def started(coroutine):
    """Returns the task once it waits."""
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0)
    assert not task.done()
    return task


async def cancel_as_it_completes(space, task):
    """The task has been woken, and is cancelled before it runs."""
    space._dispatcher().drain()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def waits_of(space):
    """Each stays pending until HOLDER proceeds."""
    sem, once = space.semaphore("s"), space.once("o")
    return [
        sem.wait_async,
        lambda timeout: sem.wait_value_async(2, timeout),
        lambda timeout: shmsync.wait_any_async([space.semaphore("t"), (sem, 2)], timeout),
        lambda timeout: shmsync.wait_all_async([space.semaphore("s"), (sem, 2)], timeout),
        once.wait_async,
        once.begin_async,
        lambda timeout: once.call_async(lambda: "other", timeout=timeout),
        lambda timeout: space.once("old").wait_dropped_async(1, timeout),
        space.buffer("b").wait_async,
        lambda timeout: space.buffer("b").create_async(4, timeout=timeout),
        lambda timeout: space.lock("l").hold_async(timeout).__aenter__(),
        space.barrier("bar", 2, 0).wait_async,
    ]


HOLDER = """
    space.once("old").call(lambda: 1)
    sem, lock = space.signaler("s"), space.lock("l")
    attempt, draft = space.once("o").begin(), space.buffer("b").begin()
    barrier = space.barrier("bar", 2, 1)
    with lock:
        print(); input()
    sem.signal(2)
    attempt.publish("value")
    space.once("old").reset()
    draft.allocate(4).write(b"data")
    draft.publish()
    barrier.wait()
    input()
"""


def test_every_wait_times_out_is_cancelled_and_then_completes(space, daemon, run):
    holder = Child(HOLDER)
    holder.line()

    async def main():
        waits = waits_of(space)
        for wait in waits:
            with pytest.raises(shmsync.TimeoutError, match="timed out at"):
                await wait(0.002)
            task = await started(wait(None))
            task.cancel()
            await asyncio.wait([task])
        await asyncio.sleep(0)
        assert not daemon.entries("waits")

        tasks = [await started(wait(None)) for wait in waits]
        holder.proceed()
        return await asyncio.gather(*tasks)

    results = run(main())
    assert results[:8] == [1, None, 1, None, "value", None, "value", None]
    assert (results[8].read(), results[9].read()) == (b"data", b"data")
    assert (results[10].number, results[11]) == (0, 0)


@pytest.mark.parametrize("kind", ["rlock", "filelock", "begin", "tensors", "watch"])
def test_the_other_waits_are_cancelled_and_then_complete(space, peer, run, kind):
    held, draft = peer.lock("l"), peer.buffer("b").begin()
    weights = {"w": numpy.ones(1)}
    held.acquire()
    wait, end = {
        "rlock": (space.rlock("l").acquire_async, held.release),
        "filelock": (space.filelock("l").acquire_async, held.release),
        "begin": (space.buffer("b").begin_async, draft.fail),
        "tensors": (lambda: space.buffer("b").tensors_async(lambda: weights), draft.fail),
        "watch": (space.watch().next_async, peer.detach),
    }[kind]

    async def main():
        task = await started(wait())
        task.cancel()
        await asyncio.wait([task])
        task = await started(wait())
        end()
        return await task

    assert run(main())


def test_a_detach_ends_every_awaited_wait(space, run):
    Child(HOLDER).line()

    async def main():
        tasks = [await started(wait(None)) for wait in [*waits_of(space), space.watch().next_async]]
        space.detach()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert {type(result) for result in run(main())} == {shmsync.ClosedError}


def test_a_late_cancellation_loses_no_signal_attempt_or_round(space, peer, run):
    async def main():
        sem = space.semaphore("s")
        task = await started(sem.wait_async())
        peer.signaler("s").signal()
        await cancel_as_it_completes(space, task)
        assert await sem.wait_async(0) == 1

        attempt, once = peer.once("o").begin(), space.once("o")
        task = await started(once.begin_async())
        attempt.fail()
        await cancel_as_it_completes(space, task)
        assert peer.once("o").begin(0).number == 2

        mine, theirs = space.barrier("b", 2, 0), peer.barrier("b", 2, 1)
        task = await started(mine.wait_async())
        theirs.wait(0)
        await cancel_as_it_completes(space, task)
        assert (await mine.wait_async(0), mine.n_waiting) == (0, 0)

    run(main())


def test_a_late_cancellation_returns_the_permit_with_the_news_of_a_death(space, peer, run):
    async def main():
        failing = shmsync.attach(label="failing")
        failing.lock("l").acquire()
        task = await started(space.lock("l").acquire_async())
        failing.abandon("why")
        await cancel_as_it_completes(space, task)
        with peer.lock("l").hold(0) as permit:
            assert permit.owner_died.reason == "why"

    run(main())


def test_late_cancellations_leave_each_permit_and_attempt_its_own_news(space, peer, run):
    async def main():
        failing = [shmsync.attach(label=label) for label in "ab"]
        for member in failing:
            member.lock("l", 2).acquire()
        unfinished = failing[0].once("o").begin()
        pool = space.lock("l", 2)
        waits = pool.acquire_async, pool.acquire_async, space.once("o").begin_async
        tasks = [await started(wait()) for wait in waits]
        for member in failing:
            member.abandon()
        space._dispatcher().drain()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        with peer.lock("l", 2).hold(0) as first, peer.lock("l", 2).hold(0) as second:
            assert [first.owner_died.label, second.owner_died.label] == ["a", "b"]
        with peer.once("o").begin(0) as attempt:
            assert (attempt.number, attempt.owner_died.label) == (unfinished.number + 1, "a")

    run(main())


def test_a_task_that_has_been_woken_owns_nothing_until_it_runs(space, peer, run):
    async def main():
        lock, once, held = space.lock("l"), space.once("o"), peer.lock("l")
        attempt = held.acquire() and peer.once("o").begin()
        tasks = [await started(lock.acquire_async()), await started(once.call_async(int))]
        held.release()
        attempt.fail()
        space._dispatcher().drain()
        with lock.hold(60):
            assert once.call(lambda: 7, timeout=60) == 7
            await asyncio.sleep(0)
        assert await asyncio.gather(*tasks) == [True, 7]

    run(main())


@pytest.mark.parametrize("opener", ["lock", "rlock", "filelock"])
def test_a_wait_that_would_hold_up_the_task_that_has_the_lock_is_refused(space, run, opener):
    make = getattr(space, opener)

    async def intrude():
        with make("l"):
            pass

    async def main():
        async with make("l"):
            with pytest.raises(shmsync.DeadlockError, match="thread"):
                await asyncio.ensure_future(intrude())
            with pytest.raises(shmsync.DeadlockError, match="task"):
                async with make("l"):
                    pass

    run(main())


def test_tasks_share_a_pool_and_each_gives_back_its_own_permit(space, run):
    pool, inside = space.lock("pool", 3), set()

    async def work(turns):
        async with pool as number:
            assert number not in inside
            inside.add(number)
            for _ in range(turns):
                await asyncio.sleep(0)
            inside.remove(number)
            return number

    async def main():
        return await asyncio.gather(*(work(n % 7) for n in range(60)))

    assert set(run(main())) == {0, 1, 2}
    assert pool.get_value() == 3


def test_other_tasks_wait_for_an_initialiser_and_its_own_task_may_not(space, run):
    runs = []

    @space.once("o")
    async def value():
        runs.append(1)
        with pytest.raises(shmsync.DeadlockError, match="task"):
            await space.once("o").wait_async()
        with pytest.raises(shmsync.DeadlockError, match="thread"):
            space.once("o").wait()
        await asyncio.sleep(0)
        return 7

    async def main():
        return await asyncio.gather(value(), value(), value())

    assert (run(main()), runs) == ([7, 7, 7], [1])


def test_a_reentrant_lock_belongs_to_its_task(space, run):
    async def main():
        lock = space.rlock("l")

        async def intrude():
            return await lock.acquire_async(0)

        async with lock, lock:
            assert not await asyncio.ensure_future(intrude())
        assert await asyncio.wait_for(lock.acquire_async(), 100)
        lock.release()
        assert not lock.locked()

    run(main())


def test_a_death_reaches_an_awaited_wait_and_a_watch(space, run):
    child = Child("space.signaler('s'); print(); input()")
    child.line()

    async def main():
        with space.watch() as watch:
            waiting = await started(space.semaphore("s").wait_async())
            watching = await started(anext(watch))
            child.kill()
            with pytest.raises(shmsync.PeerDiedError, match="child"):
                await waiting
            assert (await watching).change == "died"

    run(main())


def test_loops_that_have_ended_leave_no_pollers(space, run):
    async def main():
        with pytest.raises(TimeoutError):
            await space.semaphore("s").wait_async(0)
        return len(os.listdir("/proc/self/fd"))

    counts = [run(main()) for _ in range(5)]
    assert counts[1:] == [counts[1]] * 4


def test_a_plain_with_block_in_a_task_gives_back_its_own_permit(space, run):
    pool = space.lock("pool", 2)

    async def hold(leave):
        with pool:
            await leave.wait()

    async def main():
        events = [asyncio.Event(), asyncio.Event()]
        tasks = [await started(hold(event)) for event in events]
        events[0].set()
        await tasks[0]
        with pool as number:
            assert number == 0
        events[1].set()
        await tasks[1]

    run(main())


def test_tasks_that_share_a_cursor_get_every_signal_in_turn_whoever_gives_up(space, peer, run):
    async def main():
        sem, signaler = space.semaphore("s"), peer.signaler("s")
        tasks = [await started(sem.wait_async()) for _ in range(8)]
        for place in 4, 2, 0:
            tasks.pop(place).cancel()
        signaler.signal()
        await cancel_as_it_completes(space, tasks.pop(0))
        assert await tasks.pop(0) == 1

        signaler.signal(2)
        signaler.abort()
        *signals, last = await asyncio.gather(*tasks, return_exceptions=True)
        assert (signals, type(last)) == ([2, 3], shmsync.AbortedError)

    run(main())


@pytest.mark.parametrize("kind", ["cursor", "value", "lock", "watch"])
def test_one_wait_ends_without_stirring_the_others(space, peer, run, kind):
    sem, lock, watch = space.signaler("s"), space.lock("l"), space.watch()
    lock.acquire()
    wait, end_one = {
        "cursor": (lambda _: sem.wait_async(), sem.signal),
        "value": (lambda n: sem.wait_value_async(n + 1), sem.signal),
        "lock": (lambda _: lock.acquire_async(), lock.release),
        "watch": (lambda _: watch.next_async(), peer.detach),
    }[kind]

    async def main():
        tasks = [await started(wait(n)) for n in range(500)]
        calls = []
        sys.setprofile(lambda *event: calls.append(event[1]))
        try:
            tasks.pop().cancel()
            end_one()
            await tasks[0]
            await asyncio.sleep(0)
        finally:
            sys.setprofile(None)
        assert 0 < calls.count("call") < len(tasks)

    run(main())
