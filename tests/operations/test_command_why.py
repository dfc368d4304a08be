"""why, against members that really are stuck."""

import json
import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from command import (
    HOSTILE,
    Running,
    call,
    data,
    isolated,
    member,
    output,
    stop,
    traced,
)
from installation import need
from rig import Child, eventually

HOLD = "held = space.lock({!r}, {}); held.acquire(); print(); input()\n"
TAKE = "space.lock({!r}, {}).acquire()"


def why():
    """The text, with every duration as T."""
    return re.sub(r"[\d.]+ m?s\b", "T", output("why"))


def roots():
    return data("why")["spaces"][0]["roots"]


def await_deadlock():
    """A wait counts once it is older than the query took."""
    return eventually(lambda: [root for root in roots() if root["kind"] == "deadlock"])


def await_old_waits(daemon, count):
    """Returns roots from a query during which every wait was old enough to count."""
    daemon.await_waits(count)

    def attempt():
        before = min(wait["waited_ns"] for wait in daemon.entries("waits"))
        found = roots()
        after = min(wait["waited_ns"] for wait in daemon.entries("waits"))
        return after < 2 * before and [found]

    return eventually(attempt)[0]


def crossed(prelude="", permits=1):
    """Two members, each of which will want the other's lock once it proceeds."""
    return [
        member("left", prelude + HOLD.format("a", permits) + TAKE.format("b", 1)),
        member("right", HOLD.format("b", 1) + TAKE.format("a", permits)),
    ]


def test_with_no_waits_it_says_so(space):
    assert why() == "Nobody is waiting.\n"
    assert data("why", "--older-than", 0) == {"spaces": []}


def test_a_barrier_leads_to_the_stopped_rank_and_what_it_holds(daemon):
    late = member("rank2", "step = space.barrier('step', 4, 2)\n" + HOLD.format("gpu", 1))
    for rank in (3, 0, 1):
        member(f"rank{rank}", f"print(); space.barrier('step', 4, {rank}).wait()")
    daemon.await_waits(3)
    stop(late.pid)

    assert why() == (
        f"Space default (uid {os.geteuid()})\n\n"
        f"  rank0, rank1 and rank3 have waited T at barrier step for rank2 (pid {late.pid}, "
        "stopped), which holds lock gpu permit 0.\n"
        f"  Root: rank2 (pid {late.pid}) is stopped.\n"
    )
    [space] = data("why")["spaces"]
    [stall] = space["stalls"]
    assert (stall["object"], stall["cause"], stall["unopened_ranks"]) == ("step", "ranks", [])
    assert [(each["for"], each["target"]) for each in stall["waiters"]] == [("round", 1)] * 3
    assert stall["blockers"] == space["roots"][stall["root"]]["members"]
    assert stall["blockers"][0]["state"] == "stopped"


def test_a_chain_is_followed_through_each_kind_of_object(daemon):
    loader = member("loader", "attempt = space.once('model').begin(); print(); input()")
    member("a", "held = space.lock('gpu'); held.acquire(); print(); space.once('model').wait()")
    member("b", "done = space.signaler('done'); print(); space.lock('gpu').acquire()")
    member("c", "print(); space.semaphore('done').wait_value(2**62 - 1)")
    daemon.await_waits(3)

    with traced(loader.pid):
        lines = [re.sub(r"pid \d+", "P", line.strip()) for line in why().splitlines()[2:]]
    assert lines == [
        f"c has waited T at semaphore done (count 0, wanted {2**62 - 1}) for b (P).",
        "b has waited T at lock gpu for a (P), which holds lock gpu permit 0.",
        "a has waited T at once model for loader (P, traced), which holds once model attempt 1.",
        "Root: loader (P) is traced.",
    ]


def test_it_names_those_who_never_came(daemon, space):
    signaler = space.signaler("half", 2)
    child = Child("input()", attach=None)
    space.expect("rank1", child.pid)
    for code in (
        "barrier('step', 8, 2).wait()",
        "semaphore('lonely').wait()",
        f"semaphore({signaler.name!r}).wait()",
        "buffer('weights').wait()",
    ):
        member("waiter", f"print(); space.{code}")
    daemon.await_waits(4)

    text = why()
    assert "at barrier step for ranks 0-1, 3-7, which nobody has opened." in text
    assert "at semaphore lonely (count 0, wanted 1), which has no signaler." in text
    assert f"for test (pid {os.getpid()}), or for 1 signaler yet to come." in text
    assert "Root: nobody initialises buffer weights." in text
    assert f"Expected, but not attached: rank1 (pid {child.pid})." in text
    [found] = data("why")["spaces"]
    assert [(each["cause"], found["roots"][each["root"]]["stall"]) for each in found["stalls"]] == [
        ("signalers", 0),
        ("no_signaler", 1),
        ("ranks", 2),
        ("no_initialiser", 3),
    ]
    assert found["stalls"][2]["unopened_ranks"] == [0, 1, 3, 4, 5, 6, 7]


def test_a_waiter_that_was_stopped_is_itself_to_blame(daemon, space):
    signaler = space.signaler("go")
    waiter = member("sleeper", "print(); space.semaphore('go').wait()")
    daemon.await_waits(1)
    stop(waiter.pid)
    signaler.signal()
    assert f"Root: sleeper (pid {waiter.pid}, stopped) has not run since the wait ended." in why()


def test_signalers_that_wait_themselves_are_not_named(daemon):
    late = member("late", "all = space.signaler('all', 3); print(); input()")
    for label in "ab":
        member(label, "all = space.signaler('all', 3); all.signal(); print(); all.wait_value(3)")
    assert [root["kind"] for root in await_old_waits(daemon, 2)] == ["member"]
    assert f"(count 2, wanted 3) for late (pid {late.pid})." in why()


@pytest.mark.parametrize("threaded", [False, True])
def test_a_deadlock_is_certain_only_without_other_threads(daemon, threaded):
    thread = "import threading; threading.Thread(target=signal.pause, daemon=True).start()\n"
    pair = crossed(thread * threaded)
    member("behind", "print();" + TAKE.format("a", 1))
    for each in pair:
        each.proceed()
    daemon.await_waits(3)

    [root] = await_deadlock()
    assert [each["label"] for each in root["members"]] == ["left", "right"]
    assert root["certain"] is not threaded
    assert root["message"].startswith("likely deadlock: left" if threaded else "deadlock: left")


def test_a_cycle_is_no_deadlock_while_another_holder_is_free(daemon):
    pair = crossed(permits=2)
    third = member("third", HOLD.format("a", 2) + TAKE.format("b", 1))
    for each in pair:
        each.proceed()
    [root] = await_old_waits(daemon, 2)
    assert (root["kind"], root["members"][0]["label"]) == ("member", "third")

    third.proceed()
    assert len(await_deadlock()[0]["members"]) == 3


@pytest.mark.parametrize(("signalers", "deadlock"), [(1, True), (2, False), (None, False)])
def test_a_signaler_that_may_yet_come_prevents_a_deadlock(daemon, signalers, deadlock):
    code = "mine = space.signaler({!r}, {}); print(); space.semaphore({!r}).wait()"
    member("left", code.format("a", signalers, "b"))
    member("right", code.format("b", 1, "a"))
    daemon.await_waits(2)
    if deadlock:
        await_deadlock()
    else:
        assert "deadlock" not in json.dumps(await_old_waits(daemon, 2))
    assert why().count("has waited") == 2


def test_a_barrier_needs_every_rank_so_one_is_enough_for_a_deadlock(daemon):
    member("free", "step = space.barrier('step', 3, 0); print(); input()")
    first = member("first", HOLD.format("a", 1) + "space.barrier('step', 3, 1).wait()")
    member("second", "step = space.barrier('step', 3, 2); print();" + TAKE.format("a", 1))
    first.proceed()
    daemon.await_waits(2)
    assert [each["label"] for each in await_deadlock()[0]["members"]] == ["first", "second"]


def test_a_member_that_waits_for_either_of_two_is_not_stuck(daemon, space):
    outside = space.signaler("outside")
    member("left", "mine = space.signaler('a'); print(); space.semaphore('b').wait()")
    either = f"shmsync.wait_any([space.semaphore('a'), space.semaphore({outside.name!r})])"
    member("right", f"mine = space.signaler('b'); print(); {either}")
    [root] = await_old_waits(daemon, 3)
    assert root["members"][0]["label"] == "test"


def test_nested_locks_in_scripts_are_followed(daemon):
    script = "echo; read -r line; shmsync lock {} --label inner -- true"
    pair = [
        Running("lock", mine, "--label", f"outer-{mine}", "--", "sh", "-c", script.format(other))
        for mine, other in ("ab", "ba")
    ]
    for each in pair:
        each.line()
    for each in pair:
        each.proceed()
    daemon.await_waits(2)
    [root] = await_deadlock()
    assert [each["label"] for each in root["members"]] == ["inner", "inner", "outer-a", "outer-b"]
    assert "outer-a runs a command that includes inner (pid" in why()


@pytest.mark.parametrize("script", ["{}", "sh -c '{}'; true"])
def test_a_stopped_command_is_named(daemon, script):
    holder = Running("lock", "a", "--", "sh", "-c", script.format("echo $$; read -r line"))
    command = int(holder.line())
    Running("lock", "a", "--", "true")
    daemon.await_waits(1)
    assert "command" not in roots()[0]["members"][0]

    stop(command)
    assert f"(pid {holder.pid}) is held up by its command: sh (pid {command}) is stopped." in why()
    assert roots()[0]["members"][0]["command"] == {"name": "sh", "pid": command, "state": "stopped"}


def test_a_probe_fails_for_a_space_that_is_not_there(space):
    call("why", "--space", "default", "--older-than", 1)
    assert "no space 'typo'" in call("why", "--space", "typo", "--older-than", 1, code=6).stderr


def test_shared_leaves_out_the_private_spaces(daemon):
    daemon.configure(shared_spaces={"common": {"users": [os.geteuid()]}})
    for name in ("common", "own"):
        Running("wait", "a", "--space", name)
    daemon.await_waits(2)
    for command in ("status", "why"):
        assert [each["name"] for each in data(command, "--shared")["spaces"]] == ["common"]


def test_older_than_passes_over_idle_waits_and_other_spaces(daemon):
    Running("wait", "shutdown", "--idle", "--label", "api")
    daemon.await_waits(1)
    assert "api has idled" in output("why", "--older-than", 0)
    assert "Root" not in why()

    Running("wait", "step", "--space", "job")
    daemon.await_waits(2)
    assert "nobody signals semaphore step" in output("why", "--older-than", 0, code=4)
    call("why", "--older-than", "1h")
    call("why", "--older-than", 0, "--space", "default")


def test_a_pid_is_looked_up_only_in_its_own_namespace():
    lines = isolated("""
        export SHMSYNC_DIR=/run/d
        shmsyncd --on-demand 100
        mkfifo ready
        unshare --pid --fork --mount-proc shmsync lock a --label boxed -- \\
            sh -c 'echo >ready; exec sleep 1000' &
        read -r line <ready
        holder=$(cat /proc/$!/task/$!/children)
        kill -STOP $holder
        shmsync lock a -- true &
        until shmsync why | grep 'Root.*stopped'; do :; done
        nsenter --pid --mount --target $holder shmsync why | grep Root
        unshare --pid --fork --mount-proc shmsync why | grep Root
    """).splitlines()
    assert re.fullmatch(r"  Root: boxed \(pid 1, here \d+\) is stopped.", lines[0])
    assert lines[1] == "  Root: boxed (pid 1) is stopped."
    assert lines[2].startswith("  Root: boxed (pid 1) is busy")


def test_graphviz_draws_every_name_as_text(daemon):
    need("dot")
    for name in HOSTILE:
        member(name, f"print(); space.semaphore({name!r}).wait()", f"name={HOSTILE[0]!r}")
    for each in crossed():
        each.proceed()
    daemon.await_waits(len(HOSTILE) + 2)
    graph = eventually(lambda: (text := output("why", "--dot")).count("[color=red]") == 4 and text)

    drawn = subprocess.run(["dot", "-Tsvg"], input=graph, capture_output=True, text=True)
    assert (drawn.returncode, drawn.stderr) == (0, "")
    svg = ElementTree.fromstring(drawn.stdout)
    texts = [each.text for each in svg.iterfind(".//{*}text")]
    assert len(svg.findall(".//{*}g[@class='node']")) == 2 * len(HOSTILE) + 4
    for name in HOSTILE:
        shown = name.replace("\u202e", "\\u202e").replace("\U000e0041", "\\udb40\\udc41")
        assert f"semaphore {shown}" in texts
