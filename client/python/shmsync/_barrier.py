"""Barriers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _core, _process
from ._errors import BusyError, Fault, encode_reason
from ._object import BY_NAME, Closing

if TYPE_CHECKING:
    from ._space import Space


class Barrier(Closing, _core.Barrier):
    """A reusable meeting point of processes. See `Space.barrier`.

    Threads and tasks that share one object share its rank, and so one arrival.
    """

    _NOUN = "barrier"

    def __init__(self, space: Space, name: str, flags: int, parties: int) -> None:
        super().__init__(space, name, flags)
        self._parties = parties
        self._rank = 0
        self._looker = _core.Barrier()

    def _open_rank(self, rank: int) -> None:
        self._rank = rank
        self._open_kind(_core.KIND_BARRIER, self._parties, rank)
        self._looker = _core.Barrier()
        self._pin()

    def _open_first(self) -> None:
        start = os.getpid()  # so that processes do not all try the same ranks first
        for step in range(self._parties):
            try:
                return self._open_rank((start + step) % self._parties)
            except BusyError:
                continue
        raise BusyError(f"all {self._parties} ranks of barrier {self._name!r} are taken")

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
        self._looker, self._identity = looker, looker._identify()
        self._flags &= ~_core.RENEW

    def _onlooker(self) -> _core.Barrier:
        """A handle to look through, for a process that has no rank and may never need one."""
        with _process.mutex:
            if self._is_open or self.closed:
                return self
            if not self._looker._is_open:
                self._look(self._flags, self._identity)
            return self._looker

    def close(self) -> None:
        """Let go of it. If this process has a rank, that closes it for every rank."""
        self._looker = _core.Barrier()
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
        """Whether it has a `fault`."""
        return self.fault is not None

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

    async def wait_async(self, timeout: float | None = None) -> int:
        """As `wait`. After a cancellation too the rank stays arrived, and the next call resumes."""
        rank = self.rank
        if self._take_owed() or await self._space._dispatcher().wait(
            self, _core.GOAL_ROUND, 0, timeout, lambda _: self._owe()
        ):
            return rank
        return self.wait(0)
