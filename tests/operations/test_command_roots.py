"""Which of several suspects `why` blames, and their stacks."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from command import Running, call, data, member, output, stop
from installation import need
from rig import PROGRAMS, eventually, in_thread

BACKGROUND = "import threading; threading.Thread(target={}, daemon=True).start()\n"
SIGNALER = "out = space.signaler('out', {}); print(); input()"


def blamed():
    roots = data("why")["spaces"][0]["roots"]
    return [[each["label"] for each in root["members"]] for root in roots if "members" in root]


def await_out(daemon, waits=1):
    member("engine", "print(); space.semaphore('out').wait()")
    daemon.await_waits(waits)


def test_another_threads_wait_hides_no_deadlock(daemon):
    member("bystander", "replies = space.signaler('replies'); print(); input()")
    code = BACKGROUND.format("space.semaphore('replies').wait")
    code += "with space.lock({!r}): print(); input(); space.lock({!r}).acquire()"
    for each in [member("left", code.format(*"xy")), member("right", code.format(*"yx"))]:
        each.proceed()
    daemon.await_waits(4)
    eventually(lambda: blamed()[0] == ["left", "right"])


def test_an_idle_thread_excuses_no_wedged_worker(daemon):
    code = "out = space.signaler('out', 2)\n"
    code += BACKGROUND.format("space.semaphore('setting', idle=True).wait")
    member("healthy", code + "print(); space.semaphore('work', idle=True).wait()")
    wedged = member("wedged", code + "print(); input()")
    await_out(daemon, 4)
    assert blamed() == [["wedged"]]
    eventually(lambda: f"Root: wedged (pid {wedged.pid}) is busy" in output("why"))


def test_a_stopped_vital_member_is_blamed_before_a_busy_one(daemon):
    member("rank0", SIGNALER.format(1), "vital=True")
    stop(member("other", "print(); input()").pid)
    rank1 = member("rank1", "print(); input()", "vital=True")
    await_out(daemon)
    assert blamed() == [["rank0"]]

    stop(rank1.pid)
    assert blamed() == [["rank1"]]
    assert "is stopped. It is vital, and rank0 may wait for it outside this" in output("why")
    assert "rank1" in output("why", "--dot")


def test_equal_suspects_are_all_listed_until_one_is_stopped(daemon):
    suspects = [member(label, SIGNALER.format(3)) for label in "abc"]
    await_out(daemon)
    assert blamed() == [["a"], ["b"], ["c"]]
    assert f"As likely: b (pid {suspects[1].pid}) and c (pid {suspects[2].pid})." in output("why")
    stop(suspects[2].pid)
    assert blamed() == [["c"]]


def test_a_stopped_member_comes_before_a_deadlock(daemon):
    cycle = "mine = space.signaler({!r}); print(); space.semaphore({!r}).wait()"
    member("left", cycle.format(*"ab"))
    member("right", cycle.format(*"ba"))
    stop(member("stopped", SIGNALER.format(1)).pid)
    await_out(daemon, 3)
    eventually(lambda: blamed() == [["stopped"], ["left", "right"]])


@contextlib.contextmanager
def frozen(child, mount, file, on, off):
    group = Path(f"/sys/fs/cgroup/{mount}/shmsync-test-{os.getpid()}")
    if not (group.parent / "cgroup.procs").exists() or not os.access(group.parent, os.W_OK):
        pytest.skip(f"needs the right to make a cgroup in {group.parent}")
    group.mkdir()
    try:
        try:
            (group / "cgroup.procs").write_text(str(child.pid))
            (group / file).write_text(on)
        except OSError as error:
            pytest.skip(f"needs the right to freeze a process: {error}")
        try:
            yield
        finally:
            (group / file).write_text(off)
    finally:
        child.kill()
        group.rmdir()


@pytest.mark.parametrize(
    "freezer",
    [
        ("", "cgroup.freeze", "1", "0"),
        ("unified", "cgroup.freeze", "1", "0"),
        ("freezer", "freezer.state", "FROZEN", "THAWED"),
    ],
)
def test_a_frozen_member_is_known(daemon, freezer):
    member("awake", SIGNALER.format(2))
    paused = member("paused", SIGNALER.format(2))
    await_out(daemon)
    with frozen(paused, *freezer):
        eventually(lambda: f"Root: paused (pid {paused.pid}) is frozen." in output("why"))
        assert blamed() == [["paused"]]


def test_stacks_come_from_py_spy(daemon):
    wedge = "def all_reduce(): print(); input()\nout = space.signaler('out'); all_reduce()"
    stop(member("rank0", wedge).pid)
    await_out(daemon)
    path = {**os.environ, "PATH": f"{os.environ['PATH']}:{Path(sys.executable).parent}"}
    text = output("why", "--stacks", env=path)
    if "Permission Denied" in text:
        pytest.skip("needs the right to trace")
    assert "all_reduce (<string>" in text.partition("  Stack of rank0 (pid")[2]
    [root] = data("why", "--stacks", env=path)["spaces"][0]["roots"]
    assert "all_reduce" in root["members"][0]["stack"]


def test_stacks_of_native_code_come_from_eu_stack_or_it_says_what_to_install(daemon):
    need("eu-stack")
    Running("lock", "a", "--", "sh", "-c", "echo; read -r line").line()
    Running("lock", "a", "--", "true")
    daemon.await_waits(1)
    text = output("why", "--stacks", env={**os.environ, "PATH": str(PROGRAMS)})
    assert "install eu-stack" in text
    assert "install py-spy" in text

    text = output("why", "--stacks")
    if "not permitted" in text:
        pytest.skip("needs the right to trace")
    assert "command_lock" in text or "__libc_start" in text


# ---- Threads and tasks ----


def test_a_lock_that_a_busy_thread_holds_is_no_deadlock(daemon):
    left = member("left", "with space.lock('x'): print(); input(); space.lock('y').acquire()")
    code = "with space.lock('y'):\n " + BACKGROUND.format("space.lock('x').acquire")
    member("right", code + " print(); input()")
    left.proceed()
    daemon.await_waits(2)
    assert blamed() == [["right"]]
    assert "deadlock" not in output("why")


TASKS = """
import asyncio
async def take(first, second):
    async with first:
        await asyncio.sleep(0)
        await second()
async def main():
    x, y = space.lock("x"), space.lock("y")
    print()
    await asyncio.gather(take(x, y.acquire_async), take(y, {}))
asyncio.run(main())
"""


def test_tasks_that_take_turns_at_a_lock_are_no_deadlock(daemon):
    member("loop", TASKS.format("asyncio.Event().wait"))
    daemon.await_waits(1)
    assert [root["kind"] for root in data("why")["spaces"][0]["roots"]] == ["member"]


def test_two_tasks_can_deadlock(daemon):
    member("loop", TASKS.format("x.acquire_async"))
    daemon.await_waits(2)
    eventually(lambda: "Root: likely deadlock: loop" in output("why"))


def test_a_cycle_through_awaited_tasks_is_listed(daemon):
    code = """
import asyncio
async def main():
    async with space.lock({!r}):
        print(); input()
        await asyncio.gather(space.lock({!r}).acquire_async())
asyncio.run(main())
"""
    for each in [member("left", code.format(*"xy")), member("right", code.format(*"yx"))]:
        each.proceed()
    daemon.await_waits(2)
    eventually(lambda: ["left", "right"] in blamed())


def test_many_idle_threads_hide_no_deadlock(daemon):
    code = "quiet = space.semaphore('quiet', idle=True)\n" + BACKGROUND.format("quiet.wait") * 70
    code += "with space.lock({!r}): print(); input(); space.lock({!r}).acquire()"
    members = [member("left", code.format(*"xy")), member("right", code.format(*"yx"))]
    eventually(lambda: [wait["unlisted"] for wait in daemon.entries("waits")] == [38, 38])
    for each in members:
        each.proceed()
    eventually(lambda: blamed() == [["left", "right"]])


def test_a_stage_that_idles_leads_to_its_busy_source(daemon):
    member("source", "a = space.signaler('a'); print(); input()")
    member("stage", "out = space.signaler('out'); print(); space.semaphore('a', idle=True).wait()")
    await_out(daemon, 2)
    assert blamed() == [["source"], ["stage"]]


def test_an_idle_wait_has_no_root(daemon):
    member("config", "out = space.signaler('setting'); print(); input()")
    member("worker", "print(); space.semaphore('setting', idle=True).wait()")
    daemon.await_waits(1)
    [space] = data("why")["spaces"]
    assert (space["roots"], space["stalls"][0]["root"]) == ([], None)


def test_each_call_on_one_handle_leads_to_its_own_worker(daemon, space):
    jobs = space.queue("jobs")
    workers = [
        member(
            label, "w = space.queue('jobs', worker=True); print(); j = w.take(); print(); input()"
        )
        for label in "ab"
    ]
    calls = [in_thread(jobs.call, b"") for _ in workers]
    for worker in workers:
        worker.line()
    eventually(lambda: [len(wait["strands"]) for wait in daemon.entries("waits")] == [2])
    assert blamed() == [["a"], ["b"]]
    space.cancel()
    assert all(call.exception() for call in calls)


# ---- Doing ----

COLLECTIVE = "with space.doing({!r}, waits_for={!r}): print(); input()"


def test_a_collective_is_held_up_by_the_rank_that_is_not_in_it(daemon):
    for label in "rank0", "rank1":
        member(label, COLLECTIVE.format("all-reduce 812", ["rank*"]))
    assert blamed() == [["rank0"], ["rank1"]]
    late = member("rank2", COLLECTIVE.format("sampling", []))
    assert blamed() == [["rank2"]]
    text = output("why")
    assert f" in all-reduce 812, waiting for rank2 (pid {late.pid})." in text
    assert re.search(r"Root: rank2 .* is busy: it has been .* in sampling\.", text)
    assert "sampling (" in output("status")
    call("why", "--older-than", "0", code=4)


def test_a_rank_that_stopped_inside_a_collective_is_its_root(daemon):
    ranks = [member(f"rank{n}", COLLECTIVE.format("all-reduce", ["rank*"])) for n in range(3)]
    stop(ranks[1].pid)
    assert blamed() == [["rank1"]]
    assert f"Root: rank1 (pid {ranks[1].pid}) is stopped." in output("why")
    ranks[1].kill()
    eventually(lambda: "Root: rank1 has gone" in output("why"))
    assert f"Died lately: rank1 (pid {ranks[1].pid})" in output("why")


def test_a_peer_in_a_span_that_waits_for_nobody_has_not_come(daemon):
    member("caller", COLLECTIVE.format("step 1", ["worker"]))
    member("worker", COLLECTIVE.format("step 1", []))
    assert blamed() == [["worker"]]


def test_a_root_is_not_given_the_span_of_another_thread(daemon):
    code = "def upload():\n with space.doing('upload'): print(); input()\n"
    member(
        "holder",
        code + "with space.lock('x'):\n " + BACKGROUND.format("upload") + " signal.pause()",
    )
    member("waiter", "print(); space.lock('x').acquire()")
    daemon.await_waits(1)
    eventually(lambda: re.search(r"Root: holder \(pid \d+\) is busy, or", output("why")))


def test_a_space_that_has_ended_is_shown_with_those_who_keep_it(daemon):
    stuck = member("stuck", "print(); input()")
    call("abort")
    assert f"Still attached: stuck (pid {stuck.pid})." in output("why")


def test_ranks_in_different_collectives_are_a_deadlock(daemon):
    member("a", COLLECTIVE.format("all-reduce 3", ["b"]))
    member("b", COLLECTIVE.format("all-gather 3", "a"))
    eventually(lambda: "Root: likely deadlock: a (pid" in output("why"))


def test_a_peer_that_is_not_there_is_named(daemon):
    member("rank0", COLLECTIVE.format("rendezvous", ["rank1"]))
    assert "Root: rank1 has gone, or never attached." in output("why")


def test_more_peers_than_fit_become_a_pattern(daemon):
    member("rank0", COLLECTIVE.format("all-reduce", [f"rank{n}" for n in range(1, 64)]))
    member("rank63", "print(); input()")
    member("other", "print(); input()")
    assert blamed() == [["rank63"]]


# ---- Generated hangs ----


@pytest.mark.parametrize(
    "seeds",
    [
        range(50),
        *(pytest.param(range(n, n + 150), marks=pytest.mark.exhaustive) for n in (50, 200, 350)),
    ],
    ids=str,
)
def test_the_culprit_of_a_generated_hang_is_among_the_roots(seeds):
    command = [
        sys.executable,
        Path(__file__).with_name("hangs.py"),
        str(seeds.start),
        str(len(seeds)),
    ]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    lines = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    hangs = [json.loads(line) for line in lines.splitlines()]
    assert len(hangs) == len(seeds)
    assert [
        hang for hang in hangs if not {*hang["culprits"]} <= {*itertools.chain(*hang["roots"])}
    ] == []
