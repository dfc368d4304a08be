"""The plug-in beside stock vLLM, in one run. Usage: bench.py [queue] [serve]"""

import multiprocessing
import os
import signal
import statistics
import sys
import time

import psutil
from server import ENVIRONMENT, Server

fork = multiprocessing.get_context("fork")

ROUNDS = 3
SIZES = {
    "64 B": (64, 3000, 8),
    "4 KiB": (4096, 3000, 8),
    "1 MiB": (1 << 20, 200, 1.5),
    "16 MiB": (16 << 20, 12, 4),
}


def report(name, unit, stock, ours, target, met):
    figures = f"stock {stock:.4g} {unit}, shmsync {ours:.4g} {unit}"
    print(f"{name}: {figures}; {target}: {'met' if met else 'MISSED'}", flush=True)


def report_gain(name, unit, stock, ours, least):
    report(
        name, unit, stock, ours, f"{stock / ours:.1f}x, of at least {least}x", stock >= least * ours
    )


def in_child(function, *arguments):
    ours, theirs = fork.Pipe()
    child = fork.Process(target=lambda: theirs.send(function(*arguments)))
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result


def queue_round(plugin):
    """Messages are shaped as vLLM's are: a tuple, with an array in it."""
    import numpy
    from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
    from vllm.plugins import load_general_plugins

    def echo():
        os.sched_setaffinity(0, cpus[-1:])
        requests = MessageQueue.create_from_handle(out.export_handle(), 0)
        replies = MessageQueue(1, 1)
        theirs.send(replies.export_handle())
        requests.wait_until_ready(), replies.wait_until_ready()
        while (message := requests.dequeue()) is not None:
            replies.enqueue(message)
        cpu, start = time.process_time(), time.monotonic()
        while requests.dequeue() is not None:
            pass
        theirs.send(100 * (time.process_time() - cpu) / (time.monotonic() - start))
        theirs.recv()

    os.environ["SHMSYNC_VLLM"] = str(int(plugin))
    load_general_plugins()
    cpus = sorted(os.sched_getaffinity(0))
    out = MessageQueue(1, 1)
    ours, theirs = fork.Pipe()
    (peer := fork.Process(target=echo)).start()
    os.sched_setaffinity(0, cpus[:1])
    back = MessageQueue.create_from_handle(ours.recv(), 0)
    out.wait_until_ready(), back.wait_until_ready()

    found = {}
    for name, (size, count, _) in SIZES.items():
        message = (
            1,
            "execute_model",
            bytes(size) if size < 1 << 20 else numpy.ones(size, numpy.uint8),
        )
        times = []
        for _ in range(count + 10):  # the first ten touch each of vLLM's chunks
            start = time.perf_counter()
            out.enqueue(message)
            back.dequeue()
            times.append(time.perf_counter() - start)
        found[name] = 1e6 * statistics.median(times[10:])
    out.enqueue(None)
    for _ in range(300):
        time.sleep(0.01)
        out.enqueue((1, "execute_model", bytes(64)))
    out.enqueue(None)
    found["cpu"] = ours.recv()
    ours.send(None)
    peer.join()
    return found


def queue_rows():
    os.environ.update(ENVIRONMENT)
    import vllm.v1.engine.core  # noqa: F401 - once, for every round

    rounds = [[in_child(queue_round, plugin) for plugin in (False, True)] for _ in range(ROUNDS)]
    stock, ours = (
        {key: statistics.median(each[key] for each in side) for key in side[0]}
        for side in zip(*rounds, strict=True)
    )
    for name, (_, _, least) in SIZES.items():
        report_gain(f"Round trip, {name}", "us", stock[name], ours[name], least)
    report("A reader's CPU", "%", stock["cpu"], ours["cpu"], "at most 2%", ours["cpu"] <= 2)


def serving(plugin):
    """Tokens a second, the engine core's ms a token, and what a front end's death leaves."""
    with Server("-tp", "2", plugin=plugin) as server:
        engine = psutil.Process(server.pids["engine"])
        server.complete("Warm", 50)
        cpu, start = sum(engine.cpu_times()[:2]), time.monotonic()
        tokens = sum(len(server.complete("Once upon a time", 100)) for _ in range(4))
        speed, cost = (
            tokens / (time.monotonic() - start),
            1e3 * (sum(engine.cpu_times()[:2]) - cpu) / tokens,
        )

        processes = [psutil.Process(pid) for pid in server.pids.values()]
        server.process.kill()
        left = [
            each
            for each in psutil.wait_procs(processes, 25)[1]
            if each.status() != psutil.STATUS_ZOMBIE
        ]
        time.sleep(1)
        return (
            speed,
            cost,
            len(left),
            sum(os.stat(path).st_blocks for path in server.files_left()) / 2048,
        )


def time_to_error(plugin):
    with Server("-tp", "2", plugin=plugin, rig="fork spin") as server:
        request = server.stream()
        os.kill(server.pids["worker1"], signal.SIGSTOP)
        time.sleep(0.5)  # for the other worker to reach its next all-reduce
        start = time.monotonic()
        os.kill(server.pids["worker1"], signal.SIGKILL)
        error, end = request.result()
        assert "message" in error
        return end - start


def serve_rows():
    stock, ours = serving(False), serving(True)
    report("Tokens a second", "", stock[0], ours[0], "no worse", ours[0] >= stock[0])
    report_gain("The engine core's CPU for each token", "ms", stock[1], ours[1], 10)
    report("Processes left after the front end's death", "", stock[2], ours[2], "none", not ours[2])
    report("Queue memory left", "MiB", stock[3], ours[3], "none", not ours[3])
    report_gain(
        "A worker's death until the client's error",
        "s",
        time_to_error(False),
        time_to_error(True),
        30,
    )


if __name__ == "__main__":
    for name, rows in ("queue", queue_rows), ("serve", serve_rows):
        if name in sys.argv or len(sys.argv) == 1:
            rows()
