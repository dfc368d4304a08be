"""Locks."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import Fault
from ._events import Outcome, current_task
from ._object import Named

if TYPE_CHECKING:
    from ._space import Space


@dataclass(frozen=True, kw_only=True)
class Permit:
    """One of a lock's permits."""

    number: int
    owner_died: Fault | None
    """Set if its last holder died with it, so that what it guards may need repair."""


class BaseLock(Named, _core.Lock):
    _NOUN = "lock"

    def __init__(self, space: Space, name: str, flags: int, permits: int) -> None:
        super().__init__(space, name, flags)
        self._permits = permits

    def _open_first(self) -> None:
        self._reset(self._permits)
        self._open_kind(_core.KIND_LOCK, self._permits)

    def _arguments(self) -> tuple[Any, ...]:
        return (self._permits,)

    def _details(self) -> str:
        return f" free={self.get_value()}/{self._permits} held_here={self._held}"

    def locked(self) -> bool:
        """Return whether every permit is held, by anyone."""
        return self.get_value() == 0

    def _undo(self, outcome: Outcome) -> None:
        self._return_permit(outcome.permit, outcome.fault is not None)

    async def _take_async(
        self, timeout: float | None, quiet: bool
    ) -> tuple[int, Fault | None] | None:
        taken = self._take(0, True)
        if taken is not None:
            return taken
        outcome = await self._space._dispatcher().wait(
            self, _core.GOAL_PERMIT, 0, timeout, self._undo
        )
        if outcome is None:
            return self._take(0, quiet)
        self._record(outcome.permit, outcome.fault)
        return outcome.permit, outcome.fault


class Lock(BaseLock):
    """Numbered permits: a mutex, a counting semaphore or a pool of slots. See `Space.lock`.

    ``with lock as number`` and ``async with lock as number`` hold a permit. It is not re-entrant.
    """

    def __init__(self, space: Space, name: str, flags: int, permits: int) -> None:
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
        return await self._take_async(timeout, True) is not None

    def _permit(self, number: int, owner_died: Fault | None) -> Permit:
        return Permit(number=number, owner_died=owner_died)

    def hold(self, timeout: float | None = None) -> contextlib.AbstractContextManager[Permit]:
        """Hold a permit for a `with` block, or raise a TimeoutError that names the holders."""
        return _core.Hold(self, timeout)

    @contextlib.asynccontextmanager
    async def hold_async(self, timeout: float | None = None) -> AsyncIterator[Permit]:
        """As `hold`, for `async with`."""
        taken = await self._take_async(timeout, False)
        assert taken is not None
        try:
            yield self._permit(*taken)
        finally:
            if self._is_open:
                self.release(taken[0])

    async def __aenter__(self) -> int:
        taken = await self._take_async(None, False)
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
