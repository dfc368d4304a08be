"""Queues."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn

from . import _core, _gifts
from ._errors import Error, TimeoutError, UsageError
from ._greenlets import run
from ._job import Batch, Job
from ._messages import Carrier, Dispatch
from ._object import check_range
from ._session import Session
from ._time import deadline_of, time_left


class Queue(Carrier, _gifts.Gift, _core.Queue):
    """A queue of jobs, for a caller or for a worker. See `Space.queue`.

    Delivery is at least once: the job of a worker that dies goes to another, and may be done twice.
    """

    _kind = _core.KIND_QUEUE
    _depth = 0

    def __init__(
        self,
        space: Session,
        name: str,
        flags: int,
        slots: int,
        terms: tuple[int, int],
        grace: float | None,
        giver: int = 0,
    ) -> None:
        super().__init__(space, name, flags)
        self._slots = slots
        self._terms = terms
        self._grace = grace
        self._giver = giver  # the handle that a copy is of
        _gifts.watch()

    def _arguments(self) -> tuple[Any, ...]:
        return self._slots, self._terms, self._grace, self._giver

    def _is_worker(self) -> bool:
        return bool(self._flags & _core.HANDLE_SIGNALER)

    def _is_gift(self, others: list[_gifts.Gift]) -> bool:
        return self._is_worker()

    def _accept(self) -> None:
        self.poll()

    def _open_first(self) -> None:
        self._open_handle(self._slots, self._giver if self._is_worker() else 0, 0, self._terms)
        reference, self._slots = self._set_up(self._grace, self._depth)
        self._giver = reference
        if self._is_worker() and not self._depth:  # one like multiprocessing's goes when dropped
            self._pin()

    def _details(self) -> str:
        return f"{' worker' * self._is_worker()} queued={self.qsize()} slots={self._slots}"

    def poll(self, timeout: float | None = 0) -> bool:
        """Return whether a job is there to take or, if this is no worker, room for a short one."""
        try:
            self._wait(_core.GOAL_JOB if self._is_worker() else _core.GOAL_ROOM, 0, timeout)
        except TimeoutError:
            return False
        return True

    async def poll_async(self, timeout: float | None = None) -> bool:
        """As `poll`, but by default it waits."""
        goal = _core.GOAL_JOB if self._is_worker() else _core.GOAL_ROOM
        return await self._space._dispatcher().wait(self, goal, 0, timeout) is not None

    # ---- Calling ----

    def _refuse_parts(self) -> NoReturn:
        raise UsageError(
            f"the reply from queue {self._name!r} comes in parts; use stream, not call"
        )

    async def _put(self, dispatch: Dispatch, message: object, timeout: float | None) -> None:
        await self._offer(dispatch, self.put, message, timeout)

    async def _next(
        self, dispatch: Dispatch, call: _core.Call, deadline: float | None
    ) -> tuple[list[Any], bool]:
        attempt = functools.partial(call.next, 0)
        return await self._persist(dispatch, attempt, _core.GOAL_REPLY, call.target, deadline)

    async def _call(self, dispatch: Dispatch, message: object, timeout: float | None) -> Any:
        deadline = deadline_of(timeout)
        call = await self._offer(dispatch, self._start_call, message, timeout)
        with contextlib.closing(call):
            await dispatch().wait(self, _core.GOAL_REPLY, call.target, time_left(deadline))
            parts, more = await self._next(dispatch, call, deadline)
        if more:
            self._refuse_parts()
        return parts[0] if parts else None

    async def put_async(self, message: object, timeout: float | None = None) -> None:
        """As `put`. A task that is cancelled has sent nothing."""
        await self._put(self._space._dispatcher, message, timeout)

    async def call_async(self, message: object, timeout: float | None = None) -> Any:
        """As `call`. Cancelling the task cancels the job."""
        return await self._call(self._space._dispatcher, message, timeout)

    def stream(self, message: object, timeout: float | None = None) -> Generator[Any, None, None]:
        """Send a job now, and give the parts of its reply, then the reply itself if there is one.

        `timeout` is for each of those. Closing or dropping the iterator cancels the job.
        """
        if _core.greenlet_library():
            call = self._in_hub("_offer", self._start_call, message, timeout)
        else:
            call = self._start_call(message, timeout)
        parts = self._parts(call, timeout)
        next(parts)  # closing a generator that has not begun would run none of it
        return parts

    def _parts(self, call: _core.Call, timeout: float | None) -> Generator[Any, None, None]:
        with contextlib.closing(call):
            yield None
            more = True
            while more:
                if _core.greenlet_library():
                    parts, more = self._in_hub("_next", call, deadline_of(timeout))
                else:
                    parts, more = call.next(timeout)
                yield from parts

    async def stream_async(
        self, message: object, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]:
        """As `stream`, for `async for`. The job is sent at the first step."""
        dispatch = self._space._dispatcher
        with contextlib.closing(
            await self._offer(dispatch, self._start_call, message, timeout)
        ) as call:
            more = True
            while more:
                parts, more = await self._next(dispatch, call, deadline_of(timeout))
                for part in parts:
                    yield part

    # ---- Working ----

    if TYPE_CHECKING:

        def take(self, timeout: float | None = None) -> Job: ...

    async def _take(self, dispatch: Dispatch, timeout: float | None) -> Job:
        deadline = deadline_of(timeout)
        return await self._persist(dispatch, lambda: self.take(0), _core.GOAL_JOB, 0, deadline)

    async def _get(self, dispatch: Dispatch, timeout: float | None) -> Any:
        deadline = deadline_of(timeout)
        return await self._persist(dispatch, lambda: self.get(0), _core.GOAL_JOB, 0, deadline)

    async def take_async(self, timeout: float | None = None) -> Job:
        """As `take`. A task that is cancelled has taken nothing."""
        return await self._take(self._space._dispatcher, timeout)

    async def get_async(self, timeout: float | None = None) -> Any:
        """As `get`. A task that is cancelled has taken nothing."""
        return await self._get(self._space._dispatcher, timeout)

    async def _gather(
        self,
        take: Callable[[float | None], Awaitable[Job]],
        size: int,
        linger: float,
        timeout: float | None,
    ) -> Batch:
        size = check_range("the size of a batch", size, 1, _core.SLOTS_MOST)
        deadline_of(linger)
        batch = Batch([await take(timeout)])
        deadline = deadline_of(linger)
        try:
            while len(batch) < size:
                batch.append(await take(time_left(deadline)))
        except Error:
            pass  # the next call meets it again
        except BaseException:
            for job in batch:
                job._give_back()
            raise
        return batch

    def take_batch(self, size: int, linger: float = 0, timeout: float | None = None) -> Batch:
        """Wait for one job, and then up to `linger` seconds for more, until there are `size`."""

        async def take(seconds: float | None) -> Job:
            return self.take(seconds)

        return run(self._gather(take, size, linger, timeout))

    async def take_batch_async(
        self, size: int, linger: float = 0, timeout: float | None = None
    ) -> Batch:
        """As `take_batch`. A task that is cancelled has taken nothing."""
        return await self._gather(self.take_async, size, linger, timeout)


_core.repeat_methods(_core.Queue, Queue)
