"""Which of several suspects `why` blames, and their stacks."""

import contextlib
import os
import sys
from pathlib import Path

import pytest
from command import Running, data, member, output, stop
from installation import need
from rig import PROGRAMS, eventually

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
    assert f"Root: wedged (pid {wedged.pid}) is busy" in output("why")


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
