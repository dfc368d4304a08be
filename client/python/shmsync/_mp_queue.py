"""A queue with the methods and exceptions of `multiprocessing`'s."""

from __future__ import annotations

import collections
import queue
import threading
from multiprocessing.reduction import ForkingPickler
from typing import Any

from . import _core
from ._errors import Error, TimeoutError
from ._job import Job
from ._messages import Packed
from ._queue import Queue
from ._session import Session

_USUAL_DEPTH = 1024
_MOST_DEPTH = 16384
_SPARE_SLOTS = 3072  # for jobs that have been got, and wait for their task_done()
_KEPT_JOBS = 16  # by each process. Its older ones are finished, and only counted.


class Shared(Queue):
    """The shared part, with what this process has yet to add to it and to finish.

    A queue without a `maxsize` never blocks a put. As in multiprocessing, what does not fit stays
    in a backlog, from which a thread feeds the queue.
    """

    def __init__(
        self, space: Session, name: str, flags: int, maxsize: int, grace: float | None
    ) -> None:
        self._depth = min(maxsize or _USUAL_DEPTH, _MOST_DEPTH)
        self.maxsize = maxsize
        self._forget_parent()
        role = _core.HANDLE_SIGNALER | _core.HANDLE_ONLOOKER
        super().__init__(space, name, flags | role, self._depth + _SPARE_SLOTS, (0, 0), grace)

    def _arguments(self) -> tuple[Any, ...]:
        return self.maxsize, self._grace

    def _forget_parent(self) -> None:
        self.changed = threading.Condition()
        self.backlog: collections.deque[Packed] = collections.deque()
        self.feeding = False
        self.failure: Error | None = None
        self.flushes = True
        self.shut = False
        self.kept: list[tuple[int, Job]] = []  # each with the thread that got it
        self.counted = 0

    def _has_spare_room(self) -> bool:
        return not self.maxsize or len(self.backlog) < self.maxsize - self._depth

    def add(self, packed: Packed, timeout: float | None) -> None:
        if self.maxsize == self._depth:
            return self.put(packed, timeout)
        with self.changed:
            self._raise_failure()
            if not self.changed.wait_for(lambda: self._has_spare_room() or self.failure, timeout):
                raise queue.Full
            self._raise_failure()
            try:
                if self.backlog:
                    self._wait(_core.GOAL_ROOM, packed.size, 0)  # which refuses what is too large
                else:
                    return self.put(packed, 0)
            except TimeoutError:
                pass
            self.backlog.append(packed)
            return self._start_feeding()

    def _raise_failure(self) -> None:
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure

    def _start_feeding(self) -> None:
        if self.backlog and not self.feeding:
            self.feeding = True
            place = self._hold_slot()  # so that no join() finds the queue empty meanwhile
            threading.Thread(
                target=self._feed, args=[place], name="shmsync-feeder", daemon=True
            ).start()

    def _feed(self, place: _core.Call) -> None:
        while True:
            try:
                self.put(self.backlog[0])
            except Error as error:
                self.failure = error
            with self.changed:
                if not self.failure:
                    self.backlog.popleft()
                self.changed.notify_all()
                if self.failure or not self.backlog:
                    self.feeding = False
                    place.close()
                    return self.close() if self.shut and not self.backlog else None

    def _flush(self) -> None:
        with self.changed:
            if self.flushes:
                self.failure = None
                self._start_feeding()
                self.changed.wait_for(lambda: not self.feeding)
                self._raise_failure()


class MpQueue:
    """Answers to the methods and exceptions of `multiprocessing.Queue`. See `Space.mp_queue`."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def __repr__(self) -> str:
        return (
            f"<shmsync.{type(self).__name__} {self._shared.name!r} in {self._shared.space.name!r}>"
        )

    def _usable(self) -> Shared:
        if self._shared.shut:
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
        """Let go of it in this process, once the backlog has been fed to it."""
        shared = self._shared
        with shared.changed:
            shared.shut = True
            if not shared.backlog:
                shared.close()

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
        with shared.changed:
            shared.kept.append((threading.get_ident(), job))
            if len(shared.kept) > _KEPT_JOBS:
                shared.kept.pop(0)[1].finish()
                shared.counted += 1
        return job.message

    def task_done(self) -> None:
        """Say that an object which this process got has been dealt with."""
        shared = self._shared
        with shared.changed:
            threads = [thread for thread, _ in shared.kept]
            if shared.counted:
                shared.counted -= 1
            elif not threads:
                raise ValueError("task_done() called too many times")
            else:
                own = threading.get_ident()
                shared.kept.pop(threads.index(own) if own in threads else 0)[1].finish()

    def join(self, timeout: float | None = None) -> None:
        """Wait until every object has been got and dealt with."""
        shared = self._usable()
        with shared.changed:
            shared.failure = None
            shared._start_feeding()
        shared._wait(_core.GOAL_EMPTY, 0, timeout)
        with shared.changed:
            shared._raise_failure()


def _patience(block: bool, timeout: float | None) -> float | None:
    return (timeout and max(timeout, 0)) if block else 0
