"""Sleeping under gevent and eventlet: the thread's other greenlets run meanwhile."""

from __future__ import annotations

import contextlib
import importlib
import os
import select
import time
import weakref
from typing import Any

from . import _core
from ._events import Poller

_LONGEST_SLEEP = 86400  # the hubs' timers do not take the library's "for ever"

# Where each library has its wait for a descriptor, with what that needs to be told, and its Event.
_LIBRARIES = {
    "gevent": ("gevent.socket", "wait_read", {}, "gevent.event"),
    "eventlet": ("eventlet.hubs", "trampoline", {"read": True}, "eventlet.green.threading"),
}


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
    module, function, options, _ = _LIBRARIES[library]
    with contextlib.suppress(_Expired):
        wait = getattr(importlib.import_module(module), function)
        wait(fd, timeout=seconds, timeout_exc=_Expired(), **options)


def pause(seconds: float) -> None:
    """As `time.sleep`, whether that has been patched or not."""
    library = _core.greenlet_library()
    (importlib.import_module(library) if library else time).sleep(seconds)


class _Turn:
    """It passes on when it is deleted, so that no exception can come between."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    def __del__(self) -> None:
        self._queue.release()


_queues: weakref.WeakKeyDictionary[object, dict[int, Any]] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_queues.clear)


def await_turn(lock: object, seconds: float) -> object:
    """Lets one greenlet of this thread at a time wait for the lock. None if time ran out."""
    queues = _queues.setdefault(lock, {})
    if _core.thread_id() not in queues:
        module = "gevent.lock" if _core.greenlet_library() == "gevent" else "eventlet.semaphore"
        queues[_core.thread_id()] = importlib.import_module(module).Semaphore()
    queue = queues[_core.thread_id()]
    return _Turn(queue) if queue.acquire(timeout=min(seconds, _LONGEST_SLEEP)) else None


class Dormitory(Poller):
    """One member's sleepers in one thread. The first watches the descriptor, and wakes the rest."""

    _woken: Any = None

    def sleep(self, library: str, seconds: float) -> None:
        if self._woken is not None:
            self._woken.wait(seconds)
            return
        woken = self._woken = importlib.import_module(_LIBRARIES[library][3]).Event()
        try:
            wait_readable(self._fd, seconds)
            self._next()  # makes it unreadable again
        finally:
            self._woken = None
            woken.set()
