"""Passing views to other processes as references to their buffer.

A `Memory` pickles as one always. An array or a tensor does so only in `multiprocessing`, because
other pickles may go to disk. It is known by its address, whatever it was derived from.
"""

from __future__ import annotations

import bisect
import importlib
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from . import _process
from ._errors import Error, UsageError
from ._memory import Memory, torch_span

# Whole buffers and drafts by address. `_starts` is only ever replaced, so readers take no lock.
_wholes: dict[int, weakref.ref[Memory]] = {}
_starts: list[int] = []
_published: weakref.WeakValueDictionary[Reference, Memory] = weakref.WeakValueDictionary()

# The top bytes of entries of /proc/self/pagemap whose page is absent, or is the file's own.
_UNWRITTEN = bytes(top for top in range(256) if top & 0x20 or not top & 0xC0)
_PAGEMAP_STEP = 1 << 16

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")

_hooked = False


class Reference(NamedTuple):
    dir: str
    space: str
    name: str
    identity: tuple[int, int]
    generation: int
    gpu: int | None
    writable: bool


class _Origin:
    """The buffer that a Memory and its slices lie in. It unpickles as the whole Memory."""

    def __init__(self, whole: Memory, name: str) -> None:
        self._start = whole.address
        self._name = name
        self.directions: tuple[Any, ...] | None = None  # for `_arrive`

    def reduce(self, part: Memory) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _build, (Memory.slice, self, part.address - self._start, len(part))

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self.directions is None:
            raise UsageError(
                f"this is a view of a draft of buffer {self._name!r}, which no other process can "
                "map; publish it first"
            )
        return _arrive, self.directions


def track(whole: Memory, name: str) -> None:
    """Call it for each new mapping."""
    global _starts
    start = whole.address
    whole._origin = _Origin(whole, name)
    with _process.mutex:
        _hook_pickler()
        wholes = _wholes  # the callback may run when the module's names are gone
        wholes[start] = weakref.ref(whole, lambda _: wholes.pop(start, None))
        _starts = sorted(wholes)


def mark_published(
    whole: Memory, reference: Reference, mapper: Callable[..., Memory], *arguments: Any
) -> None:
    """A process that has not mapped it yet will call ``mapper(reference, *arguments)``."""
    assert isinstance(whole._origin, _Origin)
    whole._origin.directions = (reference, mapper, *arguments)
    _published[reference] = whole


def _is_mapped(whole: Memory) -> bool:
    """A failed draft is not, nor in a forked child a draft or GPU memory."""
    try:
        return bool(whole.address)
    except BufferError:
        return False


def forget_unmapped() -> None:
    """Something else may come to lie at their addresses."""
    global _starts
    with _process.mutex:
        for start, reference in _wholes.copy().items():
            if (whole := reference()) is not None and not _is_mapped(whole):
                del _wholes[start]
        _starts = sorted(_wholes)


os.register_at_fork(after_in_child=forget_unmapped)


# ---- Sending ----


def _find(address: int) -> Memory | None:
    starts = _starts
    place = bisect.bisect(starts, address)
    reference = _wholes.get(starts[place - 1]) if place else None
    whole = None if reference is None else reference()
    return whole if whole is not None and address < starts[place - 1] + len(whole) else None


def _is_written(whole: Memory, low: int, high: int) -> bool:
    """Whether writes have made some of these read-only bytes this process's own."""
    if not whole.readonly or whole.device is not None:
        return False
    end = -(-high // mmap.PAGESIZE)
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            for page in range(low // mmap.PAGESIZE, end, _PAGEMAP_STEP):
                entries = os.pread(pages.fileno(), 8 * min(end - page, _PAGEMAP_STEP), 8 * page)
                if entries[7::8].translate(None, _UNWRITTEN):
                    return True
    except OSError:
        pass  # a process that has changed its user may not look
    return False


def _refuse(thing: object) -> NoReturn:
    raise TypeError(
        f"a {type(thing).__name__} on a shmsync buffer would arrive as a copy; send a Memory, a "
        "plain array or a tensor, or make the copy first"
    )


def _reduce_array(numpy: Any, given: Any) -> Any:
    array = numpy.asarray(given)
    first = array.ctypes.data
    if not array.size or (whole := _find(first)) is None:
        return NotImplemented
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    low = first + sum(reach for reach in reaches if reach < 0)
    high = first + sum(reach for reach in reaches if reach > 0) + array.itemsize
    if _is_written(whole, low, high):
        return NotImplemented

    kind = type(given)
    for hook in "__reduce__", "__reduce_ex__", "__setstate__":
        if getattr(kind, hook) is not getattr(numpy.ndarray, hook):
            _refuse(given)  # it has more to it than its elements
    layout = (kind, array.shape, array.dtype, first - low, array.strides, array.flags.writeable)
    return _build, (_array, whole.slice(low - whole.address, high - low), *layout)


def _holder_of(storage: Any) -> Memory | None:
    return _find(storage.data_ptr()) if storage.device.type in ("cpu", "cuda") else None


def _reduce_tensor(torch: Any, tensor: Any) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.grad_fn is not None:
        return NotImplemented
    storage = tensor.untyped_storage()
    if tensor.is_quantized or (whole := _holder_of(storage)) is None:
        return NotImplemented
    start = storage.data_ptr()
    if _is_written(whole, *(start + offset for offset in torch_span(tensor))):
        return NotImplemented
    if whole.device is not None:
        torch.cuda.current_stream(whole.device).synchronize()  # the receiver's streams cannot wait
    layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    marks = (tensor.is_conj(), tensor.is_neg(), tensor.requires_grad)
    part = whole.slice(start - whole.address, storage.nbytes())
    return _build, (_tensor, part, type(tensor), tensor.dtype, layout, *marks)


def _reduce_storage(storage: Any) -> Any:
    """Subclasses and sparse tensors pickle themselves, down to their storages."""
    whole = _holder_of(storage)
    if whole is None:
        return NotImplemented
    start, size = storage.data_ptr(), storage.nbytes()
    if _is_written(whole, start, start + size):
        return NotImplemented
    return _build, (_storage, whole.slice(start - whole.address, size))


def _reduce(thing: Any) -> Any:
    kind = type(thing)
    numpy: Any = sys.modules.get("numpy")
    torch: Any = sys.modules.get("torch")
    # Another thread may be halfway through importing either.
    if issubclass(kind, getattr(numpy, "ndarray", ())):
        return _reduce_array(numpy, thing)
    if issubclass(kind, getattr(torch, "Tensor", ())):
        plain = kind in (torch.Tensor, torch.nn.Parameter)
        return _reduce_tensor(torch, thing) if plain else NotImplemented
    if kind is getattr(torch, "UntypedStorage", None):
        return _reduce_storage(thing)
    if hasattr(kind, "__cuda_array_interface__"):
        interface = getattr(thing, "__cuda_array_interface__", None)
        if interface and _find(interface["data"][0]) is not None:
            _refuse(thing)
    return NotImplemented


def _hook_pickler() -> None:
    """An override comes before the reducers that PyTorch registers, whenever it is imported."""
    global _hooked
    if _hooked:
        return
    _hooked = True
    previous = getattr(ForkingPickler, "reducer_override", None)

    def reducer_override(pickler: ForkingPickler, thing: Any) -> Any:
        reduced = _reduce(thing)
        return previous(pickler, thing) if previous and reduced is NotImplemented else reduced

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign, assignment]


# ---- Receiving ----


class LostView:
    """Stands for a view that could not be mapped, and raises that error at any use.

    A pool that cannot unpickle a task or a result loses it, and its caller may wait for ever.
    """

    def __init__(self, error: Error) -> None:
        self._error = error

    def _fail(self, *_: object, **__: object) -> NoReturn:
        raise self._error

    __getattr__ = __getitem__ = __setitem__ = __len__ = __iter__ = __reduce_ex__ = _fail
    __eq__ = __ne__ = __torch_function__ = _fail

    def __repr__(self) -> str:
        return f"<shmsync.LostView: {self._error}>"


def _arrive(
    reference: Reference, mapper: Callable[..., Memory], *arguments: Any
) -> Memory | LostView:
    try:
        with _process.mutex:
            whole = _published.get(reference)
            if whole is not None and _is_mapped(whole):
                return whole
            return mapper(reference, *arguments)
    except Error as error:
        reader = sys._getframe().f_back  # a queue's or a connection's, if there is any
        if reader and reader.f_back and reader.f_back.f_globals.get("__name__") in _POOLS:
            return LostView(error)
        raise


def _array(
    part: Memory,
    kind: type,
    shape: tuple[int, ...],
    dtype: Any,
    offset: int,
    strides: tuple[int, ...],
    writable: bool,
) -> Any:
    numpy = importlib.import_module("numpy")
    # An array that came from a tensor is writable even on a read-only buffer.
    data = (part.address, part.readonly and not writable)
    interface = {"version": 3, "typestr": "|u1", "shape": (len(part),), "data": data}
    base = numpy.asarray(SimpleNamespace(__array_interface__=interface, memory=part))
    array = numpy.ndarray.__new__(kind, shape, dtype, base, offset, strides)
    array.flags.writeable = writable
    return array


def _storage(part: Memory) -> Any:
    return part.torch().untyped_storage()


def _tensor(
    part: Memory,
    kind: type,
    dtype: Any,
    layout: tuple[Any, ...],
    conjugate: bool,
    negative: bool,
    requires_grad: bool,
) -> Any:
    torch = importlib.import_module("torch")
    storage = _storage(part)
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)
    tensor = tensor.conj() if conjugate else tensor
    tensor = tensor._neg_view() if negative else tensor
    if kind is torch.Tensor:
        return tensor.requires_grad_(requires_grad)
    return kind(tensor, requires_grad)


def _build(make: Callable[..., Any], memory: Memory | LostView, *arguments: Any) -> Any:
    return memory if isinstance(memory, LostView) else make(memory, *arguments)
