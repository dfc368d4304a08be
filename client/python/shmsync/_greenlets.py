"""Sleeping under gevent and eventlet: the thread's other greenlets run meanwhile."""

from __future__ import annotations

import contextlib
import functools
import importlib
import select
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar, cast

from . import _core
from ._dispatch import Dispatcher, Waiter
from ._errors import ClosedError
from ._time import deadline_of

T = TypeVar("T")
Reports = Iterator[tuple[_core.Poller, int, int]]

_LONGEST_SLEEP = 86400  # the hubs' timers do not take every timeout


class _Expired(Exception):
    pass


def wait_readable(fd: int, seconds: float) -> None:
    """Returns when the descriptor is readable, or time is up."""
    library = _core.greenlet_library()
    if library is None:
        readable = select.poll()
        readable.register(fd, select.POLLIN)
        readable.poll(1000 * seconds)
        return
    with contextlib.suppress(_Expired):
        limit = {"timeout": seconds, "timeout_exc": _Expired()}
        if library == "gevent":
            importlib.import_module("gevent.socket").wait_read(fd, **limit)
        else:
            importlib.import_module("eventlet.hubs").trampoline(fd, read=True, **limit)


def pause(seconds: float) -> None:
    """As `time.sleep`, whether that has been patched or not."""
    library = _core.greenlet_library()
    (importlib.import_module(library) if library else time).sleep(seconds)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs one that awaits only a HubDispatcher, and so is never suspended."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a greenlet's wait has awaited an event loop")


def _watch(library: str, fd: int, callback: Callable[..., None]) -> Callable[[], object]:
    """Has the hub call back while the descriptor is readable. Returns what stops that."""
    if library == "eventlet":
        hub = importlib.import_module("eventlet.hubs").get_hub()
        return functools.partial(hub.remove, hub.add(hub.READ, fd, callback, callback, None))
    watcher = importlib.import_module("gevent").get_hub().loop.io(fd, select.POLLIN)
    watcher.start(callback)
    return cast(Callable[[], object], watcher.close)


class HubDispatcher(Dispatcher):
    """For the greenlets of a thread. It is in the hub only while some sleep, so a hub can end."""

    _sleepers = 0

    async def sleep(self, waiter: Waiter, seconds: float | None) -> None:
        library = _core.greenlet_library()
        assert library is not None
        locks = "gevent.lock" if library == "gevent" else "eventlet.semaphore"
        woken = importlib.import_module(locks).Semaphore(0)
        waiter.wake = woken.release
        if not self._sleepers:
            self._unwatch = _watch(library, self._fd, self._on_readable)
        self._sleepers += 1
        try:
            woken.acquire(timeout=seconds and min(seconds, _LONGEST_SLEEP))
        finally:
            self._sleepers -= 1
            if not self._sleepers:
                self._unwatch()
                del self._unwatch

    def _on_readable(self, *_: object) -> None:
        try:
            self.drain()
        except ClosedError as error:  # these greenlets have been copied by a fork
            for waiter in self.waiters.values():
                waiter.report(error)

    def reports(self, handle: _core.Handle, goal: int, target: int, seconds: float) -> Reports:
        """As `wait`, for greenlet_wait() in the extension module, which takes up the offers."""
        deadline = deadline_of(seconds)
        with Waiter(self) as waiter:
            tag = waiter.start(handle, goal, target)
            while outcome := run(waiter.next(deadline)):
                yield self, tag, outcome.result
