"""Waiting without holding up the thread: one poller for each member and event loop."""

from __future__ import annotations

import asyncio
import functools
import itertools
import math
import sys
from collections.abc import Callable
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

    @property
    def number(self) -> int:
        """What `shmsync why` tells the tasks and greenlets of a thread apart by; 0 for neither."""
        own = self.task if self.task is not None else self.greenlet
        return 0 if own is None else (id(own) >> 4) % 0x7FFFFFFF + 1


def current_caller() -> Caller:
    greenlet = sys.modules["greenlet"].getcurrent() if _core.greenlet_library() else None
    if greenlet is not None and greenlet.parent is None:
        greenlet = None  # the thread's own, which it had before it had a hub
    return Caller(_core.thread_id(), greenlet, current_task())


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _nothing() -> None:
    pass


def _outcome_of(event: _core.Report) -> Outcome | Error:
    _, result, permit, detail, _, _ = event
    return detail if isinstance(detail, Error) else Outcome(result, permit, detail)


class Waiter:
    """A task or a greenlet, and its waits. Leaving its `with` block cancels those that are left."""

    __slots__ = ("_dispatcher", "_outcomes", "_tags", "wake")

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._tags: list[int] = []
        self._outcomes: list[Outcome | Error] = []
        self.wake: Callable[[], object] = _nothing  # set while it sleeps

    def start(self, handle: _core.Handle, goal: int, target: int) -> int:
        dispatcher = self._dispatcher
        tag = next(dispatcher.tags)
        self._tags.append(tag)
        dispatcher.waiters[tag] = self
        dispatcher._start(handle, goal, target, tag, current_caller().number)
        return tag

    def report(self, outcome: Outcome | Error) -> None:
        self._outcomes.append(outcome)
        self.wake()

    async def next(self, deadline: float | None) -> Outcome | None:
        """Returns or raises the next thing that is reported. Returns None if time ran out."""
        self._dispatcher.drain()
        while not self._outcomes:
            if (left := time_left(deadline)) == 0:
                return None
            try:
                await self._dispatcher.sleep(self, None if left == math.inf else left)
            finally:
                self.wake = _nothing
        if isinstance(outcome := self._outcomes.pop(0), Error):
            raise outcome
        return outcome

    def cancel(self) -> None:
        dispatcher = self._dispatcher
        while self._tags:
            tag = self._tags.pop()
            if dispatcher.waiters.pop(tag, None) and dispatcher._is_open:
                dispatcher._cancel(tag)

    def __enter__(self) -> Waiter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


class Dispatcher(Poller):
    """Wakes each waiter for its own events alone, so that no cost grows with their number.

    It belongs to one thread. A GPU buffer is mapped there, so each GPU has its own.
    """

    def __init__(self, space: _core.Space, device: int | None) -> None:
        super().__init__(space)
        self._device = device
        self.tags = itertools.count(1)
        self.waiters: dict[int, Waiter] = {}

    async def sleep(self, waiter: Waiter, seconds: float | None) -> None:
        """Sets `waiter.wake`, and returns when that is called or time is up."""
        raise NotImplementedError

    def drain(self) -> None:
        if self._device is None:
            self._deliver()
        else:
            with on_device(self._device):
                self._deliver()

    def _deliver(self) -> None:
        while (event := self._next()) is not None:
            tag, result = event[:2]
            waiter = self.waiters[tag] if result == _core.WAIT_OFFER else self.waiters.pop(tag)
            waiter.report(_outcome_of(event))

    async def wait(
        self, handle: _core.Handle, goal: int, target: int, timeout: float | None
    ) -> Outcome | None:
        """Returns None if time ran out. Nothing is taken before the task itself runs again."""
        deadline = deadline_of(timeout)
        with Waiter(self) as waiter:
            tag = waiter.start(handle, goal, target)
            while (outcome := await waiter.next(deadline)) and outcome.result == _core.WAIT_OFFER:
                if event := self._take(tag):  # or else another came first, and the wait goes on
                    del self.waiters[tag]
                    if isinstance(taken := _outcome_of(event), Error):
                        raise taken
                    return taken
            return outcome


class LoopDispatcher(Dispatcher):
    """For the tasks of an asyncio loop."""

    def __init__(
        self, space: _core.Space, loop: asyncio.AbstractEventLoop, device: int | None
    ) -> None:
        super().__init__(space, device)
        self._loop = loop
        loop.add_reader(self._fd, self.drain)

    async def sleep(self, waiter: Waiter, seconds: float | None) -> None:
        future = self._loop.create_future()
        waiter.wake = functools.partial(wake, future)
        timer = None if seconds is None else self._loop.call_later(seconds, wake, future)
        try:
            await future
        finally:
            if timer is not None:
                timer.cancel()

    def retire(self) -> None:
        """Closes it, from any thread."""
        try:
            self._loop.call_soon_threadsafe(self._finish)
        except RuntimeError:  # the loop is closed
            self._close()

    def _finish(self) -> None:
        self._loop.remove_reader(self._fd)
        self._close()
        for waiter in self.waiters.values():
            waiter.report(self._closed_error())
