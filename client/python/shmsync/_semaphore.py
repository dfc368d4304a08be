"""Semaphores, and waiting for several."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _core, _process
from ._buffer import Buffer
from ._dispatch import Dispatcher, Outcome, Waiter
from ._errors import BrokenError, ClosedError, Error, Fault, UsageError, encode_reason
from ._gpu import Device, Stream, gpu_of, on_device, on_stream
from ._greenlets import run
from ._object import BY_NAME, Closing
from ._session import Session
from ._time import deadline_of, time_left

T = TypeVar("T")

_AT_THE_FRONT = Outcome(0, 0, None)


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
        self._lines: dict[Dispatcher, OrderedDict[Waiter, int]] = {}  # each with its target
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

    def _take_next(self) -> int | None:
        while self.value >= (signal := self.cursor + 1):
            self.wait_value(signal, 0)  # which fails if the member is cancelled
            if self._take(signal):
                return signal
        return None

    async def _wait_in_line(self, dispatcher: Dispatcher, deadline: float | None) -> int:
        """The kth in line waits for the kth signal from now, so that one signal wakes one waiter.

        Those who give up leave gaps, which each waiter closes when it comes to the front.
        """
        line, waiter = self._lines.setdefault(dispatcher, OrderedDict()), Waiter(dispatcher)
        identity = self._identity
        try:
            line[waiter] = 0
            while True:
                place = 1 if next(iter(line)) is waiter else len(line)
                line[waiter] = target = self.cursor + place
                waiter.start(self, _core.GOAL_COUNT, target)
                try:
                    woken = await waiter.next(deadline)
                except BrokenError:  # a signal that was sent before the fault comes first
                    if self._identity == identity and (signal := self._take_next()):
                        return signal
                    raise
                waiter.cancel()
                if signal := self._take_next() if woken else self.wait(0):
                    return signal
        finally:
            waiter.cancel()
            line.pop(waiter, None)
            if not line:
                del self._lines[dispatcher]
            elif line[first := next(iter(line))] > self.cursor + 1:
                first.report(_AT_THE_FRONT)

    def _wait_in_hub(self, seconds: float) -> int:
        self._ensure_open()
        return run(self._wait_in_line(self._space._hub_dispatcher(), deadline_of(seconds)))

    async def wait_async(self, timeout: float | None = None) -> int:
        """As `wait`. A task that is cancelled has taken no signal."""
        deadline = deadline_of(timeout)
        return self._take_next() or await self._wait_in_line(self._space._dispatcher(), deadline)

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
    if timeout != 0 and _core.greenlet_library():
        return run(_retry(wait_any, listed, timeout, Session._hub_dispatcher))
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
    if timeout != 0 and _core.greenlet_library():
        return run(_retry(wait_all, listed, timeout, Session._hub_dispatcher))
    deadline = deadline_of(timeout)
    while True:
        pairs = tuple(map(_pair, listed))
        _core.wait_semaphores(pairs, True, time_left(deadline))
        if _take_all(listed, pairs):
            return None


async def _progress(
    dispatcher: Dispatcher, targets: list[Target], deadline: float | None, for_all: bool
) -> None:
    """Returns when the wait could be over."""
    with Waiter(dispatcher) as waiter:
        for semaphore, value in map(_pair, targets):
            waiter.start(semaphore, _core.GOAL_COUNT, value)
        for _ in range(len(targets) if for_all else 1):
            if not await waiter.next(deadline):
                break


async def _retry(
    wait: Callable[[list[Target], float], T],
    targets: list[Target],
    timeout: float | None,
    dispatcher_of: Callable[[Session], Dispatcher],
) -> T:
    deadline = deadline_of(timeout)
    failure = None
    while True:
        try:
            return wait(targets, 0)
        except TimeoutError:
            if failure:
                raise failure from None
            if time_left(deadline) == 0:
                raise
        try:
            dispatcher = dispatcher_of(_pair(targets[0])[0]._space)
            await _progress(dispatcher, targets, deadline, for_all=wait is wait_all)
        except Error as error:  # another target may have fired before it
            failure = error


async def wait_any_async(targets: Iterable[Target], timeout: float | None = None) -> int:
    """As `wait_any`."""
    return await _retry(wait_any, list(targets), timeout, Session._dispatcher)


async def wait_all_async(targets: Iterable[Target], timeout: float | None = None) -> None:
    """As `wait_all`."""
    await _retry(wait_all, list(targets), timeout, Session._dispatcher)
