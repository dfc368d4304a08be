"""A lock with the manners of `filelock.FileLock`."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import re
import stat
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from . import _core
from ._dispatch import Caller
from ._errors import ClosedError, Fault
from ._lock import BaseLock
from ._object import BY_NAME
from ._rlock import Aliases, Reentrant
from ._session import Session

F = TypeVar("F", bound=Callable[..., Any])

_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_EVERY_THREAD = "every thread"


def _name_for(path: str) -> str:
    """The path itself if that is a valid name, and otherwise its end and a digest."""
    if not _UNFIT.search(path) and len(path.encode()) <= _core.NAME_MAX:
        return path
    end = _UNFIT.sub("?", path).encode()[-200:].decode(errors="ignore")
    return f"...{end} {hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"


def names_of(path: str) -> list[str]:
    """The locks that stand for a file, whether it exists or not. All are taken, so any excludes.

    The path as it was given comes first, because it is the name that `Space.lock` would share. The
    inodes are what bind mounts and hard links have in common.
    """
    real = os.path.realpath(path)
    names = [path, real]
    with contextlib.suppress(OSError):
        folder = os.stat(os.path.dirname(real))
        names.append(f"inode {folder.st_dev}:{folder.st_ino}/{os.path.basename(real)}")
        if (file := os.stat(real)).st_nlink > 1 and stat.S_ISREG(file.st_mode):
            names.append(f"inode {file.st_dev}:{file.st_ino}")
    return [_name_for(name) for name in dict.fromkeys(names)]


def _landmark(path: str, folder: str) -> object:
    """Cheaper than `names_of`, and equal only for as long as the path leads to the same place."""
    try:
        place = os.stat(folder)
        file = os.lstat(path) if os.access(path, os.F_OK, follow_symlinks=False) else None
    except OSError:
        return object()
    if file and stat.S_ISLNK(file.st_mode):
        return object()
    return place.st_dev, place.st_ino, file.st_ino if file and file.st_nlink > 1 else None


class _Disposable(BaseLock):
    def _open_copy(self) -> None:
        try:
            self._open_first()
        except ClosedError:  # it went when nobody had it open
            self._identity = BY_NAME
            self._open_first()


class _Alias(_Disposable):
    def __init__(self, lock: FileLock, name: str) -> None:
        flags = _core.HANDLE_DISPOSABLE | (lock._flags & _core.IDLE)
        super().__init__(lock._space, name, flags, 1)
        self._lock = weakref.ref(lock)

    def _is_held_up_by(self, caller: Caller, awaiting: bool) -> bool:
        lock = self._lock()
        return lock is not None and lock._is_held_up_by(caller, awaiting)


class _Acquired(contextlib.AbstractContextManager["FileLock"]):
    def __init__(self, lock: FileLock) -> None:
        self.lock = lock

    def __enter__(self) -> FileLock:
        return self.lock

    def __exit__(self, *exception: object) -> None:
        self.lock.release()


class FileLock(_Disposable, Reentrant):
    """Stands in for `filelock.FileLock`, with no file and no polling. See `Space.filelock`."""

    blocking: bool
    """If it is False, taking the lock by default fails instead of waiting."""

    def __init__(
        self,
        space: Session,
        name: str,
        flags: int,
        timeout: float | None,
        path: str | None = None,
        blocking: bool = True,
        thread_local: bool = True,
    ) -> None:
        Reentrant.__init__(self, space, name, flags, None)
        self.timeout = timeout
        self.blocking = blocking
        self._path = path or name
        self._thread_local = thread_local
        self._folder = os.path.dirname(self._path) or "."
        self._resolved: tuple[object, Aliases] = (None, ())

    def _arguments(self) -> tuple[Any, ...]:
        return self._timeout, self._path, self.blocking, self._thread_local

    def _aliases(self) -> Aliases:
        """The other names of the file that the path leads to now."""
        landmark, (known, aliases) = _landmark(self._path, self._folder), self._resolved
        if landmark != known:
            old = {alias.name: alias for alias in aliases}
            names = names_of(self._path)[1:]
            aliases = tuple(old.get(name) or _Alias(self, name) for name in names)
            self._resolved = landmark, aliases
        return aliases

    def _open_first(self) -> None:
        super()._open_first()
        for alias in self._aliases():
            alias._ensure_open()

    def close(self) -> None:
        """Let go of it, and so release it."""
        for alias in *self._resolved[1], *self._last_aliases:
            alias._close()
        super().close()

    def __call__(self, function: F) -> F:
        """Decorate a function or a coroutine function, to run with the lock."""

        @functools.wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            async with self:
                return await function(*args, **kwargs)

        return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)

    @property
    def lock_file(self) -> str:
        """The path, as it was given."""
        return self._path

    @property
    def timeout(self) -> float:
        """The default timeout. A negative one waits for ever."""
        return -1 if self._timeout is None else self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._timeout = None if seconds is None or float(seconds) < 0 else float(seconds)

    def is_thread_local(self) -> bool:
        """Return whether each thread or task holds it for itself."""
        return self._thread_local

    @property
    def owner_died(self) -> Fault | None:
        """The Fault of the holder before the latest, if it died with the lock; else None."""
        faults = super().owner_died, *(alias.owner_died for alias in self._last_aliases)
        return next(filter(None, reversed(faults)), None)

    def locked(self) -> bool:
        """Return whether anyone holds it."""
        return super().locked() or any(alias.locked() for alias in self._aliases())

    def _entrant(self) -> object:
        return super()._entrant() if self._thread_local else _EVERY_THREAD

    def _terms(self) -> tuple[object, Aliases, float | None, bool, bool]:
        return self._entrant(), self._aliases(), self._choose(None, None), False, True

    def _choose(self, timeout: float | None, blocking: bool | None) -> float | None:
        if not (self.blocking if blocking is None else blocking):
            return 0
        if timeout is None:
            return self._timeout
        return None if timeout < 0 else timeout

    def acquire(  # type: ignore[override]
        self,
        timeout: float | None = None,
        poll_interval: float | None = None,
        *,
        blocking: bool | None = None,
    ) -> contextlib.AbstractContextManager[FileLock]:
        """Take it or raise TimeoutError. A `with` block on the result gets it, and releases it."""
        timeout = self._choose(timeout, blocking)
        self._take_as(self._entrant(), self._aliases(), timeout, False, self._thread_local)
        return _Acquired(self)

    def acquire_async(
        self, timeout: float | None = None, *, blocking: bool | None = None
    ) -> Coroutine[Any, Any, contextlib.AbstractContextManager[FileLock]]:
        """As `acquire`, for the task that makes this call."""

        async def take(entrant: object) -> _Acquired:
            seconds = self._choose(timeout, blocking)
            await self._take_as_async(entrant, self._aliases(), seconds, False, False)
            return _Acquired(self)

        return take(self._entrant())

    def release(self, force: bool = False) -> None:  # type: ignore[override]
        """Undo one `acquire` of this thread or task, or with `force` all of them."""
        if self.is_locked:
            self._leave(bool(force))
