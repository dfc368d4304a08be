"""One fate, joining and leaving, and seeing all hosts from one."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import catch_up, soon, soon_times_out
from rig import in_thread, status

import shmsync

pytestmark = pytest.mark.cluster

ATTACH = "import os, shmsync; space = shmsync.attach('my-job', label='rank', vital=True)\n"


def end_of(space):
    with pytest.raises(shmsync.BrokenError) as error:
        space.wait_ended()
    return error.value


def test_a_vital_death_ends_every_host_and_names_the_member_and_its_host(job):
    a, b, c = job.start("abc")
    spaces = [b.attach(), c.attach()]
    waiting = in_thread(spaces[0].semaphore("never").wait)
    victim = a.child("print(); input()", "vital=True")
    victim.line()
    victim.kill()
    for error in *map(end_of, spaces), waiting.exception():
        assert isinstance(error, shmsync.PeerDiedError)
        assert f"child@a (pid {victim.pid})" in str(error)
    assert status(c.daemon.dir)["faults"][-1]["label"] == "child@a"
    assert job.finish() == [5, 5, 5]


def test_an_abort_ends_every_host_and_a_plain_death_none(job):
    a, b = job.start("ab")
    here, there = a.attach("here"), b.attach()
    victim = a.child("print(); input()")
    victim.line()
    victim.kill()
    assert there.once("o", cluster=True).call(int) == here.once("o", cluster=True).wait()
    here.abort("bad \u202e input")
    fault = end_of(there).fault
    assert (fault.cause, fault.label, fault.reason) == ("aborted", "here@a", "bad \u202e input")


def test_run_bridges_whatever_space_the_job_names_and_leaves_nothing(job):
    code = (
        ATTACH
        + """
value = space.once("id", cluster=True).call(lambda: os.urandom(8).hex())
print(value, [each.label for each in space.members()])
space.barrier("done", 2, cluster=True).wait()"""
    )
    hosts, values = [job.host(name) for name in "ab"], set()
    for _ in range(3):  # the same names each time
        runs = [host.run(code) for host in hosts]
        (printed,) = {run.communicate()[0] for run in runs}
        assert [run.returncode for run in runs] == [0, 0]
        assert printed.endswith("['rank']\n")
        values.add(printed)
        job.finish()
    assert len(values) == 3


def test_under_run_a_job_that_attaches_after_the_end_gets_the_fault(job):
    late = job.host("a").run(
        "print(); input()\n" + ATTACH + "space.wait_ended()", "--space", "my-job"
    )
    unnamed = job.host("b").run(
        f"print(); input()\ntry:\n  {ATTACH}  space.wait_ended()\n"
        "except shmsync.PeerDiedError as error: print(error)"
    )
    for run in late, unnamed:
        run.stdout.readline()
    assert job.host("c").run(ATTACH + "os._exit(3)").wait() == 3
    assert "rank@c" in unnamed.communicate("\n")[0]
    late.communicate("\n")
    assert late.returncode == 1
    job.finish()


def test_run_restarts_its_bridge_and_its_daemon_and_both_outlive_it(job):
    code = (
        ATTACH + "b = space.barrier('b', 2, cluster=True)\n"
        "for _ in range(2): b.wait(); print(); input()\nb.wait(); print('done')"
    )
    runs = [job.host(name).run(code) for name in "ab"]

    def proceed():
        for run in runs:
            run.stdin.write("\n"), run.stdin.flush()
        return [run.stdout.readline() for run in runs]

    assert [run.stdout.readline() for run in runs] == ["\n"] * 2
    helpers = Path(f"/proc/{runs[0].pid}/task/{runs[0].pid}/children").read_text().split()
    (bridge,) = (
        pid for pid in helpers if b"\0bridge\0" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )
    os.kill(int(bridge), signal.SIGKILL)
    daemon = helpers[0]
    os.kill(int(daemon), signal.SIGKILL)
    assert proceed() == ["\n"] * 2
    runs[0].kill()
    assert proceed() == ["done\n"] * 2
    soon(lambda: not job.etcd.keys())


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_bridge_that_is_restarted_is_noticed_by_nobody(job, how):
    a, b = job.start("ab")
    here, there = a.attach(vital=True), b.attach()
    ranks = [space.barrier("b", 2, rank, cluster=True) for rank, space in enumerate([here, there])]
    attempt = here.once("o", cluster=True).begin()
    watch = here.watch()
    a.bridge.send_signal(how)
    a.bridge.wait()
    soon_times_out(ranks[0].wait, "bridge is not running")
    published = in_thread(attempt.publish, 1)
    soon(lambda: "is not running" in a.ask("why"))

    a.start()
    assert (ranks[1].wait(), ranks[0].wait(), published.result()) == (1, 0, None)
    assert there.once("o", cluster=True).wait() == 1
    with pytest.raises(shmsync.TimeoutError):
        watch.next(0)
    assert status(a.daemon.dir)["faults"] == []
    assert job.finish() == [0, 0]


def test_a_death_while_no_bridge_runs_is_passed_on_by_the_next(job):
    a, b = job.start("ab")
    there = b.attach()
    victim = a.child("space.once('o', cluster=True).call(int); print(); input()", "vital=True")
    victim.line()
    a.kill_bridge()
    victim.kill()
    soon(lambda: not status(a.daemon.dir)["spaces"])
    a.start()
    assert end_of(there).fault.label == "child@a"


def test_a_job_that_is_restarted_after_all_was_killed_meets_nothing_stale(job):
    old = job.start("ab", lease=6)
    assert {host.attach().once("o", cluster=True).call(lambda: "old") for host in old} == {"old"}
    for host in old:
        host.kill_bridge()
        host.bridge = None
    assert {
        host.attach().once("o", cluster=True).call(lambda: "new")
        for host in job.start("ba", lease=6)
    } == {"new"}
    assert job.finish() == [0, 0]


def test_the_next_run_waits_for_the_last_to_end_everywhere(job, capfd):
    code = "import shmsync; print(shmsync.attach().once('o', cluster=True).call(lambda: {!r}))"
    a, b = job.host("a"), job.host("b")
    lingering = a.run(code.format("old") + "; input()")
    assert lingering.stdout.readline() == b.run(code.format("other")).communicate()[0] == "old\n"
    next_run = b.run(code.format("new"))
    soon(lambda: "waits until that is over" in capfd.readouterr().err)
    lingering.communicate("\n")
    assert next_run.communicate()[0] == "new\n"
    job.finish()


@pytest.mark.parametrize("first", ["", "import shmsync; shmsync.attach().detach(); "])
def test_a_command_that_fails_before_it_uses_the_cluster_ends_the_job(job, first):
    space = job.start("a")[0].attach()
    assert job.host("b").run(first + "import no_such_module").wait() == 1
    assert "exited with status 1: it had yet to use the cluster" in str(end_of(space))
    assert job.finish() == [5]


def test_a_command_that_fails_later_only_leaves_and_why_says_so(job):
    (a,) = job.start("a")
    space = a.attach()
    code = "import shmsync; shmsync.attach().once('o', cluster=True).call(int); exit(1)"
    assert job.host("b").run(code).wait() == 1
    catch_up(space)
    assert "Missing here: host b: it has left" in a.ask("why", "--all-hosts")
    assert job.finish() == [0]


def test_the_doctors_space_is_not_taken_for_the_jobs(job, capfd):
    code = "import subprocess; subprocess.run(['shmsync', 'doctor'], capture_output=True)\n"
    run = job.host("a").run(code + ATTACH + "print(space.once('o', cluster=True).call(int))")
    assert run.communicate()[0] == "0\n"
    assert "is not part of cluster" not in capfd.readouterr().err


def test_an_abort_while_no_bridge_runs_is_passed_on_and_an_earlier_jobs_fault_is_not(job):
    (b,) = job.start("b")
    there, a = b.attach(), job.host("a")
    for reason in "the last job's", None, "this job's":
        with a.attach() as space:
            if a.bridge:
                a.kill_bridge()
            if reason:
                space.abort(reason)
        soon(lambda: not status(a.daemon.dir)["spaces"])
        a.start()
        if reason != "this job's":
            a.await_joined()
    assert end_of(there).fault.reason == "this job's"


def test_a_second_bridge_is_refused(job, capfd):
    (first,) = job.start("a")
    space = first.attach()
    assert job.host("a").start().bridge.wait() == 1
    assert "has a host 'a' already" in capfd.readouterr().err
    assert first.spawn(first.command("bridge", "--host", "other")).wait() == 1
    assert "has a bridge already" in capfd.readouterr().err
    assert space.once("o", cluster=True).call(int) == 0
    assert job.finish() == [0, 1]


def test_a_bridge_that_is_restarted_with_another_cluster_is_refused_and_ends_nothing(job, capfd):
    (a,) = job.start("a")
    space = a.attach()
    a.kill_bridge()
    assert a.start("--cluster", "jbo").bridge.wait() == 1
    assert "is part of another cluster than 'jbo'" in capfd.readouterr().err
    a.start()
    assert space.once("o", cluster=True).call(int) == 0
    assert job.finish() == [0]


def test_a_status_too_long_for_etcd_keeps_the_objects_that_are_waited_for(job):
    a, b = job.start("ab")
    a.attach()
    there = b.attach()
    idle = [there.semaphore(f"{number:0250}") for number in range(4000)]
    in_thread(idle[7].wait)
    b.daemon.await_waits(1)

    def answer():  # which a busy host may give too late
        hosts = json.loads(a.ask("status", "--all-hosts", "--json"))["spaces"][0]["hosts"]
        return hosts[1].get("status")

    objects = soon(answer)["spaces"][0]["objects"]
    assert [int(each["name"]) for each in objects if each["kind"] == "semaphore"] == [7]


def test_why_follows_a_wait_from_host_to_host(job):
    a, b, c = job.start("abc")
    loader = c.child("attempt = space.once('weights', cluster=True).begin(); print(); input()")
    loader.line()
    os.kill(loader.pid, signal.SIGSTOP)
    there = b.attach("rank1")
    there.barrier("step", 2, 1, cluster=True)
    b.child("with space.lock('gpu'): print(); space.once('weights', cluster=True).wait()").line()
    in_thread(there.lock("gpu").acquire)
    in_thread(a.attach("rank0").barrier("step", 2, 0, cluster=True).wait)
    a.daemon.await_waits(1), b.daemon.await_waits(2)

    assert "which --all-hosts shows" in a.ask("why")
    for host in a, c:
        answer = host.ask("why", "--all-hosts")
        assert "at cluster barrier step for rank1@b" in answer
        assert f"at cluster once weights for child@c (pid {loader.pid}, stopped)" in answer
        assert f"Root: child@c (pid {loader.pid}) is stopped." in answer
    (root, *_) = json.loads(b.ask("why", "--all-hosts", "--json"))["spaces"][0]["roots"]
    assert (root["members"][0]["host"], root["members"][0]["state"]) == ("c", "stopped")

    c.bridge.send_signal(signal.SIGSTOP)
    assert "Missing here: host c: its bridge did not answer" in a.ask("why", "--all-hosts")


def test_status_and_events_span_the_hosts(job):
    a, b = job.start("ab")
    a.attach("near"), b.attach("far")
    soon(lambda: "far" in a.ask("status", "--all-hosts"))
    text = a.ask("status", "--all-hosts")
    assert text.index("near") < text.index("Host b of cluster job:") < text.index("far")
    hosts = json.loads(a.ask("status", "--all-hosts", "--json"))["spaces"][0]["hosts"]
    assert [(each["host"], each["local"], "status" in each) for each in hosts] == [
        ("a", True, False),
        ("b", False, True),
    ]
    assert "b: default" in a.ask("events", "--all-hosts", "--no-follow")

    events = a.spawn(["shmsync", "events", "--all-hosts", "--json"])
    assert json.loads(events.stdout.readline())["event"] == "subscribed"
    b.child("os._exit(1)")
    seen = [json.loads(events.stdout.readline()) for _ in range(2)]
    assert [(each["host"], each["event"]) for each in seen] == [
        ("b", "member_joined"),
        ("b", "member_died"),
    ]
    events.kill()
    assert job.finish() == [0, 0]


@pytest.mark.heavy
def test_the_example_runs_gloo_on_two_hosts(wired):
    example = Path(__file__).parents[2] / "examples/gloo_cluster.py"
    hosts = [wired.host(name) for name in "ab"]
    runs = [
        host.spawn(
            host.command(
                "run", "--", sys.executable, example, "--world", 2, "--address", f"10.77.0.{number}"
            ),
            GLOO_SOCKET_IFNAME="eth0",
        )
        for number, host in enumerate(hosts, 11)
    ]
    assert sorted(run.communicate()[0] for run in runs) == [
        f"rank {n} of 2: the sum is 3\n" for n in range(2)
    ]
    wired.finish()


@pytest.mark.parametrize(
    "words",
    [["run", "--etcd", "x", "true"], ["bridge", "--etcd", "x"], ["bridge", "--cluster", "a/b"]],
)
def test_a_cluster_needs_a_name(words):
    result = subprocess.run(["shmsync", *words], capture_output=True, text=True)
    assert (result.returncode, "--cluster" in result.stderr) == (2, True)
