"""Locks."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from . import _core
from ._dispatch import Caller, current_caller, current_task
from ._errors import DeadlockError, Fault
from ._object import Named
from ._session import Session

# This process's locks, by their space's id and their handle's reference, which a permit holds.
_by_handle: weakref.WeakValueDictionary[tuple[int, int], BaseLock] = weakref.WeakValueDictionary()


@dataclass(frozen=True, kw_only=True)
class Permit:
    """One of a lock's permits."""

    number: int
    owner_died: Fault | None
    """Set if its last holder died with it, so that what it guards may need repair."""


class BaseLock(Named, _core.Lock):
    _kind = _core.KIND_LOCK
    _CAN_OWN = True

    def __init__(self, space: Session, name: str, flags: int, permits: int) -> None:
        super().__init__(space, name, flags)
        self._permits = permits

    def _open_first(self) -> None:
        self._reset(self._permits)
        self._open_handle(self._permits)
        _by_handle[self._identity[0], self._handle_of(None)] = self

    def _keep_for(self, threads: set[int]) -> bool:
        return self._keep_permits_of(threads)

    def _arguments(self) -> tuple[Any, ...]:
        return (self._permits,)

    def _details(self) -> str:
        return f" free={self.get_value()}/{self._permits} held_here={self._held}"

    def locked(self) -> bool:
        """Return whether every permit is held, by anyone."""
        return self.get_value() == 0

    def _is_held_up_by(self, caller: Caller, awaiting: bool) -> bool:
        """Whether nothing that this object holds can be released while `caller` waits."""
        return not awaiting and not _core.greenlet_library() and self._is_in_own_blocks()

    def _refuse_deadlock(self, in_block: bool, awaiting: Caller | None = None) -> None:
        """Comes before a wait without a timeout."""
        for permit in range(self._permits):
            reference = self._handle_of(permit)
            holder = _by_handle.get((self._identity[0], reference))
            if holder is None or not holder._is_open or holder._handle_of(None) != reference:
                return  # a child has its parent's objects, and references are used again
            # As with threading.Lock, an acquire() may count on another thread's release().
            if holder is self and not in_block and isinstance(self, Lock):
                return
            if not holder._is_held_up_by(awaiting or current_caller(), awaiting is not None):
                return
        raise DeadlockError(
            f"this {'task' if awaiting else 'thread'} itself holds lock {self._name!r}, and would "
            "wait for ever; to take a lock again, use one and the same rlock or filelock object"
        )

    async def _take_async(
        self, timeout: float | None, quiet: bool, in_block: bool, caller: Caller | None = None
    ) -> tuple[int, Fault | None] | None:
        caller = caller or current_caller()
        taken = self._try(True, in_block)
        if taken is None:
            if timeout is None:
                self._refuse_deadlock(in_block, caller)
            outcome = await self._space._dispatcher().wait(self, _core.GOAL_PERMIT, 0, timeout)
            if outcome is None:
                taken = self._try(quiet, in_block)
            else:
                taken = outcome.permit, outcome.fault
                self._record(*taken, in_block)
        if taken is not None:
            self._set_taker(taken[0], caller.number)
        return taken


class Lock(BaseLock):
    """Numbered permits: a mutex, a counting semaphore or a pool of slots. See `Space.lock`.

    ``with lock as number`` and ``async with lock as number`` hold a permit. It is not re-entrant.
    """

    def __init__(self, space: Session, name: str, flags: int, permits: int) -> None:
        super().__init__(space, name, flags, permits)
        self._entered: dict[object, list[int]] = {}

    @property
    def permits(self) -> int:
        """How many permits it has."""
        return self._permits

    @property
    def is_locked(self) -> bool:
        """Whether this object holds a permit."""
        return self._held > 0

    async def acquire_async(self, timeout: float | None = None) -> bool:
        """As `acquire`. A task that is cancelled has taken no permit."""
        return await self._take_async(timeout, quiet=True, in_block=False) is not None

    def _is_held_up_by(self, caller: Caller, awaiting: bool) -> bool:
        if awaiting:
            return 0 < self._held == len(self._entered.get(caller.task, ()))
        return super()._is_held_up_by(caller, awaiting)

    def _permit(self, number: int, owner_died: Fault | None) -> Permit:
        return Permit(number=number, owner_died=owner_died)

    def hold(self, timeout: float | None = None) -> contextlib.AbstractContextManager[Permit]:
        """Hold a permit for a `with` block, or raise a TimeoutError that names the holders."""
        return _core.Hold(self, timeout)

    @contextlib.asynccontextmanager
    async def hold_async(self, timeout: float | None = None) -> AsyncIterator[Permit]:
        """As `hold`, for `async with`."""
        taken = await self._take_async(timeout, quiet=False, in_block=True)
        assert taken is not None
        try:
            yield self._permit(*taken)
        finally:
            if self._is_open:
                self.release(taken[0])

    async def __aenter__(self) -> int:
        taken = await self._take_async(None, quiet=False, in_block=True)
        assert taken is not None
        self._entered.setdefault(current_task(), []).append(taken[0])
        return taken[0]

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        # An asynchronous generator can be finished by another task than the one that began it.
        task = current_task()
        owner = task if task in self._entered else next(reversed(self._entered))
        number = self._entered[owner].pop()
        if not self._entered[owner]:
            del self._entered[owner]
        if self._is_open:
            self.release(number)


_core.repeat_methods(_core.Lock, Lock)
