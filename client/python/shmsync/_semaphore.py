"""Semaphores, and waiting for several."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _core, _process
from ._buffer import Buffer
from ._errors import ClosedError, Fault, UsageError, encode_reason
from ._gpu import Device, Stream, gpu_of, on_device, on_stream
from ._object import BY_NAME, Closing
from ._session import Session
from ._time import deadline_of, time_left

T = TypeVar("T")


class Semaphore(Closing, _core.Semaphore):
    """A rising count. See `Space.semaphore` and `Space.signaler`.

    Each object has its own cursor, so every process sees every signal. Threads and tasks that share
    one object share its cursor, and each signal goes to one of them.
    """

    _kind = _core.KIND_SEMAPHORE

    def __init__(
        self, space: Session, name: str, flags: int, signalers: int, cursor: int = 0
    ) -> None:
        super().__init__(space, name, flags)
        self._signalers = signalers
        self._signaling = False
        self._spin: float | None = None
        self._gpu: int | None = None
        self._buffer: Buffer | None = None
        self._as_waiter = _core.Handle()
        self.cursor = cursor

    def _open_as(self, signalers: int) -> None:
        self._open_handle(signalers, role=_core.HANDLE_SIGNALER if signalers else 0)
        self._signaling = bool(signalers)
        self._gpu = None
        if self._is_watched():
            self._pin()
        if self._spin is not None:
            self._set_spin(self._spin)

    def _open_first(self) -> None:
        self._open_as(self._signalers)

    def _open_copy(self) -> None:
        self._open_as(0)

    def _promote(self) -> bool:
        """A copy becomes one of the signalers when it acts as one. Returns whether it is one."""
        with _process.mutex:
            self._ensure_open()
            if self._signalers and not self._signaling:
                self._as_waiter = self._share()  # waits may be under way on it
                self._open_first()
            return self._signaling

    def __enter__(self) -> Semaphore:
        self._promote()
        return self

    def _is_watched(self) -> bool:
        counted = self._signaling and self._signalers != _core.ANYONE
        return counted or bool(self._flags & _core.BOUND)

    def _arguments(self) -> tuple[Any, ...]:
        return self._signalers, self.cursor

    def _details(self) -> str:
        role = " signaler" if self._signaling else ""
        return f"{role} value={self.value} cursor={self.cursor}{' broken' * self.broken}"

    @property
    def broken(self) -> bool:
        """Whether it has a `fault`, which is for ever."""
        return self.fault is not None

    @property
    def fault(self) -> Fault | None:
        """What broke or closed it, or ended its space."""
        return self._fault()

    def renew(self) -> None:
        """Move to the successor of a broken or closed semaphore, with the cursor at 0."""
        with _process.mutex:
            try:
                self._ensure_open()
            except ClosedError:  # a copy, whose original has been replaced and is no more
                self._identity = BY_NAME
                self._ensure_open()
                self.cursor = 0
            self._renew()
            self._identity = self._identify()

    def close(self) -> None:
        """Let go of it. When every signaler has come and closed, it is closed for everyone."""
        self._as_waiter._close()
        super().close()

    def abort(self, reason: str = "") -> None:
        """Break it for everyone. Only a signaler or a bound waiter may."""
        self._promote()
        self._abort(encode_reason(reason))

    def set_spin(self, seconds: float) -> None:
        """Make each wait spin that long before it sleeps. It never sleeps with `math.inf`."""
        self._set_spin(seconds)
        self._spin = seconds

    async def wait_async(self, timeout: float | None = None) -> int:
        """As `wait`. A task that is cancelled has taken no signal."""
        deadline = deadline_of(timeout)
        while True:
            signal = self.cursor + 1
            await self.wait_value_async(signal, time_left(deadline))
            if self._take(signal):
                return signal

    async def wait_value_async(self, value: int, timeout: float | None = None) -> None:
        """As `wait_value`."""
        if self.value >= value or not await self._space._dispatcher().wait(
            self, _core.GOAL_COUNT, value, timeout
        ):
            self.wait_value(value, 0)

    def register(self, device: Device = "cuda") -> None:
        """Let the streams of a GPU use it. Register every semaphore before any stream waits."""
        self._promote()
        gpu = gpu_of(device)
        with on_device(gpu):
            self._register()
        self._gpu = gpu

    def _registered_gpu(self) -> int:
        self._ensure_open()
        if self._gpu is None:
            raise UsageError(f"call register() before a stream uses semaphore {self._name!r}")
        return self._gpu

    def signal_stream(self, stream: Stream) -> None:
        """Raise the count by one when the stream's earlier work is done."""
        with on_stream(stream, self._registered_gpu()) as handle:
            self._signal_stream(handle)

    def advance_stream(self, value: int, stream: Stream) -> None:
        """Raise the count to `value` when the stream's earlier work is done."""
        with on_stream(stream, self._registered_gpu()) as handle:
            self._advance_stream(value, handle)

    def wait_stream(self, stream: Stream) -> None:
        """Make the stream wait for the next signal, and move the cursor now."""
        while True:
            signal = self.cursor + 1
            self.wait_value_stream(signal, stream)
            if self._take(signal):
                return

    def wait_value_stream(self, value: int, stream: Stream) -> None:
        """Make the stream wait for `value`. A fault releases it: see `check_stream`."""
        with on_stream(stream, self._registered_gpu()) as handle:
            self._wait_stream(value, handle)
        self._pin()  # a close would cut the stream off, and break the semaphore

    def check_stream(self) -> None:
        """After synchronising: raise the fault if a stream ran on without its signal.

        If a stream still waits, it raises NotFoundError.
        """
        self._check_stream()

    def device_handle(
        self,
        device: Device = "cuda",
        *,
        signals: bool = False,
        buffer: Buffer | None = None,
        offset: int = 0,
    ) -> bytes:
        """Return the bytes of a ``shmsync::device_sem``, to pass to kernels by value.

        With a GPU `buffer`, the count is the 8 bytes at `offset` in it.
        """
        self._promote()
        with on_device(gpu_of(device)):
            if buffer is None:
                return self._device(signals)
            self._buffer = buffer
            return self._device(signals, buffer, offset)


Target = Semaphore | tuple[Semaphore, int]


def _pair(target: Target) -> tuple[Semaphore, int]:
    if isinstance(target, Semaphore):
        return target, target.cursor + 1
    semaphore, value = target
    return semaphore, value


def _take(target: Target, pair: tuple[Semaphore, int]) -> bool:
    return not isinstance(target, Semaphore) or target._take(pair[1])


def wait_any(targets: Iterable[Target], timeout: float | None = None) -> int:
    """Wait for the first of up to 1,024 targets in one space, and return its index.

    A target is a semaphore, whose next signal is then taken, or a semaphore and a value to reach.
    """
    listed = list(targets)
    deadline = deadline_of(timeout)
    while True:
        pairs = tuple(map(_pair, listed))
        index = _core.wait_semaphores(pairs, False, time_left(deadline))
        if _take(listed[index], pairs[index]):
            return index


def _take_all(targets: list[Target], pairs: tuple[tuple[Semaphore, int], ...]) -> bool:
    if tuple(map(_pair, targets)) != pairs:
        return False  # another thread or task took one of the signals
    for target, pair in zip(targets, pairs, strict=True):
        _take(target, pair)
    return True


def wait_all(targets: Iterable[Target], timeout: float | None = None) -> None:
    """Wait for every target, as `wait_any` does for one. A wait that fails takes no signal."""
    listed = list(targets)
    deadline = deadline_of(timeout)
    while True:
        pairs = tuple(map(_pair, listed))
        _core.wait_semaphores(pairs, True, time_left(deadline))
        if _take_all(listed, pairs):
            return


async def _progress(targets: list[Target], deadline: float | None, for_all: bool) -> None:
    """Returns when the wait could be over, or has failed."""
    tasks = [asyncio.create_task(sem.wait_value_async(value)) for sem, value in map(_pair, targets)]
    try:
        until = asyncio.FIRST_EXCEPTION if for_all else asyncio.FIRST_COMPLETED
        await asyncio.wait(tasks, timeout=time_left(deadline), return_when=until)
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # the call that follows raises it again


async def _retry(
    wait: Callable[[list[Target], float], T],
    targets: list[Target],
    timeout: float | None,
    for_all: bool,
) -> T:
    deadline = deadline_of(timeout)
    while True:
        try:
            return wait(targets, 0)
        except TimeoutError:
            if time_left(deadline) == 0:
                raise
        await _progress(targets, deadline, for_all)


async def wait_any_async(targets: Iterable[Target], timeout: float | None = None) -> int:
    """As `wait_any`."""
    return await _retry(wait_any, list(targets), timeout, for_all=False)


async def wait_all_async(targets: Iterable[Target], timeout: float | None = None) -> None:
    """As `wait_all`."""
    await _retry(wait_all, list(targets), timeout, for_all=True)
