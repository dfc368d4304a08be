"""Naming GPUs and streams, whichever CUDA package they come from."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from . import _core
from ._errors import GpuError, UsageError

Device = Any
"""None or "cpu"; or "cuda", "cuda:1", an ordinal or a `torch.device`."""

Stream = Any
"""A stream of PyTorch, CuPy or cuda-python, or the number of a CUstream."""


def gpu_available() -> bool:
    """Whether a CUDA driver and a GPU are there. After this call a forked child cannot use them."""
    try:
        _core.gpu_probe()
    except GpuError:
        return False
    return True


def ordinal_of(device: Device) -> int | None:
    if device is None or str(device) == "cpu":
        return None
    match = re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(device))
    if match is None:
        raise UsageError(f"the device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return _core.gpu_current() if match[1] is None else int(match[1])


def gpu_of(device: Device) -> int:
    ordinal = ordinal_of(device)
    if ordinal is None:
        raise UsageError(f"this needs a GPU, not {device!r}")
    return ordinal


@contextlib.contextmanager
def on_device(ordinal: int | None) -> Iterator[None]:
    """Makes a context of that GPU current, unless one is."""
    pushed = ordinal is not None and _core.gpu_push(ordinal)
    try:
        yield
    finally:
        if pushed:
            _core.gpu_pop()


def stream_handle(stream: Stream) -> int:
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    raise TypeError(f"{stream!r} is not a CUDA stream")


def span_of(array: Any) -> tuple[int, int]:
    """The address and size of a contiguous PyTorch tensor or CuPy array, or of such a pair."""
    if isinstance(array, tuple):
        address, size = array
        return address, size
    if hasattr(array, "data_ptr") and array.is_contiguous():
        return array.data_ptr(), array.numel() * array.element_size()
    if hasattr(array, "__cuda_array_interface__"):
        interface = array.__cuda_array_interface__
        if interface.get("strides") is None:
            return interface["data"][0], array.nbytes
    raise TypeError("GPU memory must be a contiguous tensor or array, or (address, size)")
