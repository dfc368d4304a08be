"""Channels."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from . import _core, _gifts, _process
from ._dispatch import Caller, current_caller
from ._errors import BrokenError, ClosedError, DeadlockError, Fault, TimeoutError, encode_reason
from ._messages import Carrier, Dispatch
from ._object import BY_NAME
from ._session import Session
from ._time import deadline_of


class Channel(Carrier, _gifts.Gift, _core.Channel):
    """The writer or a reader of a channel. See `Space.channel_writer` and `Space.channel_reader`.

    Iterating over a reader, with `for` or `async for`, gives its messages until the writer closes.
    """

    _kind = _core.KIND_CHANNEL
    _borrower: Caller | None = None  # the task or greenlet that has a loan, whose end clears this

    def __init__(
        self, space: Session, name: str, flags: int, rank: int, readers: int, terms: tuple[int, int]
    ) -> None:
        super().__init__(space, name, flags)
        self._rank = rank
        self._readers = readers
        self._terms = terms
        _gifts.watch()

    def _arguments(self) -> tuple[Any, ...]:
        return self._rank, self._readers, self._terms

    def _open_end(self, role: int) -> None:
        role |= _core.HANDLE_SIGNALER if self._readers else 0
        self._open_handle(self._readers, self._rank, role, self._terms)
        self._pin()

    def _open_first(self) -> None:
        self._open_end(0)

    def _open_copy(self) -> None:
        self._open_end(_core.HANDLE_ONLOOKER)

    def _forget_parent(self) -> None:
        self._borrower, self._cancelled, self._given = None, False, False

    def _is_gift(self, others: list[_gifts.Gift]) -> bool:
        """A child that gets several ends of one channel has yet to choose."""
        ends = {end for end in others if isinstance(end, Channel) and end.name == self.name}
        return len(ends) == 1

    def _accept(self) -> None:
        self._ensure_open()

    def close(self) -> None:
        """Close this end, unless it is a child's. Waits on this object end with ClosedError."""
        if self._given:
            self._vacate()
        self._close()

    def _is_watched(self) -> bool:
        return True

    def _details(self) -> str:
        role = f"writer readers={self._readers}" if self._readers else f"reader rank={self._rank}"
        return f" {role}{' broken' * self.broken}"

    @property
    def broken(self) -> bool:
        """Whether it has a `fault`, which is for ever. A reader may still have messages to read."""
        return self.fault is not None

    @property
    def fault(self) -> Fault | None:
        """What broke or closed it, or ended its space."""
        return self._fault()

    def renew(self) -> None:
        """Move to the successor of a broken or closed channel, and skip what is unread."""
        with _process.mutex:
            try:
                self._ensure_open()
            except BrokenError:  # unless it is closed, a copy whose original is broken or no more
                if self.closed:
                    raise
                self._open_successor()
            if not self._renew() and self.broken:
                self._open_successor()
            self._identity = self._identify()

    def _open_successor(self) -> None:
        self._identity = BY_NAME
        self._flags |= _core.RENEW
        self._open_first()
        if self._cancelled:
            self._cancel(True)

    def abort(self, reason: str = "") -> None:
        """Break it for everyone."""
        self._abort(encode_reason(reason))

    def wait_connected(self, timeout: float | None = None) -> None:
        """Wait until the writer and every reader has opened. A timeout names those who have not."""
        self._wait(_core.GOAL_READERS, 0, timeout)

    def poll(self, timeout: float | None = 0) -> bool:
        """Return whether a message is there to read or, for the writer, room for a short one."""
        try:
            self._wait(_core.GOAL_MESSAGE, 0, timeout)
        except TimeoutError:
            return False
        return True

    def __iter__(self) -> Iterator[Any]:
        while True:
            try:
                message = self.recv()
            except ClosedError as closure:
                if closure.fault is None:
                    raise
                return
            yield message

    # ---- Without holding up the thread ----

    def _check_deadlock(self) -> None:
        if self._borrower and self._borrower == current_caller():
            raise DeadlockError(f"this task has yet to give back what {self._title()} lent it")

    async def _send(self, dispatch: Dispatch, message: object, timeout: float | None) -> None:
        await self._offer(dispatch, self.send, message, timeout)

    async def _recv(self, dispatch: Dispatch, timeout: float | None) -> Any:
        deadline = deadline_of(timeout)
        return await self._persist(dispatch, lambda: self.recv(0), _core.GOAL_MESSAGE, 0, deadline)

    async def _enter(
        self, dispatch: Dispatch, loan: _core.Loan, timeout: float | None
    ) -> memoryview:
        deadline = deadline_of(timeout)
        view = await self._persist(dispatch, loan._try, _core.GOAL_ROOM, loan._size, deadline)
        self._borrower = current_caller()
        return view

    @contextlib.asynccontextmanager
    async def _lend(self, loan: _core.Loan, timeout: float | None) -> AsyncIterator[memoryview]:
        with contextlib.ExitStack() as stack:
            stack.push(loan)
            yield await self._enter(self._space._dispatcher, loan, timeout)

    async def send_async(self, message: object, timeout: float | None = None) -> None:
        """As `send`. A task that is cancelled has sent nothing."""
        await self._send(self._space._dispatcher, message, timeout)

    async def recv_async(self, timeout: float | None = None) -> Any:
        """As `recv`. A task that is cancelled has taken nothing."""
        return await self._recv(self._space._dispatcher, timeout)

    def reserve_async(
        self, size: int, timeout: float | None = None
    ) -> contextlib.AbstractAsyncContextManager[memoryview]:
        """As `reserve`, for `async with`."""
        return self._lend(self.reserve(size), timeout)

    def borrow_async(
        self, timeout: float | None = None
    ) -> contextlib.AbstractAsyncContextManager[memoryview]:
        """As `borrow`, for `async with`."""
        return self._lend(self.borrow(), timeout)

    async def wait_connected_async(self, timeout: float | None = None) -> None:
        """As `wait_connected`."""
        if await self._space._dispatcher().wait(self, _core.GOAL_READERS, 0, timeout) is None:
            self.wait_connected(0)

    async def poll_async(self, timeout: float | None = None) -> bool:
        """As `poll`, but by default it waits."""
        return (
            await self._space._dispatcher().wait(self, _core.GOAL_MESSAGE, 0, timeout) is not None
        )

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            try:
                message = await self.recv_async()
            except ClosedError as closure:
                if closure.fault is None:
                    raise
                return
            yield message


_core.repeat_methods(_core.Channel, Channel)
