"""Awaiting: one poller for each member and event loop."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core
from ._errors import ClosedError, Error, Fault
from ._gpu import on_device
from ._time import deadline_of

if TYPE_CHECKING:
    from ._object import Named
    from ._space import Space


class Outcome(NamedTuple):
    result: int
    permit: int
    fault: Fault | None


class Poller(_core.Poller):
    def __init__(self, space: Space) -> None:
        self._fd = self._open(space)

    def _reopen(self) -> None:
        raise ClosedError("a wait that was begun before a fork cannot go on in the child")

    def _closed_error(self) -> Error:
        return ClosedError("this member has detached, or the watch has been closed")


def current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Pending:
    __slots__ = ("future", "outcome")

    def __init__(self, future: asyncio.Future[None]) -> None:
        self.future = future
        self.outcome: Outcome | Error | None = None


class Dispatcher(Poller):
    """Runs on its loop's thread. A GPU buffer is mapped there, so each GPU has its own."""

    def __init__(self, space: Space, loop: asyncio.AbstractEventLoop, device: int | None) -> None:
        super().__init__(space)
        self.loop = loop
        self._device = device
        self._tags = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        loop.add_reader(self._fd, self._drain)

    def _drain(self) -> None:
        if self._device is None:
            self._deliver()
        else:
            with on_device(self._device):
                self._deliver()

    def _deliver(self) -> None:
        while (event := self._next()) is not None:
            tag, result, permit, detail, _, _ = event
            pending = self._pending.pop(tag)
            pending.outcome = (
                detail if isinstance(detail, Error) else Outcome(result, permit, detail)
            )
            wake(pending.future)

    async def wait(
        self,
        handle: Named,
        goal: int,
        target: int,
        timeout: float | None,
        undo: Callable[[Outcome], None] | None = None,
    ) -> Outcome | None:
        """Returns None if time ran out. `undo` gives back what came as the task was cancelled."""
        deadline_of(timeout)  # checks it
        tag = next(self._tags)
        pending = self._pending[tag] = _Pending(self.loop.create_future())
        timer = None
        try:
            self._start(handle, goal, target, tag)
            self._drain()
            if pending.outcome is None and timeout != 0:
                if timeout is not None and timeout != float("inf"):
                    timer = self.loop.call_later(timeout, wake, pending.future)
                await pending.future
        except BaseException:
            if undo is not None and isinstance(pending.outcome, Outcome) and handle._is_open:
                undo(pending.outcome)
            raise
        finally:
            if timer is not None:
                timer.cancel()
            if self._pending.pop(tag, None) is not None and self._is_open:
                self._cancel(tag)
        if isinstance(pending.outcome, Error):
            raise pending.outcome
        return pending.outcome

    def retire(self) -> None:
        """Closes it, from any thread."""
        try:
            self.loop.call_soon_threadsafe(self._finish)
        except RuntimeError:  # the loop is closed
            self._close()

    def _finish(self) -> None:
        self.loop.remove_reader(self._fd)
        self._close()
        while self._pending:
            _, pending = self._pending.popitem()
            pending.outcome = self._closed_error()
            wake(pending.future)
