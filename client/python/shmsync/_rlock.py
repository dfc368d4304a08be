"""Re-entrant locks, with the manners of `multiprocessing.RLock` and of `filelock`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ._errors import Fault, UsageError
from ._events import current_task
from ._lock import Lock

R = TypeVar("R", bound="_Reentrant")


class _Reentrant:
    def __init__(self, lock: Lock, timeout: float | None = None) -> None:
        self._lock = lock
        self._timeout = timeout
        self._owner: tuple[int, object] | None = None
        self._depth = 0

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return type(self), (self._lock, self._timeout)

    def __repr__(self) -> str:
        return repr(self._lock).replace("Lock", type(self).__name__, 1)

    @property
    def name(self) -> str:
        """Its name in the space."""
        return self._lock.name

    @property
    def is_locked(self) -> bool:
        """Whether this thread or task holds it."""
        return self._lock.is_locked and self._owner == (threading.get_ident(), current_task())

    @property
    def lock_counter(self) -> int:
        """How many times this thread or task holds it."""
        return self._depth if self.is_locked else 0

    @property
    def owner_died(self) -> Fault | None:
        """As `Lock.owner_died`."""
        return self._lock.owner_died

    def locked(self) -> bool:
        """Return whether anyone holds it."""
        return self._lock.locked()

    def close(self) -> None:
        """Let go of it, releasing it if it is held."""
        self._lock.close()

    def _count(self, depth: int) -> bool:
        self._owner = (threading.get_ident(), current_task())
        self._depth = depth + 1
        return True

    def _acquire(self, timeout: float | None, quiet: bool) -> bool:
        depth = self.lock_counter
        return bool(depth or self._lock._take(timeout, quiet)) and self._count(depth)

    async def _acquire_async(self, timeout: float | None, quiet: bool) -> bool:
        depth = self.lock_counter
        return bool(depth or await self._lock._take_async(timeout, quiet)) and self._count(depth)

    def _release(self, wholly: bool = False) -> None:
        if self.is_locked:
            self._depth = 0 if wholly else self._depth - 1
            if self._depth == 0:
                self._owner = None
                self._lock.release()

    def __enter__(self: R) -> R:
        self._acquire(self._timeout, False)
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()

    async def __aenter__(self: R) -> R:
        await self._acquire_async(self._timeout, False)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._release()


class RLock(_Reentrant):
    """A mutex that its thread or task may take again. See `Space.rlock`."""

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        """Take it, and return whether that was done in time."""
        return self._acquire(timeout if block else 0, True)

    async def acquire_async(self, timeout: float | None = None) -> bool:
        """As `acquire`."""
        return await self._acquire_async(timeout, True)

    def release(self) -> None:
        """Undo one `acquire`."""
        if not self.is_locked:
            raise UsageError(f"this thread or task does not hold lock {self.name!r}")
        self._release()


class FileLock(_Reentrant):
    """Stands in for `filelock.FileLock`, with no file and no polling. See `Space.filelock`."""

    @property
    def timeout(self) -> float:
        """The default timeout. A negative one waits for ever."""
        return -1 if self._timeout is None else self._timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._timeout = None if seconds < 0 else seconds

    def _choose(self, timeout: float | None, blocking: bool) -> float | None:
        if not blocking:
            return 0
        if timeout is None:
            return self._timeout
        return None if timeout < 0 else timeout

    def _releaser(self) -> contextlib.AbstractContextManager[Any]:
        stack = contextlib.ExitStack()
        stack.callback(self._release)
        return stack

    def acquire(
        self, timeout: float | None = None, poll_interval: float = 0, *, blocking: bool = True
    ) -> contextlib.AbstractContextManager[Any]:
        """Take it or raise TimeoutError. A `with` block on the result releases it."""
        self._acquire(self._choose(timeout, blocking), False)
        return self._releaser()

    async def acquire_async(
        self, timeout: float | None = None
    ) -> contextlib.AbstractContextManager[Any]:
        """As `acquire`."""
        await self._acquire_async(self._choose(timeout, True), False)
        return self._releaser()

    def release(self, force: bool = False) -> None:
        """Undo one `acquire` of this thread or task, or with `force` all of them."""
        self._release(force)
