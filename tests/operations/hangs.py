"""Makes hangs whose culprit is known, and prints for each whom `why` blames.

Usage: hangs.py FIRST_SEED COUNT. With a count of 1 it also prints what `why` says.
"""

import asyncio
import json
import os
import random
import select
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from command import data, output, stop
from rig import PATIENCE, eventually, state_of, status

import shmsync


class Strand:
    """Does a member's work: on a thread, where it never yields, or as a task."""

    def __init__(self, space, is_task, gate):
        self.space, self.is_task, self.gate = space, is_task, gate

    def meet(self):
        """Returns when every member has come this far."""
        os.write(self.gate.come, b".")
        os.read(self.gate.opened, 1)

    async def wait(self, target, method, *args, **options):
        if self.is_task:
            return await getattr(target, f"{method}_async")(*args, **options)
        return getattr(target, method)(*args, **options)

    async def wedge(self):
        if self.is_task:
            await asyncio.Event().wait()
        threading.Event().wait()


class Hang:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.name = f"hang{seed}"
        self.arrivals, self.come = os.pipe()
        self.opened, self.opener = os.pipe()
        self.pids = {}
        self.waits = 0  # that there will be
        self.culprits = []
        self.wedged = False
        self.places = ["main", "thread", "task"]
        self.stops = self.random.random() < 0.3

    # ---- Members ----

    def add(self, label, work, waits=1, plain=False):
        """Beside its work a member has helpers that wait for a bystander, or for nobody."""
        pick = self.random.choice
        place = "main" if plain else pick(self.places)
        helpers = [
            (pick(["setting", "never"]), pick([True, True, False]), pick(["thread", "task"]))
            for _ in range(0 if plain else pick([0, 1, 1, 2]))
        ]
        if place == "main":
            helpers = [(name, idle, "thread") for name, idle, _ in helpers]
        sleepers = pick([0, 0, 2])
        self.waits += waits + len(helpers)
        if pid := os.fork():
            self.pids[label] = pid
            return
        try:
            os.close(self.opener)
            self.live(shmsync.attach(self.name, label=label), work, place, helpers, sleepers)
        finally:
            traceback.print_exc()
            os._exit(1)

    def live(self, space, work, place, helpers, sleepers):
        def fail(arguments):
            traceback.print_exception(arguments.exc_value)
            os._exit(1)

        def start(function):
            threading.Thread(target=function, daemon=True).start()

        threading.excepthook = fail
        tasks = []
        for _ in range(sleepers):
            start(threading.Event().wait)
        for name, idle, where in helpers:
            semaphore = space.semaphore(name, idle=idle)
            tasks.append(semaphore.wait_async()) if where == "task" else start(semaphore.wait)

        coroutine = work(Strand(space, place == "task", self))
        if place == "main":
            coroutine.send(None)
        tasks.append(coroutine) if place == "task" else start(lambda: coroutine.send(None))

        async def run():
            await asyncio.gather(*tasks)

        asyncio.run(run()) if tasks else threading.Event().wait()

    def add_culprit(self, prepare):
        """`prepare` returns what it keeps, and may leave a last step for after the meeting."""

        async def work(strand):
            kept = prepare(strand.space)
            strand.meet()
            if callable(kept):
                kept = kept()
            os.write(self.come, b".")
            await strand.wedge()

        self.add("culprit", work, waits=0)
        self.culprits.append("culprit")
        self.wedged = True

    def add_waiter(self, label, prepare, method, *args):
        """`prepare` returns what it waits at, and then anything else that it keeps."""

        async def work(strand):
            kept = prepare(strand.space)
            strand.meet()
            await strand.wait(kept[0], method, *args)

        self.add(label, work)

    # ---- Shapes ----

    def pool_on_semaphores(self):
        count, idle = self.random.randint(2, 4), self.random.random() < 0.7
        self.add_waiter("web", lambda s: (s.semaphore("replies"), s.signaler("work")), "wait")
        self.add_culprit(lambda s: s.signaler("replies", count))
        for number in range(1, count):
            self.add_waiter(
                f"worker{number}",
                lambda s: (s.semaphore("work", idle=idle), s.signaler("replies", count)),
                "wait",
            )

    def pool_on_a_queue(self):
        async def healthy(strand):
            strand.meet()
            strand.space.event("taken").wait()
            await strand.wait(strand.space.queue("jobs", worker=True), "take")

        def take_the_job(space):
            worker = space.queue("jobs", worker=True)
            return lambda: (worker.take(), space.event("taken").set())

        self.add_waiter("web", lambda s: [s.queue("jobs")], "call", b"request")
        self.add_culprit(take_the_job)
        for number in range(self.random.randint(1, 3)):
            self.add(f"worker{number}", healthy)

    def pipeline(self):
        stages, idle = self.random.randint(1, 3), self.random.random() < 0.4
        if self.random.random() < 0.5:
            out, into, method = shmsync.Space.signaler, shmsync.Space.semaphore, "wait"
        else:
            out, into, method = shmsync.Space.channel_writer, shmsync.Space.channel_reader, "recv"
        self.add_culprit(lambda s: out(s, "link0"))
        self.add_waiter("sink", lambda s: [into(s, f"link{stages}")], method)
        if (
            idle and not self.stops
        ):  # a thread that idles for a running member is taken for a helper
            self.places.remove("thread")
        for n in range(stages):
            self.add_waiter(
                f"stage{n}",
                lambda s, n=n: (into(s, f"link{n}", idle=idle), out(s, f"link{n + 1}")),
                method,
            )

    def barrier(self):
        ranks = self.random.randint(2, 5)
        self.add_culprit(lambda s: s.barrier("step", ranks, 0))
        for rank in range(1, ranks):
            self.add_waiter(f"rank{rank}", lambda s, r=rank: [s.barrier("step", ranks, r)], "wait")

    def collective(self):
        async def rank(strand):
            kept = strand.space.signaler(f"out/{strand.space.label}")
            strand.meet()
            with kept, strand.space.doing("all-reduce 7", waits_for=["rank*", "culprit"]):
                await strand.wedge()

        self.add_culprit(lambda s: None)
        self.add_waiter("engine", lambda s: [s.semaphore("out/rank0")], "wait")
        for number in range(self.random.randint(1, 3)):
            self.add(f"rank{number}", rank)

    def add_locker(self, label, held, wanted):
        async def work(strand):
            locks = [strand.space.lock(name) for name in (held, wanted)]
            await strand.wait(locks[0], "acquire")
            strand.meet()
            await strand.wait(locks[1], "acquire", timeout=3600)  # which is not refused

        self.add(label, work)

    def lock_chain(self):
        def hold(space):
            lock = space.lock("lock0")
            return [lock, lock.acquire()]

        self.add_culprit(hold)
        for n in range(self.random.randint(1, 3)):
            self.add_locker(f"locker{n}", f"lock{n + 1}", f"lock{n}")

    def lock_cycle(self, length=None):
        length = length or self.random.randint(2, 4)
        for n in range(length):
            self.culprits.append(f"locker{n}")
            self.add_locker(f"locker{n}", f"lock{n}", f"lock{(n + 1) % length}")
        if self.random.random() < 0.5:
            self.add_locker("victim", "its own", "lock0")

    def self_deadlock(self):
        self.lock_cycle(1)

    def signal_cycle(self):
        length = self.random.randint(2, 3)
        for n in range(length):
            self.culprits.append(f"peer{n}")
            self.add_waiter(
                f"peer{n}",
                lambda s, n=n: (s.semaphore(f"turn{n}"), s.signaler(f"turn{(n + 1) % length}")),
                "wait",
            )

    SHAPES = (
        pool_on_semaphores,
        pool_on_a_queue,
        pipeline,
        barrier,
        collective,
        lock_chain,
        lock_cycle,
        self_deadlock,
        signal_cycle,
    )

    # ---- Running ----

    def ages(self):
        """Of the waits that there are. One at the event is about to end."""
        [space] = status(Path(os.environ["SHMSYNC_DIR"]), space=self.name)["spaces"]
        waits = [wait for wait in space["waits"] if wait["object"] != "taken"]
        spans = [span for member in space["members"] for span in member["doing"]]
        strands = [strand for wait in waits for strand in wait["strands"]]
        return [each["waited_ns"] for each in strands] + [each["lasted_ns"] for each in spans]

    def settled_why(self):
        """A deadlock counts only if its waits are older than it takes to read the status."""
        ages = self.ages()
        start = time.monotonic_ns()
        asleep = all(state_of(pid) in "ST" for pid in self.pids.values())  # as in any hang
        if asleep and len(ages) == self.waits:
            why = data("why", "--space", self.name)
            return time.monotonic_ns() - start < min(ages) and why
        return None

    def await_arrivals(self, count):
        for _ in range(count):
            assert select.select([self.arrivals], [], [], PATIENCE)[0], "a member has failed"
            os.read(self.arrivals, 1)

    def run(self, verbose):
        async def bystander(strand):
            with strand.space.signaler("setting", None):
                strand.meet()
                await strand.wedge()

        shape = self.random.choice(self.SHAPES)
        try:
            shape(self)
            for number in range(self.random.randint(0, 2)):
                self.add(f"bystander{number}", bystander, waits=0, plain=True)
            self.await_arrivals(len(self.pids))
            os.close(self.opener)
            self.await_arrivals(self.wedged)
            eventually(lambda: len(self.ages()) == self.waits)
            if self.stops:
                del self.culprits[1:]
                stop(self.pids[self.culprits[0]])
            [space] = eventually(self.settled_why)["spaces"]
            if verbose:
                print(output("why", "--space", self.name), file=sys.stderr)
        finally:
            for pid in self.pids.values():
                os.kill(pid, signal.SIGSTOP)  # or it would report the others' deaths
            for pid in self.pids.values():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            for fd in self.arrivals, self.come, self.opened:
                os.close(fd)
        roots = [[each["label"] for each in root.get("members", [])] for root in space["roots"]]
        return {"shape": shape.__name__, "culprits": self.culprits, "roots": roots}


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(json.dumps({"seed": seed, **Hang(seed).run(count == 1)}), flush=True)
