"""Views of shared memory, as bytes, NumPy arrays and PyTorch tensors."""

from __future__ import annotations

import importlib
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from . import _core
from ._arrays import Layout, span_of
from ._gpu import await_current_streams, on_device

Shape = int | Sequence[int] | None

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_COPY_STEP = 16 << 20  # between steps other threads get the GIL


def _numpy_dtype(dtype: Any) -> Any:
    numpy = importlib.import_module("numpy")
    try:
        resolved = numpy.dtype(dtype)
    except TypeError:
        try:
            importlib.import_module("ml_dtypes")  # which teaches NumPy more names
        except ImportError:
            raise TypeError(f"NumPy has no {dtype}; install ml_dtypes, or use PyTorch") from None
        resolved = numpy.dtype(dtype)
    if resolved.hasobject:
        raise TypeError("Python objects cannot be in shared memory")
    return resolved


def _torch_dtype(dtype: Any) -> Any:
    torch = importlib.import_module("torch")
    resolved = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(resolved, torch.dtype):
        raise TypeError(f"{dtype!r} is not a dtype of PyTorch")
    return resolved


def torch_span(tensor: Any) -> tuple[int, int]:
    """The offsets in its storage at which the bytes of a tensor with elements start and end."""
    first, item_size = tensor.storage_offset(), tensor.element_size()
    last = first + sum(
        (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return first * item_size, (last + 1) * item_size


def _mark_shared(storage: Any) -> None:
    """Otherwise `share_memory_` moves a tensor out of its buffer, into memory of PyTorch's."""
    storage.share_memory_ = weakref.ref(storage)  # a call returns the storage, as the method's does
    storage.is_shared = lambda: True


class Origin(Protocol):
    """What a Memory and its slices lie in, if another process can map that."""

    def reduce(self, part: Memory) -> tuple[Callable[..., Any], tuple[Any, ...]]: ...


class Memory(_core.Memory):
    """Shared bytes on the host or on a GPU. They stay mapped while anything refers to them.

    It supports `len`, DLPack and, on the host, the buffer protocol. That of a published buffer
    pickles as a reference to it. So do, in `multiprocessing` only, the arrays and tensors on it.
    """

    _origin: Origin | None = None

    def slice(self, offset: int, size: int | None = None) -> Memory:
        """Return a view of `size` bytes at `offset`, or of all from there."""
        part = Memory()
        self._slice_into(part, offset, max(len(self) - offset, 0) if size is None else size)
        part._origin = self._origin
        return part

    def read(self) -> bytes:
        """Return a copy of the bytes.

        On a GPU this first waits for the current stream of PyTorch and of CuPy, or without them for
        stream 0. It is not ordered with work on any other stream: synchronise that first.
        """
        if self.device is not None:
            await_current_streams(self.device)
        return self._read_now()

    def _read_now(self) -> bytes:
        if self.device is None:
            return bytes(memoryview(self))
        with on_device(self.device):
            return self._download()

    def write(self, data: Any, offset: int = 0) -> None:
        """Copy a contiguous bytes-like object to `offset` or, on a GPU, a GPU array or Memory.

        On a GPU it is ordered as `read` is, and the bytes are there when it returns.
        """
        if self.device is None:
            return self._write_bytes(data, offset)
        await_current_streams(self.device)
        if isinstance(data, Memory) and data.device is not None:
            if data.device != self.device:
                await_current_streams(data.device)
            return self._copy(data.address, len(data), offset)
        if (span := span_of(data)) is None:
            return self._write_bytes(data, offset)
        if not span.layout.is_contiguous():
            raise ValueError("the array to write is not contiguous")
        if span.gpu != self.device or span.stream is not None:
            await_current_streams(span.gpu, also=span.stream)
        return self._copy(span.address, span.size, offset)

    def _copy(self, address: int, size: int, offset: int) -> None:
        with on_device(self.device):
            self.slice(offset, size)._fill_from(address)

    def _write_bytes(self, data: Any, offset: int) -> None:
        source = memoryview(data).cast("B")
        target = self.slice(offset, len(source))
        with on_device(self.device):
            for start in range(0, len(source), _COPY_STEP):
                step = source[start : start + _COPY_STEP]
                if self.device is None:
                    memoryview(target)[start : start + len(step)] = step
                else:
                    target._upload(start, bytes(step))

    def _fit(self, item_size: int, shape: Shape, offset: int) -> tuple[Memory, tuple[int, ...]]:
        if shape is None:
            shape = max(len(self) - offset, 0) // item_size
        dimensions = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if any(dimension < 0 for dimension in dimensions):
            raise ValueError(f"the shape {dimensions} has a negative dimension")
        return self.slice(offset, math.prod(dimensions) * item_size), dimensions

    def numpy(self, dtype: Any = "uint8", shape: Shape = None, offset: int = 0) -> Any:
        """Return a NumPy array on this memory. Without a shape it is flat, and runs to the end."""
        resolved = _numpy_dtype(dtype)
        part, dimensions = self._fit(resolved.itemsize, shape, offset)
        return importlib.import_module("numpy").frombuffer(part, resolved).reshape(dimensions)

    def torch(self, dtype: Any = "uint8", shape: Shape = None, offset: int = 0) -> Any:
        """Return a PyTorch tensor on this memory, as `numpy` does.

        PyTorch has no read-only tensors. On the host, a write to read-only memory goes to a copy of
        the page that only this process sees. On a GPU it is an illegal access.
        """
        torch = importlib.import_module("torch")
        resolved = _torch_dtype(dtype)
        item_size = torch.empty(0, dtype=resolved, device="meta").element_size()
        part, dimensions = self._fit(item_size, shape, offset)
        if not part:
            where = "cpu" if self.device is None else f"cuda:{self.device}"
            return torch.empty(dimensions, dtype=resolved, device=where)
        if part.address % item_size:
            raise ValueError(f"the offset {offset} is not aligned for {resolved}")
        tensor = torch.from_dlpack(part)
        if not self.readonly:  # else it is a copy that `share_memory_` is asked for, to write to
            _mark_shared(tensor.untyped_storage())
        return tensor.view(resolved).view(dimensions)

    def _array(self, layout: Layout) -> Any:
        if layout.framework == "torch":
            steps = [step // layout.item_size for step in layout.strides]
            return self.torch(layout.dtype).as_strided(layout.shape, steps)
        cupy = importlib.import_module("cupy")
        first = cupy.from_dlpack(self).data - layout.bounds()[0]
        return cupy.ndarray(tuple(layout.shape), layout.dtype, first, tuple(layout.strides))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self.device is None else (_DLPACK_CUDA, self.device)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("shared memory is lent where it is, and never copied")
        return self._export(max_version is not None and max_version[0] >= 1)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self._origin is None:
            raise TypeError("only the memory of a buffer can be pickled; pass the once instead")
        return self._origin.reduce(self)

    def _summary(self) -> str:
        place = "" if self.device is None else f" on cuda:{self.device}"
        return f"{len(self)} bytes{place}{' read-only' * self.readonly}"

    def __repr__(self) -> str:
        return f"<shmsync.Memory {self._summary()}>"
