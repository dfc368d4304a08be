"""Barriers."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import _core, _process
from ._errors import BusyError, ClosedError, Fault, encode_reason
from ._greenlets import pause
from ._object import BY_NAME, Closing
from ._session import Session
from ._time import deadline_of, time_left

_POLL = 0.005
_PATIENCE = 10  # seconds for a child that may know nothing of the barrier


def _is_closure(fault: Fault | None) -> bool:
    return fault is not None and fault.cause == "closed"


class Barrier(Closing, _core.Barrier):
    """A reusable meeting point of processes. See `Space.barrier`.

    Threads and tasks that share one object share its rank, and so one arrival.
    """

    _kind = _core.KIND_BARRIER

    def __init__(self, space: Session, name: str, flags: int, parties: int) -> None:
        super().__init__(space, name, flags | _core.HANDLE_NEXT_SET)
        self._parties = parties
        self._rank = 0
        self._rank_is_given = False
        self._handed_on = False  # pickled, since this rank's last round
        self._last_met = 0.0
        self._former = _core.Handle()  # leads children that were handed it to its successor
        self._looker = _core.Barrier()

    def _open_rank(self, rank: int) -> None:
        self._rank = rank
        self._open_handle(self._parties, rank)
        self._former = self._looker if self._looker._is_open else self._former
        self._looker = _core.Barrier()
        self._pin()
        self._note_round()

    def _open_first(self) -> None:
        start = os.getpid()  # so that processes do not all try the same ranks first
        for step in range(self._parties):
            try:
                return self._open_rank((start + step) % self._parties)
            except BusyError:
                continue
        raise BusyError(f"all {self._parties} ranks of barrier {self._name!r} are taken")

    def _forget_parent(self) -> None:
        self._handed_on = self._rank_is_given = False

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        self._handed_on = True
        return super().__reduce__()

    def _note_round(self) -> None:
        self._handed_on, self._last_met = False, time.clock_gettime(time.CLOCK_BOOTTIME)

    def _follow(self, closure: ClosedError, deadline: float | None) -> Iterator[float]:
        """A rank whose peers have left moves on to meet new children, or raises `closure`.

        A child that was not handed the barrier may never come, so this yields pauses until one has.
        """
        fault = self._fault() if self._is_open else None
        if fault is None or not _is_closure(fault):
            raise closure
        give_up = deadline_of(_PATIENCE)
        while not self._handed_on:
            if not _process.has_child_since(self._last_met, but=fault.pid):
                raise closure
            successor = self._open_looker(self._flags, self._identity)
            if successor._waiting and not successor._fault():
                break
            if time_left(deadline) == 0 or time_left(give_up) == 0:
                raise closure
            yield _POLL

        with _process.mutex:
            self._space.check()
            if _is_closure(self._fault()):  # or another thread has moved on already
                self._former = self._share()
                if self._rank_is_given:
                    self._open_rank(self._rank)
                else:
                    self._open_first()

    def _is_watched(self) -> bool:
        return True

    def _arguments(self) -> tuple[Any, ...]:
        return (self._parties,)

    def _details(self) -> str:
        state = "broken" if self.broken else f"waiting={self.n_waiting}"
        return f" rank={self._rank} parties={self._parties} {state}"

    def _open_looker(self, flags: int, identity: tuple[int, int]) -> _core.Barrier:
        looker = _core.Barrier()
        flags |= _core.HANDLE_ONLOOKER
        looker._open(self._space, self._kind, self._name, flags, self._parties, 0, identity)
        return looker

    def _look(self, flags: int, identity: tuple[int, int]) -> None:
        looker = self._open_looker(flags, identity)
        self._former = self._looker
        self._looker, self._identity = looker, looker._identify()
        self._flags &= ~_core.RENEW

    def _onlooker(self) -> _core.Barrier:
        """A handle to look through, for a process that has no rank and may never need one."""
        with _process.mutex:
            if self._is_open or self.closed:
                return self
            if not self._looker._is_open or _is_closure(self._looker._fault()):
                self._look(self._flags, self._identity)
            return self._looker

    def close(self) -> None:
        """Let go of it. If this process has a rank, that closes it for every rank."""
        self._former = self._looker = _core.Barrier()
        super().close()

    @property
    def parties(self) -> int:
        """How many ranks it has."""
        return self._parties

    @property
    def rank(self) -> int:
        """This process's rank. Asking takes a free one, if it has none yet."""
        self._ensure_open()
        return self._rank

    @property
    def n_waiting(self) -> int:
        """How many ranks have arrived for the present round."""
        return self._onlooker()._waiting

    @property
    def broken(self) -> bool:
        """Whether a death or an abort has broken it. A rank that merely left has not."""
        return (fault := self.fault) is not None and not _is_closure(fault)

    @property
    def fault(self) -> Fault | None:
        """What broke or closed it, or ended its space."""
        return self._onlooker()._fault()

    def abort(self, reason: str = "") -> None:
        """Break it for every rank."""
        self._onlooker()._abort(encode_reason(reason))

    def renew(self) -> None:
        """Move to the successor of a broken or closed barrier. Each rank does that for itself."""
        self._space.check()
        with _process.mutex:
            if self._is_open or self.closed:
                self._renew()
                self._identity = self._identify()
            else:
                self._look(self._flags | _core.RENEW, BY_NAME)

    def reset(self) -> None:
        """Break it if ranks are waiting, and then `renew`."""
        if self.n_waiting:
            self.abort("it was reset")
        self.renew()

    def wait(self, timeout: float | None = None) -> int:
        """Arrive, wait for every rank, and return this one's number.

        A TimeoutError names the missing ranks. This rank then stays arrived, and the next call
        resumes the round.
        """
        deadline = deadline_of(timeout)
        try:
            self._wait(timeout)
        except ClosedError as closure:
            for seconds in self._follow(closure, deadline):
                pause(seconds)
            self._wait(time_left(deadline))
        self._note_round()
        return self._rank

    async def wait_async(self, timeout: float | None = None) -> int:
        """As `wait`. After a cancellation too the rank stays arrived, and the next call resumes."""
        deadline = deadline_of(timeout)
        try:
            met = await self._space._dispatcher().wait(self, _core.GOAL_ROUND, 0, timeout)
        except ClosedError as closure:
            for seconds in self._follow(closure, deadline):
                await asyncio.sleep(seconds)
            return await self.wait_async(time_left(deadline))
        if not met:
            return self.wait(0)
        self._note_round()
        return self._rank
