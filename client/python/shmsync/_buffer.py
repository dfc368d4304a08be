"""Buffers."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable
from typing import Any

from . import _core, _process, _tensors, _views
from ._attempt import BaseAttempt, Chosen, Initialised, resolve
from ._errors import ClosedError, Error, UsageError
from ._gpu import collect, on_device
from ._greenlets import Reports
from ._memory import Memory, Shape
from ._session import Session, Terms, sessions
from ._tensors import Framework, Tensors


class Draft(BaseAttempt):
    """The right to fill a buffer. Leaving its `with` block without publishing fails it."""

    _target: Buffer
    _memory: Memory | None = None

    def allocate(self, size: int) -> Memory:
        """Reserve `size` zeroed bytes to fill."""
        self._check_running()
        buffer = self._target
        memory = Memory()
        buffer._collect()
        with on_device(buffer._gpu):
            buffer._allocate(memory, buffer._place(), size)
        _views.track(memory, buffer.name)
        self._memory = memory
        buffer._draft = weakref.ref(memory)
        return memory

    def publish(self, metadata: bytes = b"") -> None:
        """Share what was allocated, with up to 4 KiB of metadata."""
        self._check_running()
        buffer, memory, metadata = self._target, self._memory, bytes(memoryview(metadata))
        with on_device(buffer._gpu):
            buffer._publish(memory, metadata)
        assert memory is not None
        buffer._mark_published(memory, self.number)
        if buffer._gpu is not None:  # it stays at its address, which must have one Memory
            buffer._mapped = (memory, metadata, self.number)
        self._finish()

    def _finish(self) -> None:
        super()._finish()
        self._memory = self._target._draft = None


class Buffer(Initialised, _core.Buffer):
    """Host or GPU memory that one process fills and all map. See `Space.buffer`.

    Once it is mapped it supports `len`, DLPack and, on the host, the buffer protocol. Views keep
    the memory mapped and the buffer open, also after `close`.
    """

    def __init__(self, space: Session, name: str, flags: int, gpu: int | None) -> None:
        super().__init__(space, name, flags)
        self._kind = _core.KIND_BUFFER if gpu is None else _core.KIND_GPU_BUFFER
        self._gpu = gpu
        self._draft: weakref.ref[Memory] | None = None
        self._mapped: tuple[Memory, bytes, int] | None = None

    def _arguments(self) -> tuple[Any, ...]:
        return (self._gpu,)

    def _place(self) -> int:
        return _core.ON_HOST if self._gpu is None else self._gpu

    def _collect(self) -> None:
        if self._gpu is not None:
            collect()

    def _forget_parent(self) -> None:
        self._draft = None
        if self._gpu is not None:
            self._mapped = None

    def _reports_in_hub(self, goal: int, target: int, seconds: float) -> Reports:
        self._ensure_open()
        return self._space._hub_dispatcher(self._gpu).reports(self, goal, target, seconds)

    def _begin_now(self, timeout: float | None) -> Chosen | None:
        with on_device(self._gpu):
            return self._begin(timeout)

    def _wait_now(self, timeout: float | None) -> None:
        with on_device(self._gpu):
            self._wait(timeout)

    def _fail_now(self, message: bytes | None) -> None:
        draft, self._draft = self._draft, None
        self._discard(None if draft is None else draft())
        _views.forget_unmapped()
        with on_device(self._gpu):
            self._fail(*(() if message is None else (message,)))
        self._collect()

    def _details(self) -> str:
        return " unmapped" if self._mapped is None else f" {self._mapped[0]._summary()}"

    def close(self) -> None:
        """Let go of it, once its last view is deleted. An attempt under way fails now."""
        if self._draft is not None:  # a view of it would put off the close, and so the failure
            with contextlib.suppress(Error):
                self._fail_now(None)
        self._mapped = None
        super().close()
        self._collect()

    def _mark_published(self, whole: Memory, generation: int) -> None:
        space = self._space
        where = (space.dir, space.name, self._name, self._identity)
        reference = _views.Reference(*where, generation, self._gpu, not whole.readonly)
        _views.mark_published(whole, reference, _map, space.label, space._terms.connect_timeout)

    def _view(self) -> tuple[Memory, bytes, int]:
        mapped = self._mapped
        if mapped is None:
            self._collect()
            self._wait_now(0)
            with _process.mutex:
                if (mapped := self._mapped) is None:
                    memory = Memory()
                    metadata, generation = self._map(memory, self._place())
                    _views.track(memory, self._name)
                    self._mark_published(memory, generation)
                    mapped = self._mapped = (memory, metadata, generation)
        return mapped

    @property
    def memory(self) -> Memory:
        """The published bytes. If there are none yet, this raises TimeoutError at once."""
        return self._view()[0]

    @property
    def buf(self) -> memoryview:
        """The same as a memoryview, as `multiprocessing.shared_memory.SharedMemory` has it."""
        return memoryview(self.memory)

    @property
    def size(self) -> int:
        """How many bytes there are."""
        return len(self.memory)

    @property
    def metadata(self) -> bytes:
        """What was published with them."""
        return self._view()[1]

    @property
    def generation(self) -> int:
        """The number of the attempt that filled them."""
        return self._view()[2]

    def numpy(self, dtype: Any = "uint8", shape: Shape = None, offset: int = 0) -> Any:
        """As `Memory.numpy`."""
        return self.memory.numpy(dtype, shape, offset)

    def torch(self, dtype: Any = "uint8", shape: Shape = None, offset: int = 0) -> Any:
        """As `Memory.torch`."""
        return self.memory.torch(dtype, shape, offset)

    def __len__(self) -> int:
        return self.size

    def __bool__(self) -> bool:
        return True

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.memory.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return self.memory.__dlpack__(**options)

    def _draft_for(self, timeout: float | None, sticky: bool) -> Draft | None:
        chosen = None if self._mapped else self._choose(timeout)
        return chosen and Draft(self, chosen, sticky)

    async def _draft_for_async(self, timeout: float | None, sticky: bool) -> Draft | None:
        chosen = None if self._mapped else await self._choose_async(timeout)
        return chosen and Draft(self, chosen, sticky)

    def begin(self, timeout: float | None = None) -> Draft | None:
        """Return None once it is published, or a Draft if the work is this caller's."""
        return self._draft_for(timeout, sticky=False)

    async def begin_async(self, timeout: float | None = None) -> Draft | None:
        """As `begin`."""
        return await self._draft_for_async(timeout, sticky=False)

    def wait(self, timeout: float | None = None) -> Memory:
        """Return the published bytes, without ever being chosen to fill them."""
        if not self._mapped:
            self._await_value(timeout)
        return self.memory

    async def wait_async(self, timeout: float | None = None) -> Memory:
        """As `wait`."""
        if not self._mapped:
            await self._await_value_async(timeout)
        return self.memory

    def _of_size(self, size: int) -> Memory:
        if self.size != size:
            raise UsageError(
                f"buffer {self._name!r} has {self.size} bytes, not {size}; use the same size "
                "everywhere, or unlink it"
            )
        return self.memory

    def create(
        self,
        size: int,
        fill: Callable[[Memory], object] | None = None,
        *,
        metadata: bytes = b"",
        timeout: float | None = None,
        sticky: bool = False,
    ) -> Memory:
        """Return its `size` bytes, and first make them and run `fill` if this caller is chosen.

        Exceptions and `sticky` are as for `Once.call`.
        """
        if draft := self._draft_for(timeout, sticky):
            with draft:
                memory = draft.allocate(size)
                if fill is not None:
                    fill(memory)
                draft.publish(metadata)
        return self._of_size(size)

    async def create_async(
        self,
        size: int,
        fill: Callable[[Memory], object] | None = None,
        *,
        metadata: bytes = b"",
        timeout: float | None = None,
        sticky: bool = False,
    ) -> Memory:
        """As `create`. `fill` may be a coroutine function."""
        if draft := await self._draft_for_async(timeout, sticky):
            with draft:
                memory = draft.allocate(size)
                if fill is not None:
                    await resolve(fill(memory))
                draft.publish(metadata)
        return self._of_size(size)

    def tensors(
        self,
        load: Callable[[], Tensors] | None = None,
        *,
        framework: Framework | None = None,
        timeout: float | None = None,
        sticky: bool = False,
    ) -> dict[str, Any]:
        """Return views of a dict of tensors. See `Space.tensors`."""
        _tensors.check_framework(framework)
        if load is None:
            self.wait(timeout)
        elif draft := self._draft_for(timeout, sticky):
            with draft:
                draft.publish(_tensors.store(load(), draft.allocate))
        return _tensors.views(self._name, self.memory, self.metadata, framework)

    async def tensors_async(
        self,
        load: Callable[[], Any] | None = None,
        *,
        framework: Framework | None = None,
        timeout: float | None = None,
        sticky: bool = False,
    ) -> dict[str, Any]:
        """As `tensors`. `load` may be a coroutine function. The copy runs on the event loop."""
        _tensors.check_framework(framework)
        if load is None:
            await self.wait_async(timeout)
        elif draft := await self._draft_for_async(timeout, sticky):
            with draft:
                draft.publish(_tensors.store(await resolve(load()), draft.allocate))
        return _tensors.views(self._name, self.memory, self.metadata, framework)


def _map(reference: _views.Reference, sender: str, timeout: float) -> Memory:
    """A process that is no member only visits: as one it would keep the space until it ends."""
    with contextlib.ExitStack() as visit:
        for space in list(sessions):
            same = (space.dir, space.name) == (reference.dir, reference.space)
            if same and space._is_open and not space._terms.observer:
                break
        else:
            label = _process.as_label(f"{sender}/view")
            terms = Terms(
                "", b"", label, observer=True, spin=None, connect_timeout=timeout, linger=None
            )
            space = Session(terms)
            space._join(reference.space, os.fsencode(reference.dir), label, 0)
            visit.callback(space.detach)
        flags = _core.WRITABLE if reference.writable else 0
        buffer = Buffer(space, reference.name, flags, reference.gpu)
        buffer._identity = reference.identity
        with buffer:
            buffer._wait_now(timeout)
            if buffer.generation != reference.generation:
                raise ClosedError(f"buffer {buffer.name!r} was lost, and has been made anew")
            if reference.gpu is not None:  # reading and writing it take an attachment
                weakref.finalize(buffer.memory, visit.pop_all().close)
            return buffer.memory
