"""The figures across hosts. Usage: bench.py [ROW...]; docs/benchmarks.md has the method."""

import base64
import contextlib
import json
import os
import signal
import socket
import statistics
import sys
import time
import urllib.parse
import urllib.request

from hosts import Etcd, Network, job_on
from rig import in_thread

import shmsync

RANK = """
import time
barrier = space.barrier({name!r}, {parties}, {rank}, cluster=True)
barrier.wait()
while count := int(input()):
    times = [barrier.wait() * 0 + time.perf_counter() for _ in range(count + 1)]
    print(sorted(b - a for a, b in zip(times, times[1:]))[count // 2])
"""
LOCAL = """
import time
lock, signaler = space.lock("l"), space.signaler("s")
def batch():
    start = time.perf_counter()
    for _ in range(20000):
        lock.acquire(); lock.release(); signaler.signal(); signaler.wait()
    return time.perf_counter() - start
while input():
    print(min(batch() for _ in range(3)))
"""


def report(name, ours, target, met):
    print(f"{name}: {ours}; {target}: {'met' if met else 'MISSED'}", flush=True)


def report_ratio(name, ours, reference, most):
    figures = f"{ours * 1e3:.2f} ms, against {reference * 1e3:.2f} ms: {ours / reference:.2f}x"
    report(name, figures, f"at most {most}x", ours <= most * reference)


def tell(child, line):
    child.process.stdin.write(f"{line}\n")
    child.process.stdin.flush()


@contextlib.contextmanager
def bare_put(etcd):
    """Yields a function that times a put until a watcher has it."""
    address = urllib.parse.urlsplit(etcd.urls[0])
    key = base64.b64encode(b"bare").decode()

    def request(path, body):
        text = json.dumps(body)
        head = f"POST /v3/{path} HTTP/1.1\r\nHost: etcd\r\nContent-Length: {len(text)}"
        return f"{head}\r\n\r\n{text}".encode()

    def read_until(link, word):
        while word not in link.recv(65536):
            pass

    def timed():
        start = time.perf_counter()
        putter.sendall(put)
        read_until(watcher, b"mod_revision")
        took = time.perf_counter() - start
        read_until(putter, b"raft_term")
        return took

    put = request("kv/put", {"key": key, "value": key})
    with (
        socket.create_connection((address.hostname, address.port)) as putter,
        socket.create_connection((address.hostname, address.port)) as watcher,
    ):
        watcher.sendall(request("watch", {"create_request": {"key": key}}))
        read_until(watcher, b"created")
        yield timed


def requests_of(etcd):
    """How often each of etcd's methods has been called."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    counts = {}
    for url in etcd.urls:
        for line in direct.open(f"{url}/metrics").read().decode().splitlines():
            if line.startswith("grpc_server_started_total"):
                method = line.split('grpc_method="')[1].split('"')[0]
                counts[method] = counts.get(method, 0) + int(float(line.split()[-1]))
    return counts


@contextlib.contextmanager
def counting(etcd):
    before, counts = requests_of(etcd), {}
    yield counts
    counts |= {
        name: more for name, now in requests_of(etcd).items() if (more := now - before[name])
    }


def death(etcd):
    """Both start from rest, as a death does."""
    ours, bare = [], []
    for _ in range(20):
        with job_on(etcd) as job, bare_put(etcd) as put:
            a, b, _ = job.start("abc")
            space, victim = b.attach(), a.child("print(); input()", "vital=True")
            victim.line()
            put()
            time.sleep(0.1)
            bare.append(put())
            time.sleep(0.1)
            start = time.perf_counter()
            os.kill(victim.pid, signal.SIGKILL)
            with contextlib.suppress(shmsync.PeerDiedError):
                space.wait_ended()
            ours.append(time.perf_counter() - start)
    report_ratio("A death until another host knows", *map(statistics.median, (ours, bare)), 3)


def ranks_start(hosts, each):
    parties = len(hosts) * each
    return [
        hosts[rank // each].child(RANK.format(name=f"b{each}", parties=parties, rank=rank))
        for rank in range(parties)
    ]


def rounds(ranks, count):
    for rank in ranks:
        tell(rank, count)
    return statistics.median(float(rank.line()) for rank in ranks)


def barrier(etcd):
    with job_on(etcd) as job, bare_put(etcd) as put:
        hosts = job.start("abc")
        few, many = ranks_start(hosts, 1), ranks_start(hosts, 8)
        turns = [(rounds(few, 200), statistics.median(put() for _ in range(200))) for _ in range(5)]
        report_ratio("A barrier's round", *map(statistics.median, zip(*turns, strict=True)), 4)

        rounds(many, 10)
        with counting(etcd) as at_one:
            rounds(few, 99)
        with counting(etcd) as at_eight:
            rounds(many, 99)
        figures = f"{at_eight['Txn'] / 100} at 8 ranks a host, against {at_one['Txn'] / 100} at 1"
        report("Writes for a round", figures, "at most 2x", at_eight["Txn"] <= 2 * at_one["Txn"])

        with counting(etcd) as idle:
            time.sleep(20)
        report(
            "Requests of 3 idle hosts in 20 s",
            idle,
            "only renewals",
            set(idle) == {"LeaseKeepAlive"},
        )


def local(etcd):
    with job_on(etcd) as job:
        bridged, plain, times = job.start("a")[0], job.host("b"), [[], []]
        bridged.attach(), plain.attach()
        for _ in range(41):  # fresh processes, since each has its own luck with addresses
            for host, found in zip((bridged, plain), times, strict=True):
                child = host.child(LOCAL.replace('"s"', f'"s{len(found)}"'))
                tell(child, "go")
                found.append(float(child.line()))
                tell(child, "")
                child.wait()
        report_ratio("Local objects in a bridged space", *map(statistics.median, times), 1.02)


def partition(_):
    with (
        contextlib.closing(Network("abc")) as network,
        contextlib.closing(Etcd(3, network, sync=True)) as etcd,
    ):
        times = []
        for pause in 0.1, 0.4, 0.7:  # between two renewals
            with job_on(etcd) as job:
                a, b, _ = job.start("abc")
                a.attach(vital=True)
                ending = in_thread(b.attach().wait_ended)
                time.sleep(12 + pause)
                a.namespace.cut()
                start = time.monotonic()
                assert isinstance(ending.exception(), shmsync.HostLostError)
                times.append(time.monotonic() - start)
    report(
        "A partition until the others know",
        f"at worst {max(times):.1f} s",
        "at most 12 s",
        max(times) <= 12,
    )


def growth(etcd):
    def onces_time(count):
        with job_on(etcd) as job:
            spaces = [host.attach() for host in job.start("ab")]
            start = time.perf_counter()
            kept = [
                [space.once(f"o{number}", cluster=True) for space in spaces]
                for number in range(count)
            ]
            for first, second in kept:
                assert first.call(int) == second.wait()
            return time.perf_counter() - start

    report_ratio("5,000 onces beside 500", onces_time(5000), onces_time(500), 15)


def scale(etcd):
    for count in 4, 16, 64:
        with job_on(etcd) as job:
            start = time.monotonic()
            with counting(etcd) as joining:
                hosts = job.start([f"h{number}" for number in range(count)])
            joined = time.monotonic() - start
            ranks = ranks_start(hosts, 1)
            rounds(ranks, 2)
            with counting(etcd) as busy:
                took = rounds(ranks, 19)
            with counting(etcd) as idle:
                time.sleep(10)
            print(
                f"{count} hosts: joined in {joined:.1f} s with {joining['Txn']} writes;",
                f"a round takes {took * 1e3:.1f} ms and {busy['Txn'] / 20} writes;",
                f"idle, {sum(idle.values()) / 10} requests a second",
                flush=True,
            )


if __name__ == "__main__":
    with contextlib.closing(Etcd(3, sync=True)) as members:
        for row in death, barrier, local, partition, growth, scale:
            if row.__name__ in sys.argv or len(sys.argv) == 1:
                row(members)
