"""Channels, queues and events in status, why, events, metrics and the quotas."""

import os
import re

import pytest
from command import Running, call, data, member, output, stop
from rig import eventually, state_of
from test_command_metrics import SPACE, samples
from test_command_why import await_deadlock, await_old_waits, why

import shmsync

MIB = 1 << 20
WORKER = "work = space.queue({!r}, worker=True); print(); job = work.take(); print()\n"


def worker(label, then="input()", queue="jobs"):
    """It prints a line when it has a job."""
    return member(label, WORKER.format(queue) + then)


def caller(label, queue="jobs"):
    return member(label, f"print(); space.queue({queue!r}).call(b'')")


def busy_worker(label, its_caller, then="input()", queue="jobs"):
    child = worker(label, then, queue)
    caller(its_caller, queue)
    child.line()
    return child


def lines():
    """What why says, with every pid as P."""
    return [re.sub(r"pid \d+", "P", line.strip()) for line in why().splitlines()[2:] if line]


def stalls():
    return data("why")["spaces"][0]["stalls"]


def labels(members):
    return [each["label"] for each in members]


def table(*words):
    """Single-spaced, with every duration as T and every size as S."""
    text = re.sub(r"[\d.]+ [KM]iB", "S", " ".join(output(*words or ["status"]).split()))
    return re.sub(r"[\d.]+ m?s\b", "T", text)


# ---- Channels and events ----


def test_a_writer_is_led_to_its_slowest_reader(daemon):
    slow = member("rank1", "inp = space.channel_reader('steps', 1); print(); input()")
    member("rank0", "print()\nfor step in space.channel_reader('steps', 0): pass")
    stop(slow.pid)
    writer = "out = space.channel_writer('steps', 2, capacity=3 << 12); print()\n"
    member("driver", writer + "while True: out.send(bytes(4080))")
    waits = {("room", 4080), ("message", 4)}
    eventually(lambda: {(each["for"], each["target"]) for each in daemon.entries("waits")} == waits)

    assert lines() == [
        "rank0 has waited T at channel steps for driver (P) to send message 4.",
        "driver has waited T at channel steps for rank1 (P, stopped), which is 3 messages behind.",
        "Root: rank1 (P) is stopped.",
    ]
    room = stalls()[0]
    assert (room["cause"], room["behind"], room["unopened_ranks"]) == ("readers", 3, [])
    assert r"channel steps\n3 messages behind\n" in output("why", "--dot")
    for text in table(), table("top", "--count", 1):
        assert "steps channel 3 3 messages from driver to rank1 (3 behind), rank0, S" in text
        assert "steps room for S T" in text
    found = samples(output("metrics", "--objects"))
    assert found[f"shmsync_backlog_messages{{{SPACE}}}"] == "3"
    assert found[f'shmsync_object_sent_total{{{SPACE},object="steps",kind="channel"}}'] == "3"


def test_ends_that_never_opened_are_named(daemon, space):
    member("a", "out = space.channel_writer('some', 5); print(); out.wait_connected()")
    space.channel_reader("some", 0).close()
    reader = space.channel_reader("some", 2)
    writer = "out = space.channel_writer('none', capacity=1 << 12); print()\n"
    member("b", writer + "while True: out.send(bytes(4080))")
    member("c", "print(); space.channel_reader('unwritten', 0).recv()")
    member("d", "print(); space.channel_reader('unwritten', 1).wait_connected()")
    daemon.await_waits(4)

    assert lines() == [
        "b has waited T at channel none for reader 0, which nobody has opened.",
        "Root: nobody has opened reader 0 of channel none.",
        "a has waited T at channel some for readers 1, 3-4, which nobody has opened.",
        "Root: nobody has opened readers 1, 3-4 of channel some.",
        "c and d have waited T at channel unwritten, which has no writer.",
        "Root: nobody writes to channel unwritten.",
    ]
    assert [each.get("unopened_ranks") for each in stalls()] == [[0], [1, 3, 4], None]
    assert "0 messages from a to test, 3 readers unopened" in table()
    assert "0 messages to c, d, no writer yet" in table()
    reader.close()


def test_an_event_says_whether_it_is_set(daemon, space):
    ready = space.event("ready")
    member("api", "print(); space.event('ready').wait()")
    daemon.await_waits(1)
    assert lines() == [
        "api has waited T at event ready, which is not set.",
        "Root: nobody has set event ready.",
    ]
    assert "ready set T" in table()
    assert "ready event 2 not set" in table()
    ready.set()
    assert re.search(r"ready event \d set", table())
    series = f'shmsync_object_set{{{SPACE},object="ready",kind="event"}}'
    assert samples(output("metrics", "--objects"))[series] == "1"


# ---- Queues ----


def test_each_caller_is_led_to_the_worker_that_has_its_job(daemon):
    stuck = busy_worker("model0", "first")
    slow = busy_worker("model1", "second")
    worker("model2")
    daemon.await_waits(3)
    stop(stuck.pid)
    eventually(lambda: state_of(slow.pid) == "S")

    assert lines() == [
        "first has waited T at queue jobs: job 1 has been with model0 (P, stopped) for T.",
        "Root: model0 (P) is stopped.",
        "second has waited T at queue jobs: job 2 has been with model1 (P) for T.",
        "Root: model1 (P) is busy, or waits for something other than this space.",
        "model2 has idled T at queue jobs, where no job is queued.",
    ]
    first, second, _ = stalls()
    assert (first["target"], labels(first["blockers"])) == (1, ["model0"])
    assert (second["target"], labels(second["blockers"])) == (2, ["model1"])
    assert first["held_ns"] > second["held_ns"] > 0
    assert r"queue jobs\njob 2\n" in output("why", "--dot")
    row = "2 jobs for model0, model1, model2, 2 taken, S; job 1 has been with model0 for T"
    assert row in table()
    assert "jobs reply to job 2 T" in table()


def test_a_caller_with_two_jobs_is_led_by_the_one_that_it_waits_for(daemon):
    worker("model0", "job.send(b''); input()")
    code = "jobs = space.queue('jobs'); parts = jobs.stream(b''); next(parts); print()\n"
    member("api", code + "jobs.call(b'')")
    worker("model1").line()
    daemon.await_waits(1)
    assert lines()[0] == "api has waited T at queue jobs: job 2 has been with model1 (P) for T."


def test_an_idle_worker_is_no_sign_of_a_hang(daemon):
    worker("model0")
    daemon.await_waits(1)
    call("why", "--older-than", 0)
    assert lines() == ["model0 has idled T at queue jobs, where no job is queued."]
    assert samples(output("metrics"))[f'shmsync_waits{{{SPACE},idle="true"}}'] == "1"


def test_a_backlog_is_led_to_the_workers(daemon, space):
    jobs = space.queue("jobs", slots=3)
    for label in "model0", "model1":
        jobs.put(b"")
        worker(label).line()
    caller("api")
    daemon.await_waits(1)
    caller("late")
    daemon.await_waits(2)

    both = "at queue jobs (1 queued, 2 taken) for model0 (P) or model1 (P)"
    assert {*lines()} > {
        f"api has waited T {both} to take a job.",
        f"late has waited T {both} to make room.",
    }
    assert "3 jobs for model0, model1, 1 queued, 2 taken, full" in table()


def test_a_queue_without_a_worker_names_its_last(daemon):
    member("api", "print(); space.queue('jobs', grace=1000).call(b'')")
    daemon.await_waits(1)
    sentence = "api has waited T at queue jobs (1 queued), which has no worker."
    assert lines() == [sentence, "Root: queue jobs has no worker."]
    assert "1 job, no worker, 1 queued" in table()

    last = worker("model0")
    last.line()
    last.kill_unreaped()
    eventually(lambda: daemon.object("jobs")["queued"])
    assert lines() == [
        sentence,
        "Root: queue jobs has no worker; the last was model0 (P).",
        "Died lately: model0 (P) was killed by SIGKILL (T ago).",
    ]


def test_a_stopped_caller_of_a_stream_is_to_blame_and_in_no_deadlock(daemon):
    model = worker("model0", "input()\nwhile True: job.send(bytes(4000))")
    api = member("api", "print(); list(space.queue('jobs').stream(b''))")
    model.line()
    daemon.await_waits(1)
    stop(api.pid)
    model.proceed()

    assert "deadlock" not in [root["kind"] for root in await_old_waits(daemon, 2)]
    assert lines()[:2] == [
        "model0 has waited T at queue jobs for api (P, stopped) to read the reply to job 1.",
        "Root: api (P) is stopped.",
    ]


def test_a_worker_that_waits_for_reply_memory_does_not_blame_its_caller(daemon, space):
    jobs = space.queue("jobs", limit=MIB)
    model = worker("model0", f"job.send(b''); job.send(bytes({MIB})); print(); input()")
    first = jobs.stream(b"")
    next(first)
    model.line()
    model.line()
    busy_worker("model1", "api", f"job.reply(bytes({MIB}))")

    assert "deadlock" not in [root["kind"] for root in await_old_waits(daemon, 2)]
    assert lines()[1:] == [
        "model1 has waited T at queue jobs for room for the reply to job 2.",
        "Root: unread replies take up the limit of queue jobs.",
    ]
    first.close()


def test_a_worker_that_calls_its_own_queue_is_deadlocked_unless_it_has_a_peer(daemon):
    peer = busy_worker("model1", "other", "input(); work.call(b'')")
    busy_worker("model0", "api", "work.call(b'')")
    assert "deadlock" not in [root["kind"] for root in await_old_waits(daemon, 3)]

    peer.proceed()
    [root] = await_deadlock()
    assert (labels(root["members"]), root["certain"]) == (["model0", "model1"], False)


def test_a_lone_worker_that_calls_its_own_queue_waits_for_itself(daemon):
    busy_worker("model0", "api", "space.queue('jobs').call(b'')")
    daemon.await_waits(2)
    told = [
        "api has waited T at queue jobs: job 1 has been with model0 (P) for T.",
        "model0 has waited T at queue jobs (1 queued, 1 taken) for model0 (P) to take a job.",
        "Root: likely deadlock: model0 (P) waits for itself, "
        "unless another thread or process steps in.",
    ]
    eventually(lambda: lines() == told)


def test_two_workers_that_call_each_other_are_deadlocked(daemon):
    left = worker("left", "space.queue('b').call(b'')", queue="a")
    worker("right", "space.queue('a').call(b'')", queue="b")
    caller("api", "a")
    left.line()
    daemon.await_waits(3)
    [root] = await_deadlock()
    assert labels(root["members"]) == ["left", "right"]
    gauge = f'shmsync_deadlocks{{{SPACE},certain="false"}}'
    eventually(lambda: samples(output("metrics"))[gauge] == "1")


def test_a_worker_that_joins_is_not_deadlocked_while_another_has_a_job(daemon):
    code = "tasks = space.joinable_mp_queue('tasks')\n"
    member("helper", code + "tasks.put(1); tasks.get(); print(); input()")
    done = "tasks.put(2); tasks.get(); tasks.task_done(); tasks.put(3); print(); tasks.join()"
    member("main", code + done)
    assert [root["kind"] for root in await_old_waits(daemon, 1)] == ["member"]
    assert lines()[0].endswith("queue tasks (1 queued, 1 taken) for helper (P) to empty it.")


def test_what_becomes_of_jobs_is_told_and_counted(daemon, space):
    events = Running("events", "--name", "jobs")
    events.line()
    jobs = space.queue("jobs", worker=True, attempts=2)
    for _ in range(7):
        jobs.put(b"")
    for _ in range(2):
        victim = worker("model0")
        victim.line()
        victim.kill()
        eventually(lambda: not daemon.object("jobs")["taken"])
    for _ in range(3):
        jobs.take().fail("no")
    held = jobs.take()

    dropped = rf"model0 \(pid {victim.pid}\) [^:]*: job 1 was dropped, having had every attempt$"
    assert "object_created" in events.line()
    assert re.search(rf"jobs_dropped .*: queue jobs: {dropped}", events.line())
    assert re.search(rf" jobs: {dropped}", output("status"), re.MULTILINE)
    assert "7 jobs for test, 2 queued, 1 taken, 3 failed, 1 retried, 1 dropped" in table()

    found = samples(output("metrics", "--objects"))
    own = {
        series.partition("{")[0].removeprefix("shmsync_object_"): float(value)
        for series, value in found.items()
        if 'object="jobs"' in series
    }
    for name in "queued_jobs", "taken_jobs", "retried_jobs_total":
        assert float(found[f"shmsync_{name}{{{SPACE}}}"]) == own[name]
    for name in "longest_job_seconds", "longest_queued_seconds", "message_bytes":
        assert float(found[f"shmsync_{name}{{{SPACE}}}"]) == own.pop(name) > 0
    del own["handles"]
    assert own == {
        "workers": 1,
        "slots": 1024,
        "used_slots": 3,
        "queued_jobs": 2,
        "taken_jobs": 1,
        "sent_total": 7,
        "failed_jobs_total": 3,
        "retried_jobs_total": 1,
        "dropped_jobs_total": 1,
    }
    held.finish()


# ---- Quotas ----


@pytest.mark.parametrize(("kind", "size"), [("channel_writer", 2060 * MIB), ("queue", 4176 * MIB)])
def test_each_counts_as_one_buffer_of_its_greatest_size(daemon, space, kind, size):
    def used(quota):
        series = f'shmsync_quota_used{{uid="{os.geteuid()}",quota="{quota}"}}'
        return int(samples(output("metrics"))[series])

    daemon.configure(quotas={"buffer_bytes": size + 100 * MIB})
    opener = getattr(space, kind)
    with opener("first"):
        assert (used("buffers"), used("buffer_bytes")) == (1, size)
        with pytest.raises(shmsync.Error, match=r"buffer_bytes.*lower limit"):
            opener("second")
        with opener("second", limit=MIB):
            assert used("buffers") == 2
