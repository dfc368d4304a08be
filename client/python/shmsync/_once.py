"""Onces."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import pickle
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from . import _core
from ._arrays import Layout, span_of
from ._attempt import BaseAttempt, Chosen, Initialised, resolve
from ._errors import Fault, InitFailedError, NotFoundError, UsageError
from ._gpu import Device, collect, gpu_of, on_device
from ._loans import Loan
from ._memory import Memory

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Bytes are stored as they are, so that C can read and write them. Anything else follows this mark.
_PICKLED = b"\x93shmsync-pickle\0"
_PICKLE_PROTOCOL = 5


def _encode(value: object) -> bytes:
    if type(value) is bytes and not value.startswith(_PICKLED):
        return value
    return _PICKLED + pickle.dumps(value, _PICKLE_PROTOCOL)


def _decode(stored: bytes) -> Any:
    return pickle.loads(stored[len(_PICKLED) :]) if stored.startswith(_PICKLED) else stored


class Attempt(BaseAttempt):
    """The right to make a once's value. Leaving its `with` block without publishing fails it."""

    _target: Once

    def publish(self, value: object = None, *, bound: bool = False) -> None:
        """Share bytes, or anything that pickles to 4 KiB.

        A `bound` value is dropped when this process closes the once, or dies.
        """
        self._check_running()
        self._target._publish(_encode(value), bound)
        self._finish()
        if bound:
            self._target._pin()

    def publish_gpu(self, array: Any, device: Device = None) -> None:
        """Share the memory of a GPU tensor or array, or an (address, size), bound to this process.

        It must come from cudaMalloc. This first waits for all work on its GPU. The storage is kept
        until the once is closed or published again, and every importer has unmapped it or died.
        """
        self._check_running()
        once = self._target
        if isinstance(array, tuple):
            (address, size), gpu, metadata, storage = array, "cuda", b"", None
        elif span := span_of(array):
            address, size, metadata = span.address, span.size, span.layout.encode()
            gpu, storage = f"cuda:{span.gpu}", span.storage
        else:
            raise TypeError(f"{type(array).__name__} is not an array on a GPU, or (address, size)")

        once._lend(Loan(once, self.number, (array, storage)))
        try:
            with on_device(gpu_of(gpu if device is None else device)):
                once._publish_gpu(address, size, metadata)
        except BaseException:
            once._lend(None)
            raise
        self._finish()
        once._pin()


class Once(Initialised, _core.Once):
    """A small value that one process makes and all read. See `Space.once`.

    As a decorator it makes the function run in one process, once. Every call then returns that
    result, whatever its arguments.
    """

    _kind = _core.KIND_ONCE
    _loan: Loan | None = None
    _has_mapped = False
    _cached: tuple[int, bytes, Any] = (0, b"", None)

    def _begin_now(self, timeout: float | None) -> Chosen | None:
        return self._begin(timeout)

    def _wait_now(self, timeout: float | None) -> None:
        self._wait(timeout)

    def _fail_now(self, message: bytes | None) -> None:
        return self._fail() if message is None else self._fail(message)

    def _details(self) -> str:
        return f" generation={self.generation}"

    def close(self) -> None:
        """Let go of it. That fails this object's attempt, and drops a value bound to it."""
        super().close()
        self._lend(None)
        if self._has_mapped:
            collect()

    def _lend(self, loan: Loan | None) -> None:
        old, self._loan = self._loan, loan
        if old:
            old.end()

    def _read(self) -> tuple[Any] | None:
        generation, stored = self._get()
        if not generation:
            return None
        cached = self._cached
        if cached[:2] != (generation, stored):
            cached = self._cached = (generation, stored, _decode(stored))
        return (cached[2],)

    def get(self) -> Any:
        """Return the value without waiting, or raise NotFoundError."""
        found = self._read()
        if found is None:
            raise NotFoundError(f"once {self._name!r} has no value yet; call it, or wait for it")
        return found[0]

    def begin(self, timeout: float | None = None) -> Attempt | None:
        """Return None once there is a value, or an Attempt if the work is this caller's."""
        chosen = self._choose(timeout)
        return chosen and Attempt(self, chosen, sticky=False)

    async def begin_async(self, timeout: float | None = None) -> Attempt | None:
        """As `begin`."""
        chosen = await self._choose_async(timeout)
        return chosen and Attempt(self, chosen, sticky=False)

    def wait(self, timeout: float | None = None) -> Any:
        """Return the value, without ever being chosen to make it.

        If the initialiser dies and nobody waits to take over, this raises PeerDiedError, once.
        """
        while (found := self._read()) is None:
            self._await_value(timeout)
        return found[0]

    async def wait_async(self, timeout: float | None = None) -> Any:
        """As `wait`."""
        while (found := self._read()) is None:
            await self._await_value_async(timeout)
        return found[0]

    def call(
        self,
        init: Callable[[], T],
        *,
        timeout: float | None = None,
        sticky: bool = False,
        bound: bool = False,
    ) -> T:
        """Return the value, and first run `init` to make it if this caller is chosen.

        An exception in `init` reaches this caller, and the next one tries. With `sticky`, others
        get an InitFailedError with its text instead. `bound` is as for `Attempt.publish`.
        """
        while (found := self._read()) is None:
            if chosen := self._choose(timeout):
                with Attempt(self, chosen, sticky) as attempt:
                    attempt.publish(init(), bound=bound)
        return cast(T, found[0])

    async def call_async(
        self,
        init: Callable[[], Awaitable[T] | T],
        *,
        timeout: float | None = None,
        sticky: bool = False,
        bound: bool = False,
    ) -> T:
        """As `call`. `init` may be a coroutine function."""
        while (found := self._read()) is None:
            if chosen := await self._choose_async(timeout):
                with Attempt(self, chosen, sticky) as attempt:
                    attempt.publish(await resolve(init()), bound=bound)
        return cast(T, found[0])

    def __call__(self, function: F) -> F:
        """Decorate a function or a coroutine function."""

        @functools.wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            return self.call(functools.partial(function, *args, **kwargs))

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await self.call_async(functools.partial(function, *args, **kwargs))

        return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)

    def reset(
        self, generation: int | None = None, clean_up: Callable[[Any], object] | None = None
    ) -> bool:
        """Withdraw a generation, by default the present one, and return whether this caller did.

        Only that caller's `clean_up` is given the value, and the next attempt waits for it.
        """
        return self._reset(
            self.generation if generation is None else generation,
            lambda stored: clean_up(_decode(stored)) if clean_up else None,
        )

    def replace(self, value: object, generation: int | None = None) -> bool:
        """Publish `value` in one step: no reader finds none, and nobody initialises it afresh.

        With a `generation`, replace only that one, and return whether it was still there.
        """
        stored = _encode(value)
        if generation is not None:
            return self._replace(generation, stored)
        while not ((present := self.generation) and self._replace(present, stored)):
            with contextlib.suppress(InitFailedError):  # that has a generation, and is replaced
                if attempt := self.begin():
                    with attempt:
                        attempt.publish(value)
                    break
        return True

    def wait_dropped(self, generation: int, timeout: float | None = None) -> Fault | None:
        """Wait until `generation` is no longer published. Return the fault, if a death did it."""
        return self._wait_dropped(generation, timeout)

    async def wait_dropped_async(
        self, generation: int, timeout: float | None = None
    ) -> Fault | None:
        """As `wait_dropped`."""
        outcome = await self._space._dispatcher().wait(self, _core.GOAL_DROP, generation, timeout)
        return outcome.fault if outcome else self.wait_dropped(generation, 0)

    def _import(self, device: Device) -> tuple[Memory, bytes]:
        """Each mapping has a handle of its own, whose record tells the owner that it is there."""
        gpu = gpu_of(device)
        collect()
        self._has_mapped = True
        handle, memory = _core.Once(), Memory()
        handle._open(self._space, self._kind, self._name, self._flags, 0, 0, self._identify())
        with on_device(gpu):
            return memory, handle._map_gpu(memory, gpu)

    def map_gpu(self, device: Device = "cuda") -> Memory:
        """Map the bytes that `Attempt.publish_gpu` shared, while the result or a view of it lives.

        Delete those when `wait_dropped` returns, and then close the once, which unmaps them.
        """
        return self._import(device)[0]

    def map_tensor(self, device: Device = "cuda") -> Any:
        """As `map_gpu`, but return a PyTorch tensor or CuPy array like the one that was shared."""
        memory, metadata = self._import(device)
        if not metadata:
            raise UsageError(f"once {self._name!r} shares bytes without a shape; use map_gpu()")
        return memory._array(Layout(**json.loads(metadata)))
