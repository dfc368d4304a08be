"""One worker process, as the front end sees it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time

from .assignment import Assignment
from .channel import FrontSide
from .job import Job

_EXIT_PATIENCE = 5


class Child:
    def __init__(self, label: str, channel: FrontSide, process: asyncio.subprocess.Process) -> None:
        self.label = label
        self.pid = process.pid
        self.exit = asyncio.create_task(process.wait())
        self.ready_since: float | None = None
        self.served = 0
        self.job: Job | None = None
        self._channel = channel
        self._process = process

    @staticmethod
    async def spawn(assignment: Assignment, channel: FrontSide) -> Child:
        command = [sys.executable, "-m", f"{__package__}.worker", assignment.to_json()]
        # In a session of its own it misses Ctrl-C, which is for the front end to act on.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, start_new_session=True
        )
        return Child(assignment.label, channel, process)

    @property
    def state(self) -> str:
        if self.exit.done():
            return "down"
        if self.ready_since is None:
            return "starting"
        return "busy" if self.job else "idle"

    @property
    def seconds_ready(self) -> float:
        return 0 if self.ready_since is None else time.monotonic() - self.ready_since

    def fault(self) -> str | None:
        """How it ended, if it has.

        The channel tells sooner than the kernel does, and with an exception's text. But it knows
        nothing of a process that ended before it attached.
        """
        if fault := self._channel.fault():
            return fault
        if (status := self._process.returncode) is None:
            return None
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self.label} (pid {self.pid}) {how}"

    async def run(self, job: Job) -> None:
        """Serve a job. If this raises or is cancelled, the job is left for `stop` to fail."""
        self.job, job.worker = job, self.label
        async for token in self._channel.generate(job.prompt, job.limit):
            job.deliver(token)
            if job.abandoned:
                self._channel.cancel()
        job.finish()
        self.job = None
        self.served += 1

    async def stop(self, reason: str) -> None:
        """Fail its job with `reason` at once, and return when the process is gone."""
        if self.job:
            self.job.fail(reason)
            self.job = None
        self._channel.close()
        if self.ready_since is not None:  # it is watching the channel, and will leave by itself
            await asyncio.wait([self.exit], timeout=_EXIT_PATIENCE)
        if not self.exit.done():
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            await asyncio.wait([self.exit])
