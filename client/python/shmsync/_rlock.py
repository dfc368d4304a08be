"""Re-entrant locks."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, TypeVar

from . import _core
from ._dispatch import Caller, current_caller
from ._errors import UsageError
from ._lock import BaseLock
from ._session import Session
from ._time import deadline_of, time_left

Aliases = tuple[BaseLock, ...]
R = TypeVar("R", bound="Reentrant")


class Reentrant(BaseLock, _core.RLock):
    def __init__(self, space: Session, name: str, flags: int, timeout: float | None) -> None:
        super().__init__(space, name, flags, 1)
        self._timeout = timeout

    def _arguments(self) -> tuple[Any, ...]:
        return (self._timeout,)

    def _entrant(self) -> object:
        """Who may take it again, if the caller takes it now."""
        return current_caller()

    def _terms(self) -> tuple[object, Aliases, float | None, bool, bool]:
        """How a `with` block takes it."""
        return self._entrant(), (), self._timeout, False, True

    def _is_held_up_by(self, caller: Caller, awaiting: bool) -> bool:
        if isinstance(owner := self._owner, Caller):
            return caller.holds_up(owner, awaiting)
        return super()._is_held_up_by(caller, awaiting)

    @property
    def is_locked(self) -> bool:
        """Whether this thread or task holds it."""
        return self.lock_counter > 0

    @property
    def lock_counter(self) -> int:
        """How many times this thread or task holds it."""
        return self._depth_of(self._entrant())

    async def _take_as_async(
        self, entrant: object, aliases: Aliases, timeout: float | None, quiet: bool, in_block: bool
    ) -> bool:
        """`entrant` is read before the await, which `asyncio.wait_for` may run in another task."""
        if self._take_as(entrant, aliases, 0, True, in_block):
            return True
        if timeout is not None and timeout < 0:
            timeout = None if timeout == -1 else 0
        deadline = deadline_of(timeout)
        caller = entrant if isinstance(entrant, Caller) else None
        parts: Aliases = (self, *aliases)
        part: int | None = 0
        while part is not None:
            if await parts[part]._take_async(time_left(deadline), quiet, in_block, caller) is None:
                return False
            part = self._complete(entrant, aliases, part, in_block)
        return True

    async def __aenter__(self: R) -> R:
        await self._take_as_async(*self._terms())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._leave(False)


class RLock(Reentrant):
    """A mutex that its thread or task may take again. See `Space.rlock`."""

    def acquire(
        self, block: bool = True, timeout: float | None = None, *, blocking: bool = True
    ) -> bool:
        """Take it, and return whether that was done in time."""
        return self._take_as(self._entrant(), (), timeout if block and blocking else 0, True, False)

    def acquire_async(self, timeout: float | None = None) -> Coroutine[Any, Any, bool]:
        """As `acquire`, for the task that makes this call."""
        return self._take_as_async(self._entrant(), (), timeout, True, False)

    def release(self) -> None:  # type: ignore[override]
        """Undo one `acquire`."""
        if not self.is_locked:
            raise UsageError(f"this thread or task does not hold lock {self.name!r}")
        self._leave(False)
