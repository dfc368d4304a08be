"""Re-entrant locks, with the manners of `multiprocessing.RLock` and of `filelock`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core
from ._errors import UsageError
from ._events import current_task
from ._lock import BaseLock

if TYPE_CHECKING:
    from ._space import Space

R = TypeVar("R", bound="_Reentrant")
Releaser = contextlib.AbstractContextManager[Any]


def _caller() -> object:
    return threading.get_ident(), current_task()


class _Reentrant(BaseLock, _core.RLock):
    def __init__(self, space: Space, name: str, flags: int, timeout: float | None) -> None:
        super().__init__(space, name, flags, 1)
        self._timeout = timeout

    def _arguments(self) -> tuple[Any, ...]:
        return (self._timeout,)

    def _terms(self) -> tuple[object, float | None, bool]:
        """How a `with` block takes it."""
        return _caller(), self._timeout, False

    @property
    def is_locked(self) -> bool:
        """Whether this thread or task holds it."""
        return self.lock_counter > 0

    @property
    def lock_counter(self) -> int:
        """How many times this thread or task holds it."""
        return self._depth_of(_caller())

    async def _take_as_async(self, caller: object, timeout: float | None, quiet: bool) -> bool:
        """`caller` is read before the await, which `asyncio.wait_for` may run in another task."""
        if self._take_as(caller, 0, True):
            return True
        if timeout is not None and timeout < 0:
            timeout = None if timeout == -1 else 0
        if await self._take_async(timeout, quiet) is None:
            return False
        self._own(caller)
        return True

    async def __aenter__(self: R) -> R:
        await self._take_as_async(*self._terms())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._leave(False)


class RLock(_Reentrant):
    """A mutex that its thread or task may take again. See `Space.rlock`."""

    def acquire(
        self, block: bool = True, timeout: float | None = None, *, blocking: bool = True
    ) -> bool:
        """Take it, and return whether that was done in time."""
        return self._take_as(_caller(), timeout if block and blocking else 0, True)

    def acquire_async(self, timeout: float | None = None) -> Coroutine[Any, Any, bool]:
        """As `acquire`, for the task that makes this call."""
        return self._take_as_async(_caller(), timeout, True)

    def release(self) -> None:  # type: ignore[override]
        """Undo one `acquire`."""
        if not self.is_locked:
            raise UsageError(f"this thread or task does not hold lock {self.name!r}")
        self._leave(False)


class FileLock(_Reentrant):
    """Stands in for `filelock.FileLock`, with no file and no polling. See `Space.filelock`."""

    @property
    def timeout(self) -> float:
        """The default timeout. A negative one waits for ever."""
        return -1 if self._timeout is None else self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._timeout = None if seconds is None or seconds < 0 else seconds

    def _choose(self, timeout: float | None, blocking: bool) -> float | None:
        if not blocking:
            return 0
        if timeout is None:
            return self._timeout
        return None if timeout < 0 else timeout

    def _releaser(self) -> Releaser:
        stack = contextlib.ExitStack()
        stack.callback(self.release)
        return stack

    def acquire(  # type: ignore[override]
        self, timeout: float | None = None, poll_interval: float = 0, *, blocking: bool = True
    ) -> Releaser:
        """Take it or raise TimeoutError. A `with` block on the result releases it."""
        self._take_as(_caller(), self._choose(timeout, blocking), False)
        return self._releaser()

    def acquire_async(self, timeout: float | None = None) -> Coroutine[Any, Any, Releaser]:
        """As `acquire`, for the task that makes this call."""

        async def take(caller: object) -> Releaser:
            await self._take_as_async(caller, self._choose(timeout, True), False)
            return self._releaser()

        return take(_caller())

    def release(self, force: bool = False) -> None:  # type: ignore[override]
        """Undo one `acquire` of this thread or task, or with `force` all of them."""
        if self.is_locked:
            self._leave(bool(force))
