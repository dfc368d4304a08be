"""once, lock, signal, wait, barrier, abort and rm."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from command import Running, call, complaint, data, output, parent_of, traced
from rig import eventually, state_of

import shmsync

TELL = "echo $SHMSYNC_ATTEMPT$SHMSYNC_PERMIT $SHMSYNC_OWNER_DIED"
HOLD = ["--", "sh", "-c", f"{TELL}; read -r line; exit ${{line:-0}}"]

# Prints the pids of the warden, the command and a grandchild that has left its session and parent.
FAMILY = """
import os, signal
reader, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.write(writer, b"%d" % os.getpid())
        signal.pause()
    os._exit(0)
os.wait()
print(os.getppid(), os.getpid(), int(os.read(reader, 16)), flush=True)
input()
"""


def start_family(kind):
    wrapper = Running(kind, "a", "--", sys.executable, "-c", FAMILY)
    return wrapper, *map(int, wrapper.line().split())


def test_once_runs_one_command_while_the_rest_wait(daemon):
    first = Running("once", "a", *HOLD)
    assert first.line() == "1 0"
    others = [Running("once", "a", "--", "false") for _ in range(3)]
    daemon.await_waits(3)
    first.proceed()
    for each in (first, *others):
        each.finish(0)

    call("once", "a", "--", "false")
    with shmsync.attach() as space:
        assert space.once("a").get() == b""
    call("rm", "a")
    call("once", "a", "--", "false", code=1)


def test_a_failed_attempt_passes_to_the_next(daemon):
    first = Running("once", "a", *HOLD)
    first.line()
    second = Running("once", "a", "--", "sh", "-c", TELL)
    daemon.await_waits(1)
    first.process.stdin.write("42\n")
    first.finish(42)
    assert second.line() == "2 0"
    second.finish(0)


def test_lock_hands_out_each_permit_once(daemon):
    holders = [Running("lock", "a", "--permits", 2, *HOLD) for _ in range(2)]
    permits = [holder.line() for holder in holders]
    assert sorted(permits) == ["0 0", "1 0"]
    assert "timed out at lock 'a'" in complaint(
        "lock", "a", "--permits", 2, "--timeout", 0, "--", "true", code=124
    )
    assert "has 2 permits, not 1" in complaint("lock", "a", "--", "true", code=125)

    third = Running("lock", "a", "--permits=2", "--", "sh", "-c", TELL)
    daemon.await_waits(1)
    holders[1].proceed()
    assert third.line() == permits[1]


@pytest.mark.parametrize(("kind", "told"), [("once", "2 1"), ("lock", "0 1")])
@pytest.mark.parametrize("victim", ["wrapper", "group", "warden", "command"])
def test_after_a_kill_no_descendant_meets_the_successor(daemon, kind, told, victim):
    wrapper, warden, command, grandchild = start_family(kind)
    check = f"test ! -e /proc/{command} && test ! -e /proc/{grandchild} && {TELL}"
    successor = Running(kind, "a", "--", "sh", "-c", check)
    daemon.await_waits(1)

    pids = {"wrapper": wrapper.pid, "group": -wrapper.pid, "warden": warden, "command": command}
    os.kill(pids[victim], signal.SIGKILL)
    assert wrapper.wait() == -signal.SIGKILL
    assert successor.line() == told


def test_nothing_passes_on_until_the_command_has_been_killed(daemon):
    wrapper, warden, command, _ = start_family("lock")
    # A process group that loses its last parent in the session is sent SIGHUP and SIGCONT if it is
    # stopped, so the warden is held by a tracer.
    with traced(warden):
        wrapper.kill()
        eventually(lambda: any(each["dying"] for each in daemon.entries("members")))
        successor = Running("lock", "a", "--label", "next", "--", "sh", "-c", TELL)
        daemon.await_waits(1)
        assert f"shmsync-lock (pid {wrapper.pid}) is dying" in output("why")
        assert state_of(command)
    assert successor.line() == "0 1"
    assert not state_of(command)


def test_an_outer_warden_lets_an_inner_one_finish(daemon):
    script = 'sleep 1000 & echo $!; shmsync lock inner -- sh -c "$0" & wait'
    outer = Running("lock", "outer", "--", "sh", "-c", script, "echo $PPID $$; exec sleep 1000")
    bystander = int(outer.line())
    warden, command = map(int, outer.line().split())
    wrapper = parent_of(warden)
    successor = Running("lock", "inner", "--", "sh", "-c", f"test ! -e /proc/{command} && {TELL}")
    daemon.await_waits(1)

    with traced(warden):
        os.kill(wrapper, signal.SIGKILL)
        eventually(lambda: parent_of(warden) != wrapper)
        outer.kill()
        eventually(lambda: not state_of(bystander))  # so the sweep has come to the warden too
        assert state_of(warden) == "t"
    assert successor.line() == "0 1"
    call("lock", "outer", "--", "true")


def test_a_killed_warden_takes_the_command_with_it():
    wrapper = Running("lock", "a", "--", "sh", "-c", "echo $PPID $$; read -r line")
    warden, command = map(int, wrapper.line().split())
    os.kill(warden, signal.SIGKILL)
    assert wrapper.wait() == -signal.SIGKILL
    assert not state_of(command)
    assert output("lock", "a", "--", "sh", "-c", TELL) == "0 1\n"


def test_a_wrapper_spares_the_children_that_it_began_with():
    script = "sleep 1000 >&- 2>&- & echo $!; exec shmsync lock a -- sh -c 'kill -9 $PPID; exec cat'"
    with subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as wrapper:
        job = int(wrapper.stdout.readline())
        assert wrapper.wait() == -signal.SIGKILL
    assert state_of(job) in ("S", "R", "D")
    os.kill(job, signal.SIGKILL)


def test_a_broken_pipe_is_a_death():
    wrapper = Running("lock", "a", "--", "yes")
    wrapper.process.stdout.close()
    assert wrapper.wait() == -signal.SIGPIPE
    assert output("lock", "a", "--", "sh", "-c", TELL) == "0 1\n"


def test_a_command_that_exits_may_leave_a_server_behind():
    wrapper, _, _, grandchild = start_family("once")
    wrapper.proceed()
    assert wrapper.wait() == 0
    try:
        call("once", "a", "--", "false")
        assert state_of(grandchild) in ("S", "R")
    finally:
        os.kill(grandchild, signal.SIGKILL)


def test_signals_reach_the_command():
    code = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, {15}); print(flush=True); "
    code += "s.sigwait({15}); exit(7)"
    wrapper = Running("lock", "a", "--", sys.executable, "-c", code)
    wrapper.line()
    wrapper.process.terminate()
    assert wrapper.wait() == 7
    assert output("lock", "a", "--", "sh", "-c", TELL) == "0 0\n"


@pytest.mark.parametrize(("kind", "told"), [("once", "5 1\n"), ("lock", "0 1\n")])
def test_the_news_of_a_death_stays_until_a_command_succeeds(kind, told):
    call(kind, "a", "--", "sh", "-c", "kill -9 $$", code=-signal.SIGKILL)
    assert "its command was killed by signal 9" in output("status")
    assert "cannot run '/no/such'" in complaint(kind, "a", "--", "/no/such", code=127)
    call(kind, "a", "--", "/dev/null", code=126)
    call(kind, "a", "--", "false", code=1)
    assert output(kind, "a", "--", "sh", "-c", TELL) == told
    call(kind, "a", "--", "sh", "-c", "exit $SHMSYNC_OWNER_DIED")
    assert output("status").count("its command") == 1


def test_a_failed_repair_wakes_the_next_attempt(daemon):
    call("once", "a", "--", "sh", "-c", "kill -9 $$", code=-signal.SIGKILL)
    repair = Running("once", "a", *HOLD)
    assert repair.line() == "2 1"
    successor = Running("once", "a", "--", "sh", "-c", TELL)
    daemon.await_waits(1)
    repair.process.stdin.write("1\n")
    repair.finish(1)
    assert successor.line() == "3 1"


def test_a_command_inherits_nothing_of_the_wrapper():
    look = ["sh", "-c", "ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status"]
    assert output("lock", "a", "--", *look) == subprocess.check_output(look, text=True)


def test_a_lock_is_held_across_a_restart_of_the_daemon(daemon):
    holder = Running("lock", "a", *HOLD)
    holder.line()
    daemon.restart()
    call("lock", "a", "--timeout", "10ms", "--", "true", code=124)
    holder.proceed()
    holder.finish(0)
    call("lock", "a", "--", "true")


def test_a_signal_may_come_before_or_after_its_wait(daemon):
    call("signal", "a")
    call("wait", "a", "--timeout", 0)
    call("wait", "a", "--timeout", 0)
    assert "timed out" in complaint("wait", "a", "--count", 2, "--timeout", "1ms", code=4)

    waiter = Running("wait", "a", "--count", 2**62 - 1)
    daemon.await_waits(1)
    call("signal", "a", "--add", 4)
    call("signal", "a", "--to", 3)
    assert daemon.object("a")["value"] == 5
    call("signal", "a", "--to", 2**62 - 1)
    waiter.finish(0)


def test_only_what_a_script_creates_persists(daemon, space):
    opened = [space.signaler("kept", None), space.lock("passing", transient=True)]
    call("signal", "kept")
    call("lock", "passing", "--", "true")
    call("signal", "brief", "--no-persist")
    call("signal", "--", "-made")
    assert opened[0].value == 1
    assert {each["name"]: each["lifetime"] for each in daemon.entries("objects")} == {
        "kept": "space",
        "passing": "transient",
        "brief": "space",
        "-made": "persistent",
    }


def test_a_wait_before_a_server_leaves_nothing_to_its_next_run(daemon):
    for _ in range(2):
        waiter = Running("wait", "ready")
        daemon.await_waits(1)
        daemon.restart()
        with shmsync.attach() as server:
            server.signaler("ready").signal()
            waiter.finish(0)
        eventually(lambda: data("status")["spaces"] == [])


@pytest.mark.parametrize(
    ("options", "lifetime"),
    [({}, "space"), ({"transient": True}, "transient"), ({"persist": True}, "persistent")],
)
def test_the_first_signaler_decides_the_lifetime(daemon, space, options, lifetime):
    call("wait", "a", "--timeout", 0, code=4)
    opened = [space.semaphore("a")]
    assert daemon.object("a")["lifetime"] == "persistent"
    opened += [space.signaler("a", None, **options), space.signaler("a", None)]
    call("signal", "a")
    assert daemon.object("a")["lifetime"] == lifetime


def test_a_signal_confirms_what_a_wait_created():
    call("wait", "a", "--timeout", 0, code=4)
    call("signal", "a")
    with shmsync.attach() as space:
        space.signaler("a", None).signal()
    call("wait", "a", "--count", 2, "--timeout", 0)


def test_one_open_makes_an_object_persistent(daemon):
    """Between two, a kill could lose a signal that had succeeded."""
    daemon.configure(quotas={"handles": 1})
    call("signal", "a")
    assert daemon.object("a")["lifetime"] == "persistent"


def test_wait_reports_the_death_of_a_signaler(daemon, peer):
    signaler = peer.signaler("a")
    waiter = Running("wait", signaler.name)
    daemon.await_waits(1)
    peer.abandon("out of memory")
    assert "out of memory" in waiter.finish(5)


@pytest.mark.parametrize("numbered", [True, False])
def test_a_barrier_keeps_scripts_in_step_round_after_round(tmp_path, numbered):
    script = (
        'for i in $(seq 20); do echo $i >> log; shmsync barrier a --parties 3 "$@" || exit; done'
    )
    ranks = [
        subprocess.Popen(["sh", "-c", script, "-", *[f"--rank={rank}"] * numbered], cwd=tmp_path)
        for rank in range(3)
    ]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert Path(tmp_path, "log").read_text().split() == [str(i // 3) for i in range(3, 63)]


def test_a_scripts_barrier_persists(daemon):
    call("barrier", "a", "--parties", 1)
    assert daemon.object("a")["lifetime"] == "persistent"


def test_renewing_a_programs_barrier_keeps_its_lifetime(daemon, space):
    space.barrier("a", 1).close()
    call("barrier", "a", "--parties", 1)
    assert daemon.object("a")["lifetime"] == "space"


def test_a_failed_round_fails_all_and_leaves_the_name_usable(daemon):
    first, second = (Running("barrier", "a", "--parties", 3, "--rank", rank) for rank in (0, 1))
    daemon.await_waits(2)
    assert "is taken" in complaint("barrier", "a", "--parties", 3, "--rank", 1, code=1)
    first.kill()
    assert f"(pid {first.pid})" in second.finish(5)

    assert "never opened by ranks: 1" in complaint(
        "barrier", "a", "--parties", 2, "--timeout", 0, code=4
    )
    call("barrier", "a", "--parties", 1)


def test_abort_ends_only_the_space_that_it_names(daemon, monkeypatch):
    doomed, spared = (Running("wait", "a", "--space", name) for name in ("one", "two"))
    daemon.await_waits(2)
    call("abort", code=6)
    monkeypatch.setenv("SHMSYNC_SPACE", "one")
    call("abort", "--reason", "stuck\x1b[2J" + "!" * 70000)
    assert "stuck [2J!" in doomed.finish(5)
    call("signal", "a", "--space", "two")
    spared.finish(0)


def test_rm_removes_what_it_can(daemon):
    for name in "abc":
        call("signal", name)
    assert "missing" in complaint("rm", "a", "missing", "b", code=6)
    assert [each["name"] for each in daemon.entries("objects")] == ["c"]
    call("rm", "c", "--uid", os.geteuid() + 1, code=6)
    call("rm", "c", "--shared", code=6)
    call("rm", "--force", "missing", "c")
    eventually(lambda: data("status")["spaces"] == [])


def test_reload_applies_a_configuration_or_says_what_is_wrong_with_it(daemon):
    daemon.configure()
    path = daemon.options[1]
    path.write_text('{"quotas": {"objects": 1}}')
    assert output("reload") == ""
    call("signal", "a")
    assert "quota" in complaint("signal", "b", code=1)

    path.write_text("{nonsense")
    assert f"{path}:1:" in complaint("reload", code=1)
