"""Being chosen to initialise: what onces and buffers share."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
from types import TracebackType
from typing import Any, TypeVar

from . import _core
from ._errors import DeadlockError, Error, Fault, UsageError, describe, encode_reason
from ._events import current_task
from ._object import Closing

A = TypeVar("A", bound="BaseAttempt")
Chosen = tuple[_core.Claim, Fault | None]


async def resolve(result: Any) -> Any:
    """Lets an initialiser be a plain function or a coroutine function."""
    return await result if inspect.isawaitable(result) else result


class Initialised(Closing):
    """The waits for a value, given the library's calls for this kind."""

    _gpu: int | None = None

    def _begin_now(self, timeout: float | None) -> Chosen | None:
        raise NotImplementedError

    def _wait_now(self, timeout: float | None) -> None:
        raise NotImplementedError

    def _fail_now(self, message: bytes | None) -> None:
        raise NotImplementedError

    def _refuse_reentry(self, awaiting: bool) -> None:
        """A blocking wait holds up every task of its thread, and an awaited one only its own."""
        owner = self._space._initialisers.get(self._name)
        if owner is None or owner._thread != threading.get_ident() or owner._target.closed:
            return
        if owner._is_running() and (not awaiting or owner._task in (None, current_task())):
            raise DeadlockError(
                f"this {'task' if awaiting else 'thread'} is itself at work on "
                f"{self._NOUN} {self._name!r}, and cannot wait"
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
        outcome = await self._space._dispatcher(self._gpu).wait(
            self,
            _core.GOAL_BEGIN,
            0,
            timeout,
            lambda late: self._fail_now(None) if late.result else None,
        )
        if outcome is None:
            self._wait_now(0)
        return (self._claim(), outcome.fault) if outcome and outcome.result else None

    async def _await_value_async(self, timeout: float | None) -> None:
        self._refuse_reentry(awaiting=True)
        if not await self._space._dispatcher(self._gpu).wait(self, _core.GOAL_VALUE, 0, timeout):
            self._wait_now(0)


class BaseAttempt:
    """The right to initialise. Leaving its `with` block without publishing fails it."""

    def __init__(self, target: Initialised, chosen: Chosen, sticky: bool) -> None:
        self._target = target
        self._claim, self._owner_died = chosen
        self._sticky = sticky
        self._pid: int | None = os.getpid()  # None once it has ended
        self._thread, self._task = threading.get_ident(), current_task()
        target.space._initialisers[target.name] = self

    @property
    def number(self) -> int:
        """Counts the attempts from 1. It becomes the generation of this one's value."""
        return self._claim.number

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
        with contextlib.suppress(Error):  # a close or a detach has failed it already
            # An interrupt or a cancellation says nothing about whether the next try would work.
            if self._sticky and isinstance(exception, Exception):
                self.fail_for_good(describe(exception))
            else:
                self.fail()

    def __repr__(self) -> str:
        state = "running" if self._is_running() else "ended"
        return (
            f"<shmsync.{type(self).__name__} {self._claim.number} at {self._target.name!r} {state}>"
        )
