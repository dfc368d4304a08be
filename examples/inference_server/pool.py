"""Starting workers, giving them jobs, and replacing those that die."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import shmsync

from .assignment import Assignment, Seat
from .channel import FrontSide
from .child import Child
from .job import Job, UnavailableError
from .options import Options

_MOST_QUEUED = 256
_STABLE_AFTER = 10  # seconds of readiness, for a worker that has had no request to prove it
_LONGEST_PAUSE = 30

_log = logging.getLogger(__name__)


class StartError(Exception):
    """The server cannot start, and trying again would not help."""


@dataclass
class _Slot:
    """A label, and the succession of processes that bear it."""

    label: str
    child: Child | None = None
    restarts: int = 0
    pause: float = 0
    last_fault: str | None = None


class Pool:
    def __init__(self, space: shmsync.Space, options: Options, context: int) -> None:
        self._space = space
        self._options = options
        self._context = context
        self._slots = [_Slot(f"worker{number}") for number in range(options.workers)]
        self._queue: asyncio.Queue[Job] = asyncio.Queue()
        self._weight_reads = space.atomic("weight reads")
        self._compute = space.lock("compute", options.concurrency)
        self._phase = "starting"

    @contextlib.contextmanager
    def submit(self, prompt: list[int], limit: int) -> Iterator[Job]:
        """Queue a job. Leaving the block abandons whatever remains of it."""
        if self._phase != "serving":
            raise UnavailableError(f"the server is {self._phase}")
        if self._queue.qsize() >= _MOST_QUEUED:
            raise UnavailableError(f"{_MOST_QUEUED} requests are waiting already")
        job = Job(prompt, limit)
        self._queue.put_nowait(job)
        try:
            yield job
        finally:
            job.abandoned = True

    @property
    def ready(self) -> bool:
        return self._phase == "serving" and any(
            slot.child and slot.child.state in ("idle", "busy") for slot in self._slots
        )

    def status(self) -> dict[str, Any]:
        return {
            "ready": self.ready,
            "model": self._options.model,
            "space": self._space.name,
            "weight_reads": self._weight_reads.load(),
            "queued": self._queue.qsize(),
            "generating": self._compute.permits - self._compute.get_value(),
            "workers": [
                {
                    "label": slot.label,
                    "pid": slot.child.pid,
                    "state": slot.child.state,
                    "served": slot.child.served,
                    "restarts": slot.restarts,
                    "last_fault": slot.last_fault,
                }
                for slot in self._slots
                if slot.child
            ],
        }

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Serve until cancelled, and leave no worker behind."""
        supervisors = []
        try:
            await self._start(self._slots)
            self._phase = "serving"
            on_ready()
            supervisors = [asyncio.create_task(self._supervise(slot)) for slot in self._slots]
            await asyncio.gather(*supervisors)
        finally:
            self._phase = "stopping"
            for task in supervisors:
                task.cancel()
            await asyncio.gather(*supervisors, return_exceptions=True)
            reason = "the server is stopping"
            self._fail_queued(reason)
            await asyncio.gather(*(slot.child.stop(reason) for slot in self._slots if slot.child))

    def _fail_queued(self, reason: str) -> None:
        while not self._queue.empty():
            self._queue.get_nowait().fail(reason)

    # ---- Serving ----

    async def _supervise(self, slot: _Slot) -> None:
        while child := slot.child:
            feeding = asyncio.create_task(self._feed(child))
            try:
                await asyncio.wait([feeding, child.exit], return_when=asyncio.FIRST_COMPLETED)
            finally:
                if not feeding.cancel():
                    feeding.result()
            await self._retire(slot, child)
            await self._start([slot])

    async def _feed(self, child: Child) -> None:
        """Returns when the worker's channel is found broken."""
        with contextlib.suppress(shmsync.BrokenError):
            while True:
                job = await self._queue.get()
                if child.fault():  # it died idle, which need cost no request
                    self._queue.put_nowait(job)
                    return
                if not job.abandoned:
                    await child.run(job)

    async def _retire(self, slot: _Slot, child: Child) -> None:
        """Record a death, and wait for longer each time a worker dies without having worked."""
        slot.last_fault = fault = child.fault() or f"{slot.label} failed"
        _log.warning("%s", fault)
        await child.stop(fault)

        if child.served or child.seconds_ready > _STABLE_AFTER:
            slot.pause = 0
        await asyncio.sleep(slot.pause)
        slot.pause = min(2 * slot.pause or 1, _LONGEST_PAUSE)
        slot.restarts += 1

    # ---- Starting ----

    async def _start(self, slots: Sequence[_Slot]) -> None:
        """Start a worker in each slot, and return when all have come to the barrier."""
        name = "ready" if self._phase == "starting" else f"{_channel_name(slots[0])}/ready"
        ours, *theirs = (Seat(name, len(slots) + 1, rank) for rank in range(len(slots) + 1))
        with ours.open(self._space) as barrier:
            children = [await self._spawn(*pair) for pair in zip(slots, theirs, strict=True)]
            while not await _meet(barrier, children):
                barrier.renew()  # raises if the space has ended
                for index, (slot, seat) in enumerate(zip(slots, theirs, strict=True)):
                    if children[index].exit.done():
                        self._check_failed_start(children[index])
                        await self._retire(slot, children[index])
                        children[index] = await self._spawn(slot, seat)
        for child in children:
            child.ready_since = time.monotonic()
            _log.info("%s (pid %d) is ready", child.label, child.pid)

    def _check_failed_start(self, child: Child) -> None:
        if self._phase == "starting" and child.exit.result() > 0:
            # It was not killed: it raised, and no worker has yet shown that the options can work.
            raise StartError(child.fault())
        if not self.ready:
            self._fail_queued(f"no worker is running: {child.fault()}")

    async def _spawn(self, slot: _Slot, seat: Seat) -> Child:
        space, name = self._space, _channel_name(slot)
        assignment = Assignment(space.dir, space.name, slot.label, name, seat, self._options)
        slot.child = await Child.spawn(assignment, FrontSide(space, name, self._context))
        return slot.child


def _channel_name(slot: _Slot) -> str:
    return f"{slot.label}.{slot.restarts}"


async def _meet(barrier: shmsync.Barrier, children: Sequence[Child]) -> bool:
    """Returns whether the round completed. If it did not, the barrier is broken."""
    arrival = asyncio.create_task(barrier.wait_async())
    try:
        exits = [child.exit for child in children]
        await asyncio.wait([arrival, *exits], return_when=asyncio.FIRST_COMPLETED)
        if not arrival.done():  # a worker that has not opened the barrier does not break it
            barrier.abort("a worker ended while it was starting")
        await arrival
    except shmsync.BrokenError:
        return False
    finally:
        arrival.cancel()
    return True
