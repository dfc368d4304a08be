"""Barriers."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _core, _process
from ._errors import BusyError, ClosedError, Fault, encode_reason
from ._object import BY_NAME, Closing
from ._time import deadline_of, time_left

if TYPE_CHECKING:
    from ._space import Space

_ranked: weakref.WeakSet[Barrier] = weakref.WeakSet()


def _before_fork() -> None:
    for barrier in list(_ranked):
        barrier._handed_on = True


os.register_at_fork(before=_before_fork)


def _is_closure(fault: Fault | None) -> bool:
    return fault is not None and fault.cause == "closed"


class Barrier(Closing, _core.Barrier):
    """A reusable meeting point of processes. See `Space.barrier`.

    Threads and tasks that share one object share its rank, and so one arrival.
    """

    _NOUN = "barrier"

    def __init__(self, space: Space, name: str, flags: int, parties: int) -> None:
        super().__init__(space, name, flags | _core.HANDLE_NEXT_SET)
        self._parties = parties
        self._rank = 0
        self._rank_is_given = False
        self._handed_on = False  # to a child, since this rank's last round
        self._former = _core.Handle()  # leads children that were handed it to its successor
        self._looker = _core.Barrier()

    def _open_rank(self, rank: int) -> None:
        self._rank = rank
        self._open_kind(_core.KIND_BARRIER, self._parties, rank)
        self._former = self._looker if self._looker._is_open else self._former
        self._looker = _core.Barrier()
        self._pin()
        _ranked.add(self)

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

    def _follow(self) -> bool:
        """A rank whose peers have left, and that has started new ones, moves on to meet those."""
        with _process.mutex:
            handed_on, self._handed_on = self._handed_on, False
            if not handed_on or not self._is_open or not _is_closure(self._fault()):
                return False
            self._space.check()
            self._former = self._share()
            if self._rank_is_given:
                self._open_rank(self._rank)
            else:
                self._open_first()
            return True

    def _is_watched(self) -> bool:
        return True

    def _arguments(self) -> tuple[Any, ...]:
        return (self._parties,)

    def _details(self) -> str:
        state = "broken" if self.broken else f"waiting={self.n_waiting}"
        return f" rank={self._rank} parties={self._parties} {state}"

    def _look(self, flags: int, identity: tuple[int, int]) -> None:
        looker = _core.Barrier()
        kind, rank = _core.KIND_BARRIER, _core.NO_RANK
        looker._open(self._space, kind, self._name, flags, self._parties, rank, identity)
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
        except ClosedError:
            if not self._follow():
                raise
            self._wait(time_left(deadline))
        self._handed_on = False
        return self._rank

    async def wait_async(self, timeout: float | None = None) -> int:
        """As `wait`. After a cancellation too the rank stays arrived, and the next call resumes."""
        deadline = deadline_of(timeout)
        try:
            met = await self._space._dispatcher().wait(self, _core.GOAL_ROUND, 0, timeout)
        except ClosedError:
            if not self._follow():
                raise
            return await self.wait_async(time_left(deadline))
        if not met:
            return self.wait(0)
        self._handed_on = False
        return self._rank
