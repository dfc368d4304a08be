"""Three hosts in network namespaces, on three members of etcd: partitions, outages and kills."""

import collections
import json
import os
import random
import signal
import subprocess
import time

import pytest
from hosts import soon
from rig import PATIENCE, in_thread

import shmsync

pytestmark = [pytest.mark.cluster, pytest.mark.exhaustive]

LEASE = 4


def test_a_lost_host_breaks_its_barrier_is_taken_over_from_and_cannot_publish_late(wired):
    a, b, _ = hosts = wired.start("abc", LEASE)
    spaces = [host.attach() for host in hosts]
    ranks = [space.barrier("b", 3, rank, cluster=True) for rank, space in enumerate(spaces)]
    late = spaces[0].once("o", cluster=True).begin()
    a.namespace.cut()
    published, arrived = in_thread(late.publish, "late"), in_thread(ranks[0].wait)

    attempt = spaces[1].once("o", cluster=True).begin()
    assert (attempt.owner_died.cause, attempt.owner_died.label) == ("lost", "a")
    attempt.publish("in time")
    for rank in ranks[1:]:
        with pytest.raises(
            shmsync.HostLostError, match=r"is broken: host a was lost: it did not renew"
        ):
            rank.wait()
    soon(lambda: "cannot reach etcd" in a.ask("why"))
    assert "Host a of cluster job was lost" in b.ask("status", "--all-hosts")

    a.namespace.heal()
    for wait in published, arrived:
        assert isinstance(wait.exception(), shmsync.HostLostError)
    assert spaces[2].once("o", cluster=True).wait() == "in time"
    assert wired.finish() == [5, 0, 0]


def test_losing_a_host_with_a_vital_member_ends_the_rest_and_it_learns_so_when_they_have_gone(
    wired,
):
    a, b = wired.start("ab", LEASE)
    here, there = a.attach(vital=True), b.attach()
    late = here.once("o", cluster=True).begin()
    a.namespace.cut()
    with pytest.raises(shmsync.HostLostError, match="host a was lost"):
        there.wait_ended()
    b.bridge.wait()
    a.namespace.heal()
    with pytest.raises(shmsync.HostLostError):
        late.publish(1)
    assert wired.finish() == [5, 5]


def etcd_is_killed(job):
    job.etcd.kill(0, 1, 2)
    yield
    job.etcd.start(0, 1, 2)


def etcd_is_stopped(job):
    for how in signal.SIGSTOP, signal.SIGCONT:
        for member in job.etcd.members.values():
            member.send_signal(how)
        yield


def all_hosts_are_cut_off(job):
    for host in job.hosts:
        host.namespace.cut()
    yield
    for healing in [in_thread(host.namespace.heal) for host in job.hosts]:
        healing.result()


@pytest.mark.parametrize("outage", [etcd_is_killed, etcd_is_stopped, all_hosts_are_cut_off])
def test_an_outage_longer_than_the_lease_ends_nothing(wired, outage):
    spaces = [host.attach(vital=True) for host in wired.start("abc", LEASE)]
    ranks = [space.barrier("b", 3, rank, cluster=True) for rank, space in enumerate(spaces)]
    next(steps := outage(wired))
    try:
        with pytest.raises(shmsync.TimeoutError, match="cannot reach etcd"):
            ranks[0].wait(2 * LEASE)
        with spaces[0].lock("local"):
            waits = [in_thread(rank.wait) for rank in ranks]
    finally:
        next(steps, None)
    assert [wait.result() for wait in waits] == [0, 1, 2]
    with pytest.raises(shmsync.TimeoutError):
        spaces[0].wait_ended(LEASE + 2)  # nobody is lost later on, either
    assert wired.finish() == [0, 0, 0]


def test_a_leader_that_is_killed_ends_nothing(wired):
    spaces = [host.attach(vital=True) for host in wired.start("abc", LEASE)]
    for turn in range(3):
        wired.etcd.kill(leader := wired.etcd.leader())
        try:
            assert {space.once(f"o{turn}", cluster=True).call(os.getpid) for space in spaces} == {
                os.getpid()
            }
        finally:
            wired.etcd.start(leader)
    assert wired.finish() == [0, 0, 0]


# ---- A seeded run ----

WORKER = """
import json, random, time
rank, history, stop = {rank}, os.open({history!r}, os.O_WRONLY | os.O_APPEND), {stop!r}
def record(*event): os.write(history, json.dumps([rank, *event]).encode() + b"\\n")

def share(name):
    once = space.once(name, cluster=True)
    if attempt := once.begin():
        time.sleep(random.random() / 20)
        attempt.publish(value := os.urandom(8).hex())
        record("value", name, attempt.number, value)
    generation, stored = once._get()
    if generation:
        record("value", name, generation, shmsync._once._decode(stored))
    if generation and random.random() < 0.1 and once.reset(generation):
        record("reset", name, generation)

try:
    barrier = space.barrier("b", 6, rank, cluster=True)
    barrier.wait()
    print()
    try:
        for turn in range(1, 1 << 30):
            if rank == 0 and os.path.exists(stop):
                barrier.close()
                break
            share(f"o{{turn // 3}}")
            record("arrive", turn)
            barrier.wait()
            record("pass", turn)
    except shmsync.BrokenError as error:
        record("end", error.fault.cause)
    share("last")
    space.check()
    record("survived")
except shmsync.HostLostError:
    record("lost")
"""


def restart_bridge(job, _workers, dice):
    host = dice.choice(job.hosts)
    if host.bridge.poll() is None:
        host.kill_bridge()
        host.start()


def restart_daemon(job, _workers, dice):
    dice.choice(job.hosts).daemon.restart()


def restart_etcd_member(job, _workers, dice):
    job.etcd.kill(member := dice.randrange(3))
    job.etcd.start(member)


def compact(job, _workers, _dice):
    job.etcd.attempt("compact", job.etcd.revision())


def kill_worker(_job, workers, dice):
    dice.choice(workers).process.kill()


def partition(job, _workers, dice):
    (namespace := dice.choice(job.hosts).namespace).cut()
    time.sleep(dice.choice([0.3, LEASE / 2, LEASE + 2]))
    namespace.heal()


HARMLESS = [restart_bridge, restart_bridge, restart_daemon, restart_etcd_member, compact]


def history_check(events, harmless):
    values, resets, arrived = {}, collections.Counter(), collections.defaultdict(set)
    passed, ends = dict.fromkeys(range(6), 0), {}
    for rank, what, *details in events:
        if what == "value":
            assert values.setdefault(tuple(details[:2]), details[2]) == details[2]
        elif what == "reset":
            resets[tuple(details)] += 1
        elif what == "arrive":
            arrived[details[0]].add(rank)
        elif what == "pass":
            assert len(arrived[details[0]]) == 6, "a barrier was passed early"
            passed[rank] = details[0]
        elif what == "end":
            ends[rank] = details[0]

    survivors = {rank for rank, what, *_ in events if what == "survived"}
    assert values
    assert set(resets.values()) <= {1}
    assert len({passed[rank] for rank in survivors}) <= 1, "they disagree on the last round"
    if harmless:
        assert (len(survivors), set(ends.values())) == (6, {"closed"})


def seeds():
    if "SHMSYNC_SEED" in os.environ:
        return [int(os.environ["SHMSYNC_SEED"])]
    return range(4 if os.environ.get("SLICE") else 40)


@pytest.mark.parametrize("seed", seeds())
def test_kills_partitions_and_restarts_at_random(wired, tmp_path, seed):
    dice = random.Random(seed)
    history, stop = tmp_path / "history", tmp_path / "stop"
    history.touch()
    hosts = wired.start("abc", LEASE)
    for host in hosts:
        host.attach()  # so that no bridge exits before the end
    workers = [
        hosts[rank % 3].child(WORKER.format(rank=rank, history=str(history), stop=str(stop)))
        for rank in range(6)
    ]
    for worker in workers:
        worker.line()

    harms = dice.choices(HARMLESS, k=4) + dice.sample([kill_worker, partition], seed % 3)
    for harm in harms:
        time.sleep(dice.random() / 3)
        harm(wired, workers, dice)
    stop.touch()

    try:
        assert {worker.process.wait(PATIENCE) for worker in workers} <= {0, -signal.SIGKILL}
    except subprocess.TimeoutExpired:
        views = [host.ask("status") + host.ask("why") for host in hosts]
        pytest.fail("\n".join(["a wait hangs", *views, wired.etcd.ctl("get", "--prefix", "")]))
    history_check([json.loads(line) for line in history.read_text().splitlines()], seed % 3 == 0)
    for host in hosts:
        soon(
            lambda host=host: (
                host.bridge.poll() is not None
                or "shmsync-bridge" in str(host.daemon.entries("members"))
            )
        )
    wired.finish()
