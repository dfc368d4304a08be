"""What is kept of the past: traces, earlier events, a fault's circumstances, and counters."""

import asyncio
import json
import os
import resource
import signal
import time

import pytest
from command import HOSTILE, NOBODY, Running, call, data, isolated, member, output, stop
from rig import Child, eventually, in_thread, status
from test_command_metrics import SPACE, samples

import shmsync


class Trace:
    def __init__(self, *words):
        self.events = json.loads(output("trace", *words))["traceEvents"]
        self.names = {each["tid"]: each["args"]["name"] for each in self.of(ph="M")}

    def of(self, **fields):
        return [each for each in self.events if fields.items() <= each.items()]

    def label(self, event):
        return self.names[event["pid"]].partition(" (pid")[0]

    def slices(self, category):
        return [(self.label(each), each["name"]) for each in self.of(ph="X", cat=category)]

    def arrows(self, category):
        ends = {each["id"]: each for each in self.of(ph="f", cat=category)}
        pairs = [(start, ends[start["id"]]) for start in self.of(ph="s", cat=category)]
        assert all(start["ts"] <= end["ts"] for start, end in pairs)
        return [(self.label(start), self.label(end)) for start, end in pairs]

    def check_nesting(self):
        ends = {}
        for each in self.of(ph="X"):
            start, end = round(each["ts"] * 1000), round((each["ts"] + each["dur"]) * 1000)
            if each["name"] != "woken":
                stack = ends[each["tid"]] = [e for e in ends.get(each["tid"], []) if e > start]
                assert all(end <= outer for outer in stack), each
                stack.append(end)


def await_slow_wait(daemon):
    eventually(lambda: any(wait["waited_ns"] > 2e6 for wait in daemon.entries("waits")))


def wait_slowly(daemon, space, peer):
    with peer.signaler("s", None) as signaler, space.semaphore("s") as semaphore:
        waiting = in_thread(semaphore.wait_value, signaler.value + 1)
        await_slow_wait(daemon)
        signaler.signal()
        waiting.result()


# ---- Traces ----


def test_an_arrow_leads_from_the_waker_to_the_woken(daemon, space, peer):
    wait_slowly(daemon, space, peer)
    trace = Trace()
    assert trace.slices("wait") == [("test", "wait at semaphore s")]
    assert trace.arrows("wake") == [("peer", "test")]
    assert trace.names[trace.of(cat="wait")[0]["tid"]].startswith("thread ")


def test_an_arrow_leads_from_a_caller_to_each_worker_that_had_its_job(daemon, space, peer):
    code = "job = space.queue('jobs', worker=True).take()\n"
    code += "with space.doing('decode'): print(); input()"
    second = peer.queue("jobs", worker=True)
    answer = in_thread(space.queue("jobs").call, b"")
    member("first", code).kill_unreaped()
    with second.take() as job:
        job.reply(b"")
    answer.result()

    trace = Trace()
    trace.check_nesting()
    assert sorted(trace.arrows("call")) == [("test", "first"), ("test", "peer")]
    assert [each["args"] for each in trace.of(cat="job")] == [
        {"job": 1, "unfinished": True},
        {"job": 1},
    ]
    [death] = trace.of(cat="death")
    assert death["name"].endswith("by SIGKILL; it was in decode; it held job 1 of queue jobs")


@pytest.mark.parametrize("restart", ["before the kill", "during the kill", "after the kill"])
def test_spans_outlive_a_kill_a_restart_and_their_space(daemon, restart):
    victim = member(
        "victim", "with space.doing('load'): pass\nwith space.doing('serve'): print(); input()"
    )
    if restart == "before the kill":
        daemon.restart()
    if restart == "during the kill":
        daemon.kill()
    victim.kill()
    if restart == "during the kill":
        daemon.start()
    eventually(lambda: not status(daemon.dir)["spaces"])
    if restart == "after the kill":
        daemon.restart()

    trace = Trace("--space", "default")
    assert trace.slices("doing") == [("victim", "load"), ("victim", "serve")]
    assert len(trace.of(cat="death")) == 1
    assert status(daemon.dir)["faults"][0]["doing"] == "serve"


def test_the_latest_spans_and_members_are_kept_and_long_spans_and_deaths_longer(daemon, space):
    member("victim", "with space.doing('last'): print(); input()").kill()
    with space.doing("long"), pytest.raises(TimeoutError):
        space.semaphore("s").wait(0.02)
    for number in range(5000):
        with space.doing(str(number)):
            pass
    first, *numbered, last = Trace().of(ph="X", cat="doing")
    assert (first["name"], last["name"]) == ("long", "last")
    assert [int(each["name"]) for each in numbered[-1024:]] == [*range(3976, 5000)]
    assert sum(each["dur"] < 10_000 for each in numbered) == 1024  # preemption makes some long
    assert not Trace("--since", "0").slices("doing")

    for number in range(100):
        with shmsync.attach("brief", label=f"m{number}") as brief, brief.doing("work"):
            pass
    eventually(lambda: len(status(daemon.dir)["spaces"]) == 1)
    assert {label for label, _ in Trace("--space", "brief").slices("doing")} == {
        f"m{n}" for n in range(37, 100)
    }
    assert Trace().of(cat="death")
    call("trace", "--space", "misspelt", code=6)


def test_jobs_and_tasks_that_overlap_get_tracks_of_their_own(space):
    async def task(name, turns):
        with space.doing(name):
            for _ in range(turns):
                await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task("short", 1), task("long", 3))

    asyncio.run(main())
    worker = space.queue("jobs", worker=True)
    for _ in range(3):
        space.queue("jobs").put(b"")
    with worker.take_batch(3):
        pass
    trace = Trace()
    trace.check_nesting()
    assert {trace.names[each["tid"]] for each in trace.of(cat="doing")} == {"tasks of main thread"}
    assert [len({each["tid"] for each in trace.of(cat=c)}) for c in ("doing", "job")] == [2, 3]


def test_texts_stay_text_and_are_cut_between_characters(space):
    for text in [*HOSTILE, "\u6f22" * 100, "two\nlines"]:
        with space.doing(text, waits_for=HOSTILE[:2]):
            assert data("status")["spaces"][0]["members"][0]["doing"][0]["waits_for"] == HOSTILE[:2]
    names = [name for _, name in Trace().slices("doing")]
    assert names[:4] == HOSTILE[:4]
    assert [names[-2].rstrip("?"), names[-1]] == ["\u6f22" * 22, "two lines"]


def test_another_user_gets_no_spans_events_or_counts():
    shown = isolated("""
        shmsyncd --dir /tmp/d 2>/dev/null &
        export SHMSYNC_DIR=/tmp/d
        shmsync lock a --space secret -- sh -c 'kill -9 $$' || true
        for command in trace 'events --no-follow' metrics; do
            shmsync $command | grep -q secret && nobody shmsync $command
        done
        nobody id -u
    """)
    assert "secret" not in shown
    assert shown.endswith(f"{NOBODY}\n")
    assert "traceEvents" in shown


def test_a_member_that_may_not_grow_a_file_works_unrecorded(daemon):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    child = Child("with space.doing('x'): space.semaphore('s').wait()", preexec_fn=limit)
    daemon.await_waits(1)
    assert "child has waited" in output("why")
    assert not Trace().of(ph="X")
    child.kill()


def test_a_span_may_outlast_a_fork_or_a_detach(daemon):
    with shmsync.attach() as space, space.doing("outer"):
        if (pid := os.fork()) == 0:
            with space.doing("child"):
                space.detach()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    assert [name for _, name in Trace().slices("doing")] == ["outer", "child"]


@pytest.mark.parametrize("arguments", [(7,), ("x", [1]), ("x", 1)])
def test_doing_refuses_what_is_no_text(space, arguments):
    with pytest.raises(TypeError):
        space.doing(*arguments)


# ---- Faults and timeouts ----


def test_a_fault_says_what_the_member_held_waited_for_and_was_doing(daemon):
    code = "with space.lock('gpu'), space.doing('step 7'), space.doing('sync'):\n"
    victim = member("victim", code + " print(); space.semaphore('s').wait()", "vital=True")
    daemon.await_waits(1)
    victim.kill_unreaped()
    for fault in eventually(lambda: status(daemon.dir)["faults"]):
        assert [fault[key] for key in ("held", "waited_for", "doing")] == [
            "lock gpu",
            "semaphore s",
            "step 7, sync",
        ]
    story = "SIGKILL; it was in step 7, sync; it waited at semaphore s; it held lock gpu\n"
    assert story in output("status")
    assert story in output("events", "--no-follow")


def test_a_timeout_names_those_for_whom_it_waited(space, peer):
    kept = peer.signaler("s"), peer.barrier("b", 2, 1), peer.queue("q", worker=True)
    for wait in space.semaphore("s").wait, space.barrier("b", 2, 0).wait:
        with pytest.raises(
            TimeoutError, match=rf"(signalers:|waited for) peer \(pid {os.getpid()}\)[^(]*$"
        ):
            wait(timeout=0)
    with pytest.raises(TimeoutError, match=r"its workers: peer \(pid"):
        space.queue("q").call(b"", timeout=0)
    del kept


# ---- Events ----


def names_of(lines):
    return [json.loads(line)["event"] for line in lines]


def test_since_replays_events_and_then_follows(space):
    space.lock("old")
    events = Running("events", "--since", "1d", "--json")
    assert names_of(events.line() for _ in range(5)) == [
        "forgotten",
        "space_created",
        "member_joined",
        "object_created",
        "subscribed",
    ]
    space.lock("new")
    assert json.loads(events.line())["object"] == "new"


def test_since_leaves_out_what_is_older_and_says_what_is_forgotten(daemon, space):
    locks = [space.lock(str(number)) for number in range(600)]
    lines = output("events", "--no-follow", "--json").splitlines()
    assert names_of(lines) == ["forgotten"] + ["object_created"] * 512

    now = time.time_ns()
    locks.append(space.lock("last"))
    assert [each["object"] for each in daemon.call("subscribe", since_ns=now)["result"]] == ["last"]


# ---- Counters ----


def counters():
    return {
        name: float(value)
        for name, value in samples(output("metrics")).items()
        if "_total" in name or "shmsync_wait_seconds" in name
    }


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "signal"),
        ("os._exit(3)", "exit"),
        ("space.abandon('no')", "failure"),
    ],
)
def test_deaths_are_counted_by_cause_also_after_their_space(daemon, code, cause):
    for count in 1, 2:
        child = member("child", f"print(); input(); {code}")
        if cause != "failure":
            stop(daemon.process.pid)  # or it may count the death before the kernel has a status
        child.proceed()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        daemon.process.send_signal(signal.SIGCONT)
        eventually(lambda: not status(daemon.dir)["spaces"])
        assert {k: v for k, v in counters().items() if v} == {
            f'shmsync_deaths_total{{{SPACE},cause="{cause}"}}': count
        }


def test_deaths_stay_counted_while_other_spaces_come_and_go(daemon):
    shmsync.attach().abandon()
    for number in range(130):
        with shmsync.attach(str(number)) as space, pytest.raises(TimeoutError):
            space.semaphore("s").wait(0.001)
    assert counters()[f'shmsync_deaths_total{{{SPACE},cause="failure"}}'] == 1


def test_the_histogram_keeps_the_waits_of_members_that_have_gone(daemon):
    for count in 1, 2:
        with shmsync.attach() as space, shmsync.attach() as peer:
            with pytest.raises(TimeoutError):
                space.semaphore("quiet", idle=True).wait(0.01)
            wait_slowly(daemon, space, peer)
            found = counters()
        assert found[f"shmsync_wait_seconds_count{{{SPACE}}}"] == count
        assert found[f"shmsync_wait_seconds_sum{{{SPACE}}}"] > 0.002 * count
        assert found[f'shmsync_wait_seconds_bucket{{{SPACE},le="0.001"}}'] == 0
        eventually(lambda: not status(daemon.dir)["spaces"])
