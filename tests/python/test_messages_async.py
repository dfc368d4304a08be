"""The awaitable forms of channels, queues and events, on asyncio and on uvloop."""

import asyncio
import contextlib

import pytest
import uvloop
from rig import Child
from test_asyncio import cancel_as_it_completes, started

import shmsync

pytestmark = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


async def enter(manager):
    async with manager as view:
        return len(view)


def waits_of(space):
    """Each takes a timeout, and stays pending."""
    out, inp = space.channel_writer("full", capacity=4096), space.channel_reader("empty")
    full, idle = space.queue("q", 1), space.queue("idle", worker=True)
    parts, job = full.stream(0), space.queue("q", worker=True).take()
    out.send(bytes(4080))
    for _ in range(1024):
        job.send(b"")
    return [
        out.wait_connected_async,
        lambda timeout: out.send_async(1, timeout),
        lambda timeout: enter(out.reserve_async(1, timeout)),
        inp.recv_async,
        lambda timeout: enter(inp.borrow_async(timeout)),
        lambda timeout: full.put_async(1, timeout),
        lambda timeout: full.call_async(1, timeout),
        lambda timeout: space.queue("unserved").call_async(1, timeout),
        lambda timeout: anext(space.queue("unserved").stream_async(1, timeout)),
        idle.take_async,
        idle.get_async,
        lambda timeout: idle.take_batch_async(2, 1, timeout),
        lambda timeout: job.send_async(1, timeout),
        lambda timeout, parts=parts: job.reply_async(1, timeout),
    ], [
        inp.poll_async,
        out.poll_async,
        full.poll_async,
        idle.poll_async,
        space.event("e").wait_async,
    ]


def test_each_wait_times_out_and_can_be_cancelled_and_leaves_nothing(space, daemon, run):
    async def main():
        raising, returning = waits_of(space)
        for timeout in 0, 0.001:
            for wait in raising:
                with pytest.raises(shmsync.TimeoutError):
                    await wait(timeout)
            assert [await wait(timeout) for wait in returning] == [False] * len(returning)
        for wait in raising + returning:
            await cancel_as_it_completes(space, await started(wait(None)))
        assert (daemon.entries("waits"), space.queue("unserved").qsize()) == ([], 0)

    run(main())


@pytest.mark.parametrize(
    ("end", "error"),
    [
        ("cancel", shmsync.CancelledError),
        ("abort", shmsync.AbortedError),
        ("detach", shmsync.ClosedError),
    ],
)
def test_each_wait_ends_with_its_space(space, run, end, error):
    async def main():
        raising, returning = waits_of(space)
        tasks = [await started(wait(None)) for wait in raising + returning]
        getattr(space, end)()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [error] * len(tasks)

    run(main())


def test_cancel_and_close_end_the_tasks_of_one_object(space, run):
    async def main():
        inp, work, spared = (
            space.channel_reader("c"),
            *(space.queue("q", worker=True) for _ in range(2)),
        )
        getting = await started(spared.get_async())
        for thing, wait in (inp, inp.recv_async), (work, work.take_async):
            task = await started(wait())
            thing.cancel()
            thing.cancel_clear()
            with pytest.raises(shmsync.CancelledError):
                await task
            task = await started(wait())
            thing.close()
            with pytest.raises(shmsync.ClosedError):
                await task
        await spared.put_async(1)
        assert await getting == 1

    run(main())


def test_a_task_that_is_cancelled_as_its_turn_comes_has_taken_and_sent_nothing(space, run):
    async def main():
        out, inp = space.channel_writer("c"), space.channel_reader("c")
        work = space.queue("q", 1, worker=True)
        for send, wait in (
            (out.send, inp.recv_async),
            (work.put, work.get_async),
            (out.send, lambda: enter(inp.borrow_async())),
        ):
            first, second = await started(wait()), await started(wait())
            send(b"xx")
            await cancel_as_it_completes(space, first)
            assert await second in (b"xx", 2)

        work.put("first")
        cancelled, putting = await started(work.put_async(1)), await started(work.put_async(2))
        work.get()
        await cancel_as_it_completes(space, cancelled)
        await putting
        await cancel_as_it_completes(space, await started(work.take_batch_async(2, linger=60)))
        with await work.take_async() as job:
            assert (job.message, job.attempt) == (2, 1)

    run(main())


def test_cancelling_a_task_cancels_its_job(space, peer, run):
    async def main():
        jobs, work = space.queue("q"), peer.queue("q", worker=True)
        for wait in jobs.call_async(1), anext(jobs.stream_async(1)):
            task = await started(wait)
            with await work.take_async() as job:
                await cancel_as_it_completes(space, task)
                assert job.cancelled
                await job.reply_async("discarded")

    run(main())


def test_tasks_take_turns_at_loans_and_none_waits_for_itself(space, run):
    async def main():
        out, inp = space.channel_writer("c"), space.channel_reader("c")
        await out.wait_connected_async()
        async with out.reserve_async(1) as view:
            sending = await started(out.send_async("second"))
            with pytest.raises(shmsync.DeadlockError):
                await out.send_async("third")
            view[:] = b"1"
        await sending
        async with inp.borrow_async() as view:
            receiving = await started(inp.recv_async())
            with pytest.raises(shmsync.DeadlockError):
                await inp.recv_async()
            assert view == b"1"
        assert await receiving == "second"
        asyncio.get_running_loop().call_soon(lambda: out.send("last") or out.close())
        assert [message async for message in inp] == ["last"]

    run(main())


def test_an_event_wakes_every_task_even_if_it_is_cleared_again(space, peer, run):
    async def main():
        tasks = [await started(space.event("e").wait_async()) for _ in range(10)]
        event = peer.event("e")
        event.set()
        event.clear()
        assert await asyncio.gather(*tasks) == [True] * 10

    run(main())


def test_thousands_of_calls_and_streams_at_once_with_some_cancelled(space, run):
    jobs = space.queue("q", 256)
    Child("""
        import asyncio
        async def answer(job):
            with job:
                number, parts = job.message
                for part in range(parts):
                    await job.send_async(part)
                await job.reply_async(number)
        async def main(work, tasks):
            while True:
                tasks += map(asyncio.create_task, map(answer, await work.take_batch_async(32)))
        asyncio.run(main(space.queue("q", worker=True), []))
    """)

    async def ask(number):
        if number % 10:
            return await jobs.call_async((number, 0))
        count = 3 if number else 3000
        async with contextlib.aclosing(jobs.stream_async((number, count))) as stream:
            *parts, reply = [part async for part in stream]
        assert parts == list(range(count))
        return reply

    async def main():
        tasks = [asyncio.create_task(ask(number)) for number in range(3000)]
        for number, task in enumerate(tasks):
            if number % 7 == 0 and number + 100 < len(tasks):
                tasks[number + 100].cancel()
            with contextlib.suppress(asyncio.CancelledError):
                assert await task == number
        assert sum(not task.cancelled() for task in tasks) > 2500
        for number in range(256):
            await jobs.put_async((number, 0), 60)

    run(main())
