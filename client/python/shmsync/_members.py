"""Who is in a space, and who comes and goes."""

from __future__ import annotations

import asyncio
import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal

from . import _core
from ._dispatch import Poller, wake
from ._errors import ClosedError, Error, Fault, TimeoutError
from ._greenlets import wait_readable
from ._session import Session
from ._time import deadline_of, time_left

Change = Literal["joined", "left", "died", "gone"]
_CHANGES: dict[int, Change] = {
    _core.MEMBER_JOINED: "joined",
    _core.MEMBER_LEFT: "left",
    _core.MEMBER_DIED: "died",
    _core.MEMBER_GONE: "gone",
}

# Nothing wakes a watch that another thread closes, or the main thread when another takes a signal.
_LOOK_AGAIN = 0.1


@dataclass(frozen=True, kw_only=True)
class Member:
    """A process in a space."""

    id: int
    """Unique within the space."""
    label: str
    pid: int
    """In its own PID namespace."""
    vital: bool
    observer: bool


def make_member(number: int, label: str, pid: int, flags: int) -> Member:
    return Member(
        id=number,
        label=label,
        pid=pid,
        vital=bool(flags & _core.VITAL),
        observer=bool(flags & _core.OBSERVER),
    )


@dataclass(frozen=True, kw_only=True)
class MemberEvent:
    """A change of membership. After "died" comes "gone", when none of its threads can run."""

    change: Change
    member: Member
    fault: Fault | None
    """How it died, if it did."""


class MemberWatch:
    """The changes of membership since `Space.watch`, for `for` and `async for`."""

    def __init__(self, space: Session) -> None:
        self._name = space.name
        self._poller = Poller(space)
        self._start()
        self._end: Error | None = None
        self._sleepers: dict[asyncio.AbstractEventLoop, OrderedDict[asyncio.Future[None], None]]
        self._sleepers = {}

    def _start(self) -> None:
        self._poller._watch_members()

    def _take(self, deadline: float | None) -> MemberEvent | None:
        if self._end is not None:
            raise self._end
        event = self._poller._next()
        if event is None:
            if time_left(deadline) == 0:
                raise TimeoutError(f"timed out: the members of space {self._name!r} are the same")
            return None
        _, _, _, detail, change, member = event
        if isinstance(detail, Error):
            self._end = detail
            raise detail
        assert member is not None
        return MemberEvent(change=_CHANGES[change], member=make_member(*member), fault=detail)

    def next(self, timeout: float | None = None) -> MemberEvent:
        """Wait for the next change. A reader that fell too far behind gets a UsageError."""
        deadline = deadline_of(timeout)
        while (event := self._take(deadline)) is None:
            left = time_left(deadline)
            wait_readable(self._poller._fd, min(math.inf if left is None else left, _LOOK_AGAIN))
        return event

    def _wake_first(self, loop: asyncio.AbstractEventLoop) -> None:
        """The descriptor stays readable for the next, until one has found nothing left."""
        if sleepers := self._sleepers.get(loop):
            wake(next(iter(sleepers)))

    def _wake_all(self, loop: asyncio.AbstractEventLoop) -> None:
        for future in self._sleepers.get(loop, ()):
            wake(future)

    async def next_async(self, timeout: float | None = None) -> MemberEvent:
        """As `next`."""
        deadline = deadline_of(timeout)
        loop = asyncio.get_running_loop()
        while (event := self._take(deadline)) is None:
            if not (sleepers := self._sleepers.setdefault(loop, OrderedDict())):
                loop.add_reader(self._poller._fd, self._wake_first, loop)
            sleepers[future := loop.create_future()] = None
            try:
                await asyncio.wait([future], timeout=time_left(deadline))
            finally:
                del sleepers[future]
                if not sleepers:
                    del self._sleepers[loop]
                    loop.remove_reader(self._poller._fd)
        return event

    def close(self) -> None:
        """Stop watching. Loops over it end, and `next` raises ClosedError."""
        self._end = self._poller._closed_error()
        if not self._sleepers:
            self._poller._close()
        # The descriptor must leave each loop before it is closed, which the collector then does.
        for loop in list(self._sleepers):
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._wake_all, loop)

    def __enter__(self) -> MemberWatch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> MemberWatch:
        return self

    def __next__(self) -> MemberEvent:
        try:
            return self.next()
        except ClosedError:
            raise StopIteration from None

    def __aiter__(self) -> MemberWatch:
        return self

    async def __anext__(self) -> MemberEvent:
        try:
            return await self.next_async()
        except ClosedError:
            raise StopAsyncIteration from None

    def __repr__(self) -> str:
        return f"<shmsync.MemberWatch of {self._name!r}{' ended' * (self._end is not None)}>"


class EndWatch(MemberWatch):
    """It has no events, and raises what ends the space."""

    def _start(self) -> None:
        self._poller._watch_end()
