"""Jobs, as their workers have them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

from . import _core
from ._errors import Error, describe, encode_reason
from ._greenlets import run
from ._messages import Dispatch, Packed, pack
from ._time import deadline_of


class Job(_core.Job):
    """A job that this worker has taken. If it dies now, another worker gets the job.

    Its `with` block finishes it, or fails it if an exception leaves the block. After `sys.exit`,
    Ctrl-C or a task's cancellation it is tried again instead. What is sent for a job that is
    cancelled, or that came from `put`, is discarded.
    """

    def __repr__(self) -> str:
        state = " done" if self.done else " cancelled" if self.cancelled else ""
        return f"<shmsync.Job {self.id} of {self._queue.name!r} attempt={self.attempt}{state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a job stays with the process that took it; send its message")

    def finish(self) -> None:
        """End the job without a reply."""
        self._end(None)

    def fail(self, reason: str | BaseException = "") -> None:
        """End the job, so that its caller gets JobFailedError. It is not tried again."""
        text = describe(reason) if isinstance(reason, BaseException) else reason
        self._end(encode_reason(text or "no reason was given"))

    def _fail_with(self, exception: BaseException) -> None:
        if isinstance(exception, Exception) or not self._retry():
            with contextlib.suppress(Error):  # the block's own exception matters more
                self.fail(exception)

    async def _answer(
        self,
        dispatch: Dispatch,
        send: Callable[[Packed, float], None],
        message: object,
        timeout: float | None,
    ) -> None:
        deadline, packed = deadline_of(timeout), pack(message)
        target = self._target(packed.size)
        await self._queue._persist(
            dispatch, lambda: send(packed, 0), _core.GOAL_CALLER, target, deadline
        )

    def _in_hub(self, method: str, message: object, timeout: float) -> None:
        send = self.reply if method == "_reply" else self.send
        run(self._answer(self._queue._space._hub_dispatcher, send, message, timeout))

    async def send_async(self, message: object, timeout: float | None = None) -> None:
        """As `send`."""
        await self._answer(self._queue._space._dispatcher, self.send, message, timeout)

    async def reply_async(self, message: object, timeout: float | None = None) -> None:
        """As `reply`."""
        await self._answer(self._queue._space._dispatcher, self.reply, message, timeout)


class Batch(list[Job]):
    """A list of jobs. Its `with` block ends those that are not done, as each one's own would."""

    def __enter__(self) -> Batch:
        self._entered = [job.__enter__() for job in self]  # the block may change the list
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        for job in self._entered:
            job.__exit__(kind, exception, trace)


_core.repeat_methods(_core.Job, Job)
_core.set_job_class(Job)
