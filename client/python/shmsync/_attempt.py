"""Being chosen to initialise: what onces and buffers share."""

from __future__ import annotations

import contextlib
import inspect
import os
import weakref
from types import TracebackType
from typing import Any, TypeVar

from . import _core
from ._dispatch import current_caller
from ._errors import DeadlockError, Error, Fault, UsageError, describe, encode_reason
from ._object import Closing
from ._session import Session

A = TypeVar("A", bound="BaseAttempt")
Chosen = tuple[_core.Tenure, Fault | None]

# The latest attempt that each member of this process has made at each name.
_initialisers: weakref.WeakValueDictionary[tuple[Session, str], BaseAttempt]
_initialisers = weakref.WeakValueDictionary()


async def resolve(result: Any) -> Any:
    """Lets an initialiser be a plain function or a coroutine function."""
    return await result if inspect.isawaitable(result) else result


class Initialised(Closing):
    """The waits for a value, given the library's calls for this kind."""

    _CAN_OWN = True
    _gpu: int | None = None

    def _keep_for(self, threads: set[int]) -> bool:
        owner = _initialisers.get((self._space, self._name))
        known = owner is not None and owner._target is self and owner._is_running()
        return self._is_initialising() and (
            not owner or not known or owner._caller.thread in threads
        )

    def _begin_now(self, timeout: float | None) -> Chosen | None:
        raise NotImplementedError

    def _wait_now(self, timeout: float | None) -> None:
        raise NotImplementedError

    def _fail_now(self, message: bytes | None) -> None:
        raise NotImplementedError

    def _refuse_reentry(self, awaiting: bool) -> None:
        owner = _initialisers.get((self._space, self._name))
        if owner is None or owner._target.closed or not owner._is_running():
            return
        if current_caller().holds_up(owner._caller, awaiting):
            raise DeadlockError(
                f"this {'task' if awaiting else 'thread'} is itself at work on "
                f"{self._title()}, and cannot wait"
            )

    def _choose(self, timeout: float | None) -> Chosen | None:
        """Returns None once there is a value. Otherwise the caller now owns an attempt."""
        self._refuse_reentry(awaiting=False)
        return self._begin_now(timeout)

    def _await_value(self, timeout: float | None) -> None:
        self._refuse_reentry(awaiting=False)
        self._wait_now(timeout)

    async def _choose_async(self, timeout: float | None) -> Chosen | None:
        self._refuse_reentry(awaiting=True)
        outcome = await self._space._dispatcher(self._gpu).wait(self, _core.GOAL_BEGIN, 0, timeout)
        if outcome is None:
            return self._begin_now(0)
        return (self._tenure(), outcome.fault) if outcome.result else None

    async def _await_value_async(self, timeout: float | None) -> None:
        self._refuse_reentry(awaiting=True)
        if not await self._space._dispatcher(self._gpu).wait(self, _core.GOAL_VALUE, 0, timeout):
            self._wait_now(0)


class BaseAttempt:
    """The right to initialise. Leaving its `with` block without publishing fails it."""

    def __init__(self, target: Initialised, chosen: Chosen, sticky: bool) -> None:
        self._target = target
        self._tenure, self._owner_died = chosen
        self._sticky = sticky
        self._pid: int | None = os.getpid()  # None once it has ended
        self._caller = current_caller()
        _initialisers[target._space, target.name] = self

    @property
    def number(self) -> int:
        """Counts the attempts from 1. It becomes the generation of this one's value."""
        return self._tenure.number

    @property
    def owner_died(self) -> Fault | None:
        """Set if the attempt before this one ended in a death, and so may have left a mess."""
        return self._owner_died

    def _is_running(self) -> bool:
        return self._pid == os.getpid()

    def _check_running(self) -> None:
        if not self._is_running():
            raise UsageError(f"this attempt at {self._target.name!r} has ended, or is the parent's")

    def _finish(self) -> None:
        self._pid = None

    def _end(self, message: bytes | None) -> None:
        self._check_running()
        self._target._fail_now(message)
        self._finish()

    def fail(self) -> None:
        """Give up, and let the next caller try."""
        self._end(None)

    def fail_for_good(self, message: str) -> None:
        """Give up, and have every caller get an InitFailedError with `message`."""
        self._end(encode_reason(message))

    def __enter__(self: A) -> A:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if not self._is_running():
            return
        with contextlib.suppress(Error):  # it has been closed, or its member has left
            # An interrupt or a cancellation says nothing about whether the next try would work.
            if self._sticky and isinstance(exception, Exception):
                self.fail_for_good(describe(exception))
            else:
                self.fail()
        if self._target._space.closed:
            self._target._leave_space()

    def __repr__(self) -> str:
        state = "running" if self._is_running() else "ended"
        return f"<shmsync.{type(self).__name__} {self.number} at {self._target.name!r} {state}>"
