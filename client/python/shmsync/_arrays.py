"""Where the elements of a PyTorch or CuPy array lie on a GPU."""

from __future__ import annotations

import importlib
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from ._gpu import gpu_of


@dataclass
class Layout:
    """Importers read it as JSON. Strides are in bytes."""

    framework: str
    dtype: str
    item_size: int
    shape: list[int]
    strides: list[int]

    def bounds(self) -> tuple[int, int]:
        """Where its bytes start and end, counted from its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        return sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + self.item_size

    def is_contiguous(self) -> bool:
        dense = _dense_strides(self.shape, self.item_size)
        return 0 in self.shape or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()


@dataclass
class Span:
    """The bytes of an array on a GPU, and what keeps them allocated."""

    address: int
    size: int
    gpu: int
    layout: Layout
    storage: object
    stream: int | None
    """The one that it says is writing it."""


def _dense_strides(shape: list[int], item_size: int) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * item_size for axis in range(len(shape))]


def span_of(array: Any) -> Span | None:
    """None if it is not an array on a GPU."""
    if getattr(array, "is_cuda", False):
        if array.is_conj() or array.is_neg() or array.is_quantized:
            raise TypeError("this tensor is quantized, or lazily conjugated or negated")
        size = array.element_size()
        dtype = str(array.dtype).removeprefix("torch.")
        layout = Layout("torch", dtype, size, [*array.shape], [n * size for n in array.stride()])
        first, gpu, storage = array.data_ptr(), array.device.index, array.untyped_storage()
        stream = None
    elif interface := getattr(array, "__cuda_array_interface__", None):
        dtype = importlib.import_module("numpy").dtype(interface["typestr"])
        shape = [*interface["shape"]]
        strides = [*(interface.get("strides") or _dense_strides(shape, dtype.itemsize))]
        layout = Layout("cupy", dtype.str, dtype.itemsize, shape, strides)
        device = getattr(getattr(array, "device", None), "id", "cuda")
        first, gpu, storage = interface["data"][0], gpu_of(device), array
        stream = interface.get("stream")
    else:
        return None
    low, high = layout.bounds()
    return Span(first + low, high - low, gpu, layout, storage, stream)
