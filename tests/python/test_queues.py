"""Queues."""

import asyncio
import contextlib
import pickle

import pytest
from rig import Child, eventually, in_thread

import shmsync


@pytest.fixture
def jobs(space):
    return space.queue("q", slots=8)


@pytest.fixture
def work(peer, jobs):
    return peer.queue("q", worker=True)


def holder(then="pass"):
    """A worker in another process, once it has a job."""
    child = Child(f"""
        with space.queue("q", worker=True).take() as job:
            {then}; print(job.attempt); input()
    """)
    child.attempt = int(child.line())
    return child


def test_put_call_and_stream(space, peer):
    jobs = space.queue("jobs", slots=1024, attempts=3)
    jobs.put("first", timeout=1)
    parts = jobs.stream("second")
    calling = in_thread(lambda: jobs.call("third", timeout=60))
    work = peer.queue("jobs", worker=True)
    assert repr(work).endswith(" slots=1024>")
    assert work.get(timeout=1) == "first"
    for message in "second", "third":
        with work.take(timeout=60) as job:
            assert (job.message, job.attempt, job.owner_died) == (message, 1, None)
            assert (job.cancelled, job.done) == (False, False)
            if message == "second":
                job.send("part")
                assert next(parts) == "part"
                job.send(None)
            job.reply(message.upper())
            assert job.done
    assert (list(parts), calling.result()) == ([None, "SECOND"], "THIRD")


def test_a_block_that_does_not_reply_finishes_the_job(jobs, work):
    calling = in_thread(jobs.call, 1)
    with work.take():
        pass
    parts = jobs.stream(2)
    with work.take() as job:
        job.send(b"")
    assert (calling.result(), list(parts)) == (None, [b""])
    for use in job.finish, job.fail, lambda: job.send(1), lambda: job.reply(1):
        with pytest.raises(shmsync.UsageError, match="is over"):
            use()
    with pytest.raises(TypeError, match="send its message"):
        pickle.dumps(job)


def test_a_call_whose_reply_comes_in_parts_says_so_and_cancels_the_job(jobs, work):
    calling = in_thread(jobs.call, 1)
    with work.take() as job:
        job.send(1)
        with pytest.raises(shmsync.UsageError, match="use stream"):
            calling.result()
        assert job.cancelled


def test_a_job_has_its_slot_until_its_reply_is_read(jobs, work, daemon):
    parts = jobs.stream("answered")
    work.take().reply("unread")
    for number in range(7):
        jobs.put(number)
    assert (jobs.poll(), work.poll(), jobs.qsize()) == (False, True, 7)
    with pytest.raises(shmsync.TimeoutError, match="is full"):
        jobs.call(7, 0.001)
    putting = in_thread(jobs.put, 7)
    daemon.await_waits(1)
    assert next(parts) == "unread"
    putting.result()
    assert [work.get() for _ in range(8)] == list(range(8))
    assert (jobs.poll(), work.poll()) == (True, False)


@pytest.mark.parametrize(("size", "ahead"), [(8, 1024), (1008, 64)])
def test_a_worker_can_be_only_so_far_ahead_of_the_caller(jobs, work, size, ahead):
    parts = jobs.stream(1)
    with work.take() as job:
        for _ in range(ahead):
            job.send(bytes(size), 0)
        with pytest.raises(shmsync.TimeoutError, match="not been read"):
            job.send(bytes(size), timeout=0.001)
        next(parts)
        job.reply(bytes(size), 0)
    assert len(list(parts)) == ahead


# ---- Failures ----


def test_a_job_that_fails_gives_its_text_and_is_not_tried_again(jobs, work):
    raised, failed, dropped = (jobs.stream(number) for number in range(3))
    job = work.take()
    job.send("sent")
    with pytest.raises(KeyError), job:
        raise KeyError("oops")
    work.take().fail("SHMSYNC_RENEW")
    work.take()
    assert next(raised) == "sent"
    for parts, text in (raised, "KeyError: 'oops'"), (failed, "SHMSYNC_RENEW"), (dropped, "drop"):
        with pytest.raises(shmsync.JobFailedError, match=text):
            next(parts)
    assert not work.poll()


def test_a_dead_workers_job_goes_to_the_front(jobs, work):
    parts = jobs.stream("first")
    jobs.put("second")
    victim = holder()
    victim.kill()
    eventually(lambda: jobs.qsize() == 2)
    with work.take() as job:
        assert (job.message, job.attempt, job.owner_died.pid) == ("first", 2, victim.pid)
        job.reply("done")
    assert list(parts) == ["done"]


def test_the_caller_hears_of_the_death_that_uses_up_the_attempts(space):
    jobs = space.queue("q", attempts=2, worker=True)
    calling = in_thread(jobs.call, "poison")
    for attempt in 1, 2:
        victim = holder()
        assert victim.attempt == attempt
        victim.kill()
    with pytest.raises(shmsync.PeerDiedError, match="attempt 2") as death:
        calling.result()
    assert death.value.fault.pid == victim.pid


def test_a_death_after_a_part_is_not_tried_again(jobs, work):
    parts = jobs.stream(1)
    holder("job.send('part')").kill()
    assert next(parts) == "part"
    with pytest.raises(shmsync.PeerDiedError, match="middle of the reply"):
        next(parts)
    assert not work.poll()


def test_calls_fail_from_the_last_workers_death_until_another_comes(space, jobs):
    jobs.put("stays")
    calling = in_thread(jobs.call, "waits for the first worker")
    holder().kill()
    for use in calling.result, lambda: jobs.call(1), lambda: [jobs.put(1) for _ in range(8)]:
        with pytest.raises(shmsync.PeerDiedError, match=r"last worker.*child"):
            use()
    with pytest.raises(shmsync.PeerDiedError):
        space.queue("q", grace=0.01).call(1)
    assert space.queue("q", worker=True).get() == "stays"


def test_a_grace_rides_out_the_restart_of_a_lone_worker(space):
    calling = in_thread(space.queue("q", grace=60).call, 1)
    holder().kill()
    space.queue("q", worker=True).take().reply(2)
    assert calling.result() == 2


@pytest.mark.parametrize(
    ("ending", "attempt"),
    [
        ("work.close()", 1),
        ("space.detach()", 1),
        ("sys.exit()", 1),
        ("space.abandon('ill')", 2),
        ("raise KeyError", 2),
        ("sys.exit(3)", 2),
    ],
)
def test_a_job_that_its_worker_ends_with_goes_to_another(jobs, work, ending, attempt):
    parts = jobs.stream(1)
    Child(f"work = space.queue('q', worker=True); job = work.take(); print(); {ending}").line()
    with work.take(10) as job:
        assert (job.attempt, job.owner_died is not None) == (attempt, attempt == 2)
    assert list(parts) == []


def test_a_close_after_a_part_gives_the_caller_closed_error(jobs, work):
    parts, job = jobs.stream(1), work.take()
    job.send("part")
    work.close()
    assert (next(parts), job.done) == ("part", True)
    with pytest.raises(shmsync.ClosedError, match="peer"):
        next(parts)


@pytest.mark.parametrize("ending", ["close", "detach", "abandon"])
def test_a_job_in_a_block_is_with_nobody_else_until_that_ends(space, peer, jobs, work, ending):
    other, parts = space.queue("q", worker=True), jobs.stream(1)
    with work.take() as job:
        getattr(work if ending == "close" else peer, ending)()
        assert not other.poll(0.05)
        if ending == "close":
            job.reply("done")
    if ending != "close":
        other.take().reply("done")
    assert list(parts) == ["done"]


# ---- Callers that give up ----


def test_a_job_that_is_given_up_before_it_is_taken_is_dropped(jobs, work):
    with pytest.raises(shmsync.TimeoutError, match="no worker has job"):
        jobs.call(1, 0.001)
    with pytest.raises(shmsync.TimeoutError):
        next(jobs.stream(2, 0))
    closed = jobs.stream(3)
    closed.close()
    jobs.stream(4)
    assert not work.poll()


@pytest.mark.parametrize("how", ["iterator", "queue", "space"])
def test_closing_cancels_a_stream_and_frees_its_worker(space, jobs, work, daemon, how):
    parts = jobs.stream(1)
    with work.take() as job:
        sending = in_thread(lambda: [job.send(b"") for _ in range(3000)])
        daemon.await_waits(1)
        with pytest.raises(shmsync.BusyError):
            job.finish()
        {"iterator": parts, "queue": jobs, "space": space}[how].close()
        sending.result(10)
        assert job.cancelled
        job.reply("discarded")
    if how != "iterator":
        with pytest.raises(shmsync.ClosedError):
            next(parts)


def test_a_dead_callers_job_is_cancelled(work):
    caller = Child("space.queue('q').call(1)")
    with work.take() as job:
        caller.kill()
        eventually(lambda: job.cancelled)
        job.reply(bytes(1 << 20))
    for number in range(8):
        work.put(number, 10)


def test_cancel_ends_the_waits_of_one_object_until_it_is_cleared(space, jobs, work, daemon):
    cancelled, spared = in_thread(jobs.call, 1), in_thread(space.queue("q").call, 2)
    with work.take_batch(2, linger=60) as batch:
        jobs.cancel()
        for use in cancelled.result, lambda: jobs.call(3):
            with pytest.raises(shmsync.CancelledError):
                use()
        for job in batch:
            assert job.cancelled == (job.message == 1)
            job.reply("done")
    assert spared.result() == "done"
    jobs.cancel_clear()
    jobs.put(4)
    assert work.get() == 4


# ---- Batches and threads ----


def test_a_batch_lingers_for_more_until_it_is_full(jobs, work, daemon):
    with pytest.raises(shmsync.TimeoutError):
        work.take_batch(2, linger=60, timeout=0)
    jobs.put(0)
    taking = in_thread(work.take_batch, 3, 60)
    daemon.await_waits(1)
    for number in 1, 2, 3:
        jobs.put(number)
    with taking.result() as batch, work.take_batch(8, linger=0.003) as rest:
        assert [job.message for job in batch + rest] == [0, 1, 2, 3]
        assert (len(batch), isinstance(batch, list)) == (3, True)
    assert all(job.done for job in batch + rest)


def test_an_exception_fails_what_is_left_of_a_batch(jobs, work):
    answered, removed, left = (jobs.stream(number) for number in range(3))

    def serve(batch):
        for job in batch.pop(0), batch.pop(0):
            job.reply(1 // (1 - job.message))

    with pytest.raises(ZeroDivisionError), work.take_batch(8) as batch:
        serve(batch)
    assert list(answered) == [1]
    for parts in removed, left:
        with pytest.raises(shmsync.JobFailedError, match="ZeroDivisionError"):
            next(parts)


@pytest.mark.parametrize("interruption", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_a_job_that_is_interrupted_is_tried_again_until_its_last_attempt(jobs, work, interruption):
    parts, attempts = jobs.stream(1), []
    while work.poll():
        with contextlib.suppress(interruption), work.take() as job:
            attempts.append((job.attempt, job.owner_died))
            raise interruption
    assert attempts == [(1, None), (2, None), (3, None)]
    with pytest.raises(shmsync.JobFailedError, match=interruption.__name__):
        next(parts)


def test_streams_that_are_unread_leave_room_for_another_long_reply(space):
    jobs, work = space.queue("many"), space.queue("many", worker=True)
    streams = [jobs.stream(number) for number in range(65)]
    *stalled, last = work.take_batch(65)
    for job in stalled:
        with contextlib.suppress(shmsync.TimeoutError):
            while True:
                job.send(bytes(8000), timeout=0)
    last.reply(bytes(8000), timeout=0)
    assert list(streams[-1]) == [bytes(8000)]


def test_tasks_that_wait_for_room_share_one_grace(space, peer):
    jobs = space.queue("full", slots=1, grace=0.5)
    jobs.put(0)

    async def put_many():
        puts = [asyncio.ensure_future(jobs.put_async(1, timeout=60)) for _ in range(1000)]
        await asyncio.sleep(0)
        peer.queue("full", worker=True).close()
        return await asyncio.gather(*puts, return_exceptions=True)

    assert {type(error) for error in asyncio.run(put_many())} == {shmsync.ClosedError}


def test_threads_share_a_caller_and_a_worker_through_a_restart(jobs, work, daemon):
    def serve():
        while True:
            with work.take() as job:
                job.reply(job.message[::-1])

    def call(thread):
        for number in range(200):
            request = b"%d %d" % (thread, number) * number * 10
            assert jobs.call(request) == request[::-1]

    servers = [in_thread(serve) for _ in range(3)]
    callers = [in_thread(call, thread) for thread in range(12)]
    daemon.restart()
    for caller in callers:
        caller.result()
    work.close()
    assert {type(server.exception()) for server in servers} == {shmsync.ClosedError}
