"""Barriers and onces keep across hosts the rules that they have on one."""

import asyncio
import signal
import subprocess
import sys

import pytest
from hosts import catch_up, soon, soon_times_out
from rig import PROGRAMS, in_thread

import shmsync

pytestmark = pytest.mark.cluster


def meet(*barriers):
    return [each.result() for each in [in_thread(barrier.wait) for barrier in barriers]]


def ranks_of(spaces, **options):
    return [
        space.barrier("b", len(spaces), rank, cluster=True, **options)
        for rank, space in enumerate(spaces)
    ]


def test_a_barrier_without_ranks_gives_each_process_its_own(job):
    spaces = [host.attach() for host in job.start("ab") for _ in range(2)]
    barriers = [space.barrier("b", 4, cluster=True) for space in spaces]
    for _ in range(3):
        assert sorted(meet(*barriers)) == [0, 1, 2, 3]
    assert job.finish() == [0, 0]


def test_a_round_costs_one_write_for_each_host_and_an_idle_job_none(job):
    barriers = ranks_of([host.attach() for host in job.start("ab") for _ in range(4)])
    meet(*barriers)
    before = job.etcd.revision()
    for _ in range(10):
        meet(*barriers)
    assert job.etcd.revision() - before == 20


def test_a_barrier_waits_for_every_rank_and_a_timeout_names_the_missing(job):
    a, b = job.start("ab")
    first = a.attach().barrier("b", 3, 0, cluster=True)
    second = b.attach().barrier("b", 3, 1, cluster=True)
    soon_times_out(first.wait, "have not arrived, ranks: 1; never opened by ranks: 2")
    soon_times_out(second.wait, "round 1; never opened by ranks: 2$")
    assert second.n_waiting == 2
    assert meet(first, second, a.attach().barrier("b", 3, 2, cluster=True)) == [0, 1, 2]


def test_a_taken_rank_and_another_size_are_refused_and_harm_nobody(job):
    a, b, c = (host.attach() for host in job.start("abc"))
    first = a.barrier("b", 2, 0, cluster=True)
    with pytest.raises(shmsync.BusyError, match="taken on another host"):
        b.barrier("b", 2, 0, cluster=True)
    with pytest.raises(shmsync.AbortedError, match="2 ranks on another host, not 3"):
        c.barrier("b", 3, 2, cluster=True)
    with pytest.raises(shmsync.UsageError, match="of kind cluster_barrier, not barrier"):
        a.barrier("b", 2, 1)
    assert meet(first, b.barrier("b", 2, 1, cluster=True)) == [0, 1]


def test_a_ranks_death_breaks_it_everywhere_and_the_survivors_renew(job):
    a, b = job.start("ab")
    here, there = a.attach(), b.attach()
    first, second = (
        space.barrier("b", 3, rank, cluster=True) for rank, space in enumerate([here, there])
    )
    victim = b.child("space.barrier('b', 3, 2, cluster=True).wait(); input()")
    meet(first, second)
    victim.kill()
    for barrier, label in (first, "child@b"), (second, "child"):
        with pytest.raises(shmsync.PeerDiedError) as error:
            barrier.wait()
        assert (error.value.fault.label, error.value.fault.pid) == (label, victim.pid)
        barrier.renew()
    assert meet(first, second, a.attach().barrier("b", 3, 2, cluster=True, renew=True)) == [0, 1, 2]


def test_an_abort_and_a_close_reach_the_other_hosts_and_a_late_one(job):
    spaces = [host.attach("m") for host in job.start("abc")]
    first, second = ranks_of(spaces[:2])
    first.abort("no GPU")
    with pytest.raises(shmsync.AbortedError, match=r"m@a .* aborted it: no GPU"):
        second.wait()
    catch_up(spaces[2])
    with pytest.raises(shmsync.AbortedError, match="no GPU"):
        spaces[2].barrier("b", 2, 1, cluster=True)

    first.renew(), second.renew()
    meet(first, second)
    first.close()
    with pytest.raises(shmsync.ClosedError, match="m@a"):
        second.wait()
    second.close()
    assert meet(*ranks_of(spaces[:2])) == [0, 1]  # the next set


def test_one_caller_of_all_hosts_initialises(job):
    calls = []
    onces = [host.attach().once("id", cluster=True) for host in job.start("abc") for _ in range(2)]
    value = bytes(range(256)) * 16
    waits = [in_thread(once.call, lambda: calls.append(1) or value) for once in onces]
    assert [wait.result() for wait in waits] == [value] * 6
    assert (calls, {once.generation for once in onces}) == ([1], {1})
    assert job.host("late").start().attach().once("id", cluster=True).get() == value
    assert job.finish() == [0] * 4


def test_a_waiter_elsewhere_takes_over_after_a_death_and_consumers_wait_for_it(job):
    a, b, c = job.start("abc")
    a.attach()
    victim = a.child("attempt = space.once('o', cluster=True).begin(); print(); input()")
    victim.line()
    consumer = in_thread(c.attach().once("o", cluster=True).wait)
    heir = in_thread(b.attach().once("o", cluster=True).begin)
    soon(lambda: "/heir/" in str(job.etcd.keys()))
    victim.kill()
    attempt = heir.result()
    assert (attempt.number, attempt.owner_died.label, attempt.owner_died.pid) == (
        2,
        "child@a",
        victim.pid,
    )
    attempt.publish("second")
    assert consumer.result() == "second"


def test_a_consumer_is_told_once_if_nobody_takes_over(job):
    a, b = job.start("ab")
    once = b.attach().once("o", cluster=True)
    victim = a.child("attempt = space.once('o', cluster=True).begin(); print(); input()")
    victim.line()
    soon_times_out(once.wait, "held on another host")
    victim.kill()
    with pytest.raises(shmsync.PeerDiedError, match="child@a"):
        once.wait()
    with pytest.raises(shmsync.TimeoutError):
        once.wait(0.1)
    assert once.call(lambda: 1, timeout=0) == 1


def test_failures_resets_and_bound_values(job):
    a, b = job.start("ab")
    there = b.attach()
    first, second = (space.once("o", cluster=True) for space in (a.attach(), there))
    first.begin().fail()
    second.begin().fail_for_good("no disk")
    with pytest.raises(shmsync.InitFailedError, match="no disk"):
        first.wait()
    assert first.reset()
    catch_up(there)

    for number in range(5):
        first.call(lambda number=number: number)
        assert second.wait() == number
        cleaned, generation = [], first.generation
        resets = [in_thread(once.reset, generation, cleaned.append) for once in (first, second)]
        assert (sorted(each.result() for each in resets), cleaned) == ([False, True], [number])

    owner = a.child("space.once('o', cluster=True).call(lambda: 'mine', bound=True); input()")
    assert second.wait() == "mine"
    generation = second.generation
    owner.kill()
    assert second.wait_dropped(generation).label == "child@a"


def test_the_async_forms(job):
    spaces = [host.attach() for host in job.start("ab")]

    async def rank(space, barrier):
        value = await space.once("o", cluster=True).call_async(lambda: barrier.rank)
        await barrier.wait_async()
        return value

    async def both():
        return await asyncio.gather(*map(rank, spaces, ranks_of(spaces)))

    assert asyncio.run(both()) in ([0, 0], [1, 1])


def test_what_cannot_span_hosts_says_so(job):
    space = job.start("a")[0].attach()
    once = space.once("o", cluster=True)
    once.call(int)
    for misuse, words in [
        (lambda: once.replace(1), "cannot be replaced"),
        (lambda: space.unlink("o"), "lasts as long as its cluster"),
        (lambda: space.once("p", cluster=True, persist=True), "neither with persist=True"),
    ]:
        with pytest.raises(shmsync.UsageError, match=words):
            misuse()


def test_without_a_bridge_they_fail_but_a_plain_run_is_a_cluster_of_one():
    with shmsync.attach(connect_timeout=0.1) as space:
        for opener in (
            lambda: space.once("o", cluster=True),
            lambda: space.barrier("b", 1, cluster=True),
        ):
            with pytest.raises(shmsync.NotFoundError, match="has no bridge"):
                opener()
    code = """import shmsync
space = shmsync.attach()
print(space.once("o", cluster=True).call(lambda: 7), space.barrier("b", 1, cluster=True).wait())"""
    assert subprocess.check_output(["shmsync", "run", "--", sys.executable, "-c", code]) == b"7 0\n"


def test_the_flag_of_the_c_library_joins_the_same_objects(job):
    a, b = job.start("ab")
    space = a.attach()
    space.once("o", cluster=True).call(int)
    library = (PROGRAMS / "shmsync").resolve().with_name("libshmsync.so")
    child = b.child(f"""
        import ctypes
        c = ctypes.CDLL({str(library)!r})
        member, once, barrier = (ctypes.c_void_p() for _ in range(3))
        cluster, forever, attempt = 0x8000, ctypes.c_int64(2**63 - 1), ctypes.c_uint64()
        assert c.shmsync_attach(b"default", None, ctypes.byref(member)) == 0
        assert c.shmsync_once_open(member, b"o", cluster, ctypes.byref(once)) == 0
        assert c.shmsync_once_attempt(once, ctypes.byref(attempt)) == 0
        assert c.shmsync_barrier_open(member, b"b", 2, 1, cluster, ctypes.byref(barrier)) == 0
        print(attempt.value)
        print(c.shmsync_barrier_wait(barrier, forever))
    """)
    assert child.line() == "1"
    assert space.barrier("b", 2, 0, cluster=True).wait() == 0
    assert child.line() == "0"


def test_a_publisher_that_is_killed_before_its_value_reaches_etcd_has_published_nothing(job):
    a, b = job.start("ab")
    a.attach()
    victim = a.child(
        "attempt = space.once('o', cluster=True).begin(); print(); input(); attempt.publish(1)"
    )
    victim.line()
    a.bridge.send_signal(signal.SIGSTOP)
    victim.proceed()
    soon(lambda: any(wait["for"] == "publish" for wait in a.daemon.entries("waits")))
    victim.kill()
    soon(lambda: a.daemon.object("o")["state"] == "empty")
    a.bridge.send_signal(signal.SIGCONT)
    assert b.attach().once("o", cluster=True).call(lambda: 2) == 2
