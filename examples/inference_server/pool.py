"""Starting workers, and replacing those that die."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import shmsync

from .assignment import Assignment
from .caller import Caller
from .child import Child
from .options import Options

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
    def __init__(self, space: shmsync.Space, options: Options) -> None:
        self.caller = Caller(space)
        self._space = space
        self._options = options
        self._slots = [_Slot(f"worker{number}") for number in range(options.workers)]
        self._weight_reads = space.atomic("weight reads")
        self._compute = space.lock("compute", options.concurrency)

    def _count_ready(self) -> int:
        return sum(slot.child.state in ("idle", "busy") for slot in self._slots if slot.child)

    @property
    def ready(self) -> bool:
        return self.caller.phase == "serving" and self._count_ready() > 0

    def status(self) -> dict[str, Any]:
        return {
            "ready": self.ready,
            "model": self._options.model,
            "space": self._space.name,
            "weight_reads": self._weight_reads.load(),
            "queued": self.caller.queued,
            "generating": self._compute.permits - self._compute.get_value(),
            "workers": [
                {
                    "label": slot.label,
                    "pid": slot.child.process.pid,
                    "state": slot.child.state,
                    "served": slot.child.served.load(),
                    "restarts": slot.restarts,
                    "last_fault": slot.last_fault,
                }
                for slot in self._slots
                if slot.child
            ],
        }

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Serve until cancelled."""
        supervisors = [asyncio.create_task(self._supervise(slot, on_ready)) for slot in self._slots]
        try:
            await asyncio.gather(*supervisors)
        finally:
            self.caller.phase = "stopping"
            self.caller.fail_all("the server is stopping")
            for task in supervisors:
                task.cancel()
            await asyncio.gather(*supervisors, return_exceptions=True)

    async def close(self) -> None:
        """End the space, which makes the workers that are ready leave. Kill the others."""
        self._space.detach()
        children = [slot.child for slot in self._slots if slot.child]
        await asyncio.gather(*(child.reap(child.ready_since is not None) for child in children))

    async def _supervise(self, slot: _Slot, on_ready: Callable[[], None]) -> None:
        space = self._space
        while True:
            prefix = f"{slot.label}.{slot.restarts}"
            assignment = Assignment(space.dir, space.name, slot.label, prefix, self._options)
            slot.child = child = await Child(space, assignment).spawn()
            if await child.wait_ready():
                _log.info("%s (pid %d) is ready", slot.label, child.process.pid)
                if self.caller.phase == "starting" and self._count_ready() == len(self._slots):
                    self.caller.phase = "serving"
                    on_ready()
            await self._retire(slot, child)

    async def _retire(self, slot: _Slot, child: Child) -> None:
        """Await a death, and pause for longer each time a worker dies without having worked."""
        slot.last_fault = fault = await child.wait_fault()
        self._space.check()
        _log.warning("%s", fault)
        status = await child.reap()

        if child.ready_since is None:
            if self.caller.phase == "starting" and status > 0:
                # It was not killed: it raised, so the options may never work.
                raise StartError(fault)
            if not self.ready:
                self.caller.fail_all(f"no worker is running: {fault}")
        elif child.served.load() or time.monotonic() - child.ready_since > _STABLE_AFTER:
            slot.pause = 0
        await asyncio.sleep(slot.pause)
        slot.pause = min(2 * slot.pause or 1, _LONGEST_PAUSE)
        slot.restarts += 1
