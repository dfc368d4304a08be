"""Awaiting: one poller for each member and event loop."""

from __future__ import annotations

import asyncio
import itertools
import math
import sys
from typing import Any, NamedTuple

from . import _core
from ._errors import ClosedError, Error, Fault
from ._gpu import on_device
from ._time import deadline_of, time_left


class Outcome(NamedTuple):
    result: int
    permit: int
    fault: Fault | None


class Poller(_core.Poller):
    def __init__(self, space: _core.Space) -> None:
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


class Caller(NamedTuple):
    """Who makes a call."""

    thread: int
    greenlet: object
    task: asyncio.Task[Any] | None

    def holds_up(self, other: Caller, awaiting: bool) -> bool:
        """Whether `other` stands still while this one waits. Only an await lets other tasks run."""
        return self[:2] == other[:2] and (not awaiting or other.task in (None, self.task))


def current_caller() -> Caller:
    greenlet = sys.modules["greenlet"].getcurrent() if _core.greenlet_library() else None
    if greenlet is not None and greenlet.parent is None:
        greenlet = None  # the thread's own, which it had before it had a hub
    return Caller(_core.thread_id(), greenlet, current_task())


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Pending:
    __slots__ = ("future", "outcome")

    def __init__(self) -> None:
        self.future: asyncio.Future[None] | None = None
        self.outcome: Outcome | Error | None = None

    def report(self, outcome: Outcome | Error) -> None:
        self.outcome = outcome
        if self.future is not None:
            wake(self.future)


def _outcome_of(event: _core.Event) -> Outcome | Error:
    _, result, permit, detail, _, _ = event
    return detail if isinstance(detail, Error) else Outcome(result, permit, detail)


class Dispatcher(Poller):
    """Runs on its loop's thread. A GPU buffer is mapped there, so each GPU has its own."""

    def __init__(
        self, space: _core.Space, loop: asyncio.AbstractEventLoop, device: int | None
    ) -> None:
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
            self._pending[event[0]].report(_outcome_of(event))

    def _collect(self, tag: int) -> Outcome | None:
        """Takes what the task was offered, if that is still to be had."""
        pending = self._pending[tag]
        outcome, pending.outcome = pending.outcome, None
        if isinstance(outcome, Outcome) and outcome.result == _core.WAIT_OFFER:
            event = self._take(tag)
            outcome = event and _outcome_of(event)
        if outcome is not None:
            del self._pending[tag]
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    async def wait(
        self, handle: _core.Handle, goal: int, target: int, timeout: float | None
    ) -> Outcome | None:
        """Returns None if time ran out. Nothing is taken before the task itself runs again."""
        deadline = deadline_of(timeout)
        tag = next(self._tags)
        pending = self._pending[tag] = _Pending()
        try:
            self._start(handle, goal, target, tag)
            self._drain()
            while (outcome := self._collect(tag)) is None and (left := time_left(deadline)) != 0:
                future = pending.future = self.loop.create_future()
                endless = left is None or left == math.inf
                timer = None if endless else self.loop.call_later(left or 0, wake, future)
                try:
                    await future
                finally:
                    if timer is not None:
                        timer.cancel()
            return outcome
        finally:
            if self._pending.pop(tag, None) is not None and self._is_open:
                self._cancel(tag)

    def retire(self) -> None:
        """Closes it, from any thread."""
        try:
            self.loop.call_soon_threadsafe(self._finish)
        except RuntimeError:  # the loop is closed
            self._close()

    def _finish(self) -> None:
        self.loop.remove_reader(self._fd)
        self._close()
        for pending in self._pending.values():
            pending.report(self._closed_error())
