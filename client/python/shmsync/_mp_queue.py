"""A queue with the methods and exceptions of `multiprocessing`'s."""

from __future__ import annotations

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from . import _core
from ._errors import Error, TimeoutError
from ._job import Job
from ._messages import Packed
from ._queue import Queue
from ._session import Session

_DEPTH = 1024  # as many as a heap has chunks
_SLOTS = 4096  # the rest are for jobs that have been got, and wait for their task_done()
_KEPT_JOBS = 16  # by each process. Its older ones are finished, and only counted.
_RETRY = 0.05  # seconds, after the feeder has failed
_STALL = 1  # seconds without a get(), after which a member that has failed gives up its backlog


class Shared(Queue):
    """The shared part, with what this process has yet to add to it and to finish.

    A queue without a `maxsize` never blocks a put. As in multiprocessing, what does not fit stays
    in a backlog, from which a thread feeds the queue.
    """

    def __init__(
        self, space: Session, name: str, flags: int, maxsize: int, grace: float | None
    ) -> None:
        self._depth = min(maxsize or _DEPTH, _DEPTH)
        self.maxsize = maxsize
        self._forget_parent()
        role = _core.HANDLE_SIGNALER | _core.HANDLE_ONLOOKER
        super().__init__(space, name, flags | role, _SLOTS, (0, 0), grace)

    def _arguments(self) -> tuple[Any, ...]:
        return self.maxsize, self._grace

    def _forget_parent(self) -> None:
        self.changed = threading.Condition()
        self.backlog: collections.deque[Packed] = collections.deque()
        self.failure: Error | None = None  # that of the feeder's last try
        self.flushes = True
        self.kept: list[tuple[int, Job]] = []  # each with the thread that got it
        self.undone = 0

    def _has_spare_room(self) -> bool:
        return not self.maxsize or len(self.backlog) < self.maxsize - self._depth

    def add(self, packed: Packed, timeout: float | None) -> None:
        if self.maxsize == self._depth:
            return self.put(packed, timeout)
        with self.changed:
            if not self._await_feeder(self._has_spare_room, timeout):
                raise queue.Full
            with contextlib.suppress(TimeoutError):
                if not self.backlog:
                    return self.put(packed, 0)
                self._wait(_core.GOAL_ROOM, packed.size, 0)  # which refuses what is too large
            if not self.backlog:
                place = self._hold_slot()  # so that no join() finds the queue empty meanwhile
                threading.Thread(
                    target=self._feed, args=[place], name="shmsync-feeder", daemon=True
                ).start()
            return self.backlog.append(packed)

    def _await_feeder(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        if not condition():
            self.failure = None
            self.changed.wait_for(lambda: condition() or self.failure, timeout)
            if self.failure and not condition():
                raise self.failure
        return condition()

    def _feed(self, place: _core.Call) -> None:
        """It outlasts an error, since a consumer may come after the last has died."""
        with self.changed:
            feeding = bool(self.backlog)
        while feeding:
            failure = None
            try:
                self.put(self.backlog[0])
            except Error as error:
                failure = error
            with self.changed:
                self.failure = failure
                if self.closed:
                    self.backlog.clear()
                elif not failure:
                    self.backlog.popleft()
                if not (feeding := bool(self.backlog)):
                    place.close()
                self.changed.notify_all()
            if failure:
                time.sleep(_RETRY)

    def _flush(self) -> None:
        with self.changed:
            self._await_feeder(lambda: not (self.flushes and self.backlog), None)

    def _salvage(self) -> str:
        with self.changed:
            while self.flushes and self.backlog and not self.closed:
                if not self.changed.wait(_STALL) or self.failure:
                    self.flushes = False
                    return f"{len(self.backlog)} objects for {self._title()} were lost"
        return ""


class MpQueue:
    """Answers to the methods and exceptions of `multiprocessing.Queue`. See `Space.mp_queue`."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._closed = False

    def __repr__(self) -> str:
        return (
            f"<shmsync.{type(self).__name__} {self._shared.name!r} in {self._shared.space.name!r}>"
        )

    def _usable(self) -> Shared:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        return self._shared

    def put(self, obj: object, block: bool = True, timeout: float | None = None) -> None:
        """Add an object, or raise `queue.Full`. It is pickled before this returns."""
        shared = self._usable()
        if type(obj) is bytes:
            packed = Packed(_core.FORM_BYTES, [obj])
        else:
            packed = Packed(_core.FORM_PICKLE, [ForkingPickler.dumps(obj)])
        try:
            shared.add(packed, _patience(block, timeout))
        except TimeoutError as error:
            raise queue.Full from error

    def _take(self, timeout: float | None) -> Any:
        return self._shared.get(timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Remove and return the oldest object, or raise `queue.Empty`."""
        self._usable()
        try:
            return self._take(_patience(block, timeout))
        except TimeoutError as error:
            raise queue.Empty from error

    def put_nowait(self, obj: object) -> None:
        """The same as ``put(obj, False)``."""
        self.put(obj, False)

    def get_nowait(self) -> Any:
        """The same as ``get(False)``."""
        return self.get(False)

    def qsize(self) -> int:
        """Return how many objects wait, without those in other processes' backlogs."""
        return self._shared.qsize() + len(self._shared.backlog)

    def empty(self) -> bool:
        """Return whether none waits."""
        return not self.qsize()

    def full(self) -> bool:
        """Return whether `maxsize` objects wait."""
        return 0 < self._shared.maxsize <= self.qsize()

    def close(self) -> None:
        """Refuse this process's later puts and gets. Its backlog is still fed to the queue."""
        self._closed = True

    def join_thread(self) -> None:
        """Wait until this process's backlog is in the queue, as leaving the space does."""
        self._shared._flush()

    def cancel_join_thread(self) -> None:
        """Let this process leave without that wait, and lose its backlog."""
        self._shared.flushes = False


class JoinableMpQueue(MpQueue):
    """The same for `multiprocessing.JoinableQueue`.

    If a process dies between `get` and `task_done`, another gets that object.
    """

    def _take(self, timeout: float | None) -> Any:
        shared = self._shared
        job = shared.take(timeout)
        job._keep()
        with shared.changed:
            shared.kept.append((threading.get_ident(), job))
            shared.undone += 1
            if len(shared.kept) > _KEPT_JOBS:
                shared.kept.pop(0)[1].finish()
        return job.message

    def task_done(self) -> None:
        """Say that an object which this process got has been dealt with."""
        shared = self._shared
        with shared.changed:
            if not shared.undone:
                raise ValueError("task_done() called too many times")
            shared.undone -= 1
            # While it is not plain which object is meant, each is kept for another try.
            own = [kept for kept in shared.kept if kept[0] == threading.get_ident()]
            is_plain = len(own) == 1 < len(shared.kept)
            for kept in list(shared.kept) if not shared.undone else own if is_plain else []:
                shared.kept.remove(kept)
                kept[1].finish()

    def join(self, timeout: float | None = None) -> None:
        """Wait until every object has been got and dealt with."""
        self._shared._wait(_core.GOAL_EMPTY, 0, timeout)


def _patience(block: bool, timeout: float | None) -> float | None:
    return (timeout and max(timeout, 0)) if block else 0
