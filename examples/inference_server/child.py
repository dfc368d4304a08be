"""One worker process, as the front end sees it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time

import shmsync

from .assignment import Assignment

_EXIT_PATIENCE = 5


class Child:
    def __init__(self, space: shmsync.Space, assignment: Assignment) -> None:
        self._assignment = assignment
        self._ready = space.semaphore(f"{assignment.prefix}/ready", transient=True, idle=True)
        self._busy = space.event(f"{assignment.prefix}/busy", transient=True)
        self.served = space.atomic(f"{assignment.prefix}/served", transient=True)
        self.ready_since: float | None = None

    async def spawn(self) -> Child:
        command = [sys.executable, "-m", f"{__package__}.worker", self._assignment.to_json()]
        # In a session of its own it misses Ctrl-C, which is for the front end to act on.
        self.process = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, start_new_session=True
        )
        self._exit = asyncio.create_task(self.process.wait())
        return self

    @property
    def state(self) -> str:
        if self._exit.done():
            return "down"
        if self.ready_since is None:
            return "starting"
        return "busy" if self._busy.is_set() else "idle"

    async def wait_ready(self) -> bool:
        """Returns False if it ended first."""
        if ready := await self._wait_signal():
            self.ready_since = time.monotonic()
        return ready

    async def wait_fault(self) -> str:
        """Returns how it ended.

        The semaphore tells sooner than the kernel does, and with an exception's text. But it knows
        nothing of a process that ended before it attached.
        """
        await self._wait_signal()  # there is no second one
        if fault := self._ready.fault:
            return str(fault)
        status = self._exit.result()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self._assignment.label} (pid {self.process.pid}) {how}"

    async def _wait_signal(self) -> bool:
        signal = asyncio.create_task(self._ready.wait_async())
        try:
            await asyncio.wait([signal, self._exit], return_when=asyncio.FIRST_COMPLETED)
            return signal.done() and not signal.exception()
        finally:
            signal.cancel()

    async def reap(self, patient: bool = True) -> int:
        """Returns its exit status. It is killed unless it leaves by itself."""
        await asyncio.wait([self._exit], timeout=_EXIT_PATIENCE if patient else 0)
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        return await asyncio.shield(self._exit)
