"""Messages: what is sent for an object, and the waits that channels and queues have in common."""

from __future__ import annotations

import copyreg
import ctypes
import functools
import importlib
import itertools
import pickle
import struct
import sys
import types
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from . import _core
from ._dispatch import Dispatcher
from ._errors import TimeoutError
from ._greenlets import run
from ._object import Closing
from ._time import deadline_of, time_left

T = TypeVar("T")
Dispatch = Callable[[], Dispatcher]

_PROTOCOL = 5
_WORTH_A_PIECE = 1024  # bytes; a smaller buffer stays inside the pickle
_WORTH_KEEPING = 16384  # bytes; after a longer pickle, the pickler's memo is slow to clear
_REDUCERS = vars(copyreg)["dispatch_table"]


# ---- Packing ----


class Packed(NamedTuple):
    """A message that is ready to send, and is sent as it is."""

    form: int
    pieces: list[Any]

    @property
    def size(self) -> int:
        return sum(len(piece) for piece in self.pieces)


def _tensor(data: Any, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    """Messages name this function, so it keeps its name and its module."""
    flat = importlib.import_module("torch").frombuffer(data, dtype=dtype)
    return flat.reshape(shape).detach().requires_grad_(requires_grad)


def _reduce_tensor(tensor: Any) -> Any:
    """PyTorch's own pickle would copy a host tensor twice more, and with all its storage."""
    plain = tensor.layout == sys.modules["torch"].strided and not tensor.is_nested
    special = tensor.is_quantized or vars(tensor)
    if not (plain and tensor.is_cpu and tensor.numel()) or special:
        return tensor.__reduce_ex__(_PROTOCOL)
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    data: Any = (ctypes.c_char * (dense.numel() * dense.element_size())).from_address(
        dense.data_ptr()
    )
    data.tensor = dense
    return _tensor, (
        pickle.PickleBuffer(data),
        dense.dtype,
        tuple(dense.shape),
        tensor.requires_grad,
    )


class _Packer:
    """Making a pickler costs more than pickling a small message does, so they are used again."""

    def __init__(self) -> None:
        self.written: list[Any] = []
        self.buffers: list[memoryview] = []
        self.table: dict[Any, Any] = {}
        file = types.SimpleNamespace(write=self.written.append)
        self.pickler = pickle.Pickler(
            file, _PROTOCOL, buffer_callback=functools.partial(_keep_inside, self.buffers)
        )
        self.pickler.dispatch_table = self.table

    def pack(self, message: object) -> Packed:
        self.table.update(_REDUCERS)
        self.table[getattr(sys.modules.get("torch"), "Tensor", None)] = _reduce_tensor
        self.pickler.dump(message)
        data = b"".join(self.written)
        if self.buffers:
            sizes = len(data), *map(len, self.buffers)
            header = struct.pack(f"{len(sizes) + 1}Q", len(sizes), *sizes)
            return Packed(_core.FORM_PIECES, [header, data, *self.buffers])
        if len(data) < _WORTH_KEEPING:
            self.pickler.clear_memo()
            self.written.clear()
            _packers.append(self)
        return tuple.__new__(Packed, (_core.FORM_PICKLE, [data]))


_packers: list[_Packer] = []  # one is taken out while it is in use, since pickling can send


def _keep_inside(buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    raw = buffer.raw()
    if len(raw) >= _WORTH_A_PIECE:
        buffers.append(raw)
    return len(raw) < _WORTH_A_PIECE


def pack(message: object) -> Packed:
    """Pieces follow their count and their sizes, as 64-bit numbers. The first is the pickle."""
    if type(message) is Packed:
        return message
    if type(message) is bytes:
        return Packed(_core.FORM_BYTES, [message])
    if isinstance(message, memoryview):
        flat = message.c_contiguous and message.nbytes
        return Packed(
            _core.FORM_BYTES, [pickle.PickleBuffer(message).raw() if flat else bytes(message)]
        )
    try:
        packer = _packers.pop()
    except IndexError:
        packer = _Packer()
    return packer.pack(message)


def split(lent: memoryview) -> list[bytearray]:
    """Copies each piece into memory of its own, which an array then uses as it is."""
    with lent:
        try:
            (count,) = struct.unpack_from("Q", lent)
            ends = [
                *itertools.accumulate(
                    struct.unpack_from(f"{count}Q", lent, 8), initial=8 + 8 * count
                )
            ]
        except struct.error:
            return [bytearray()]  # which fails to unpickle, once the message has been taken
        return [bytearray(lent[start:end]) for start, end in itertools.pairwise(ends)]


def unpack(pieces: list[bytearray]) -> Any:
    return pickle.loads(pieces[0], buffers=pieces[1:])


_core.set_packers(pack, split, pickle.loads, unpack)


# ---- Waiting ----


class Carrier(Closing):
    """A channel or a queue.

    The library's pollable waits take nothing. So each awaitable method tries its call with no
    timeout, and waits in between. It is written once, for asyncio's dispatcher and for a hub's.
    """

    _cancel: Callable[[bool], None]
    _cancelled = False

    def cancel(self) -> None:
        """Make this object's waits, present and future, raise CancelledError. Any thread may."""
        self._cancelled = True
        self._cancel(True)

    def cancel_clear(self) -> None:
        """Let its new waits work again."""
        self._cancelled = False
        self._cancel(False)

    def _check_deadlock(self) -> None:
        """Raises if this task or greenlet is about to wait for itself."""

    async def _persist(
        self,
        dispatch: Dispatch,
        attempt: Callable[[], T],
        goal: int,
        target: int,
        deadline: float | None,
    ) -> T:
        while True:
            try:
                return attempt()
            except TimeoutError:
                if time_left(deadline) == 0:
                    raise
            self._check_deadlock()
            await dispatch().wait(self, goal, target, time_left(deadline))

    def _offer(
        self,
        dispatch: Dispatch,
        send: Callable[[Packed, float], T],
        message: object,
        timeout: float | None,
    ) -> Coroutine[Any, Any, T]:
        """Runs `send` when there is room."""
        deadline, packed = deadline_of(timeout), pack(message)
        return self._persist(
            dispatch, lambda: send(packed, 0), _core.GOAL_ROOM, packed.size, deadline
        )

    def _in_hub(self, method: str, *arguments: Any) -> Any:
        """The extension module calls this in place of a wait that would hold up other greenlets."""
        waiting: Coroutine[Any, Any, Any] = getattr(self, method)(
            self._space._hub_dispatcher, *arguments
        )
        return run(waiting)
