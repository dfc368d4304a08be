"""Naming GPUs and streams, whichever CUDA package they come from."""

import contextlib
import os
import re
import sys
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


def get_include() -> str:
    """The directory of the C and CUDA headers, such as ``shmsync_device.cuh``."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def ordinal_of(device: Device) -> int | None:
    if device is None or str(device) == "cpu":
        return None
    match = re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(device))
    if match is None:
        raise UsageError(f"the device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return _core.gpu_current(0) if match[1] is None else int(match[1])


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


def _stream_handle(stream: Stream) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if isinstance(stream, int) and stream >= 0:
        return stream
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return int(stream)
    raise TypeError(f"{stream!r} is not a CUDA stream")


def _stream_gpu(stream: Stream, otherwise: int) -> int:
    """Every GPU has a stream 0, so its number does not say which is meant."""
    device = getattr(stream, "device", stream)
    for attribute in ("index", "device_id"):
        if isinstance(ordinal := getattr(device, attribute, None), int) and ordinal >= 0:
            return ordinal
    return _core.gpu_current(otherwise)


@contextlib.contextmanager
def on_stream(stream: Stream, otherwise: int) -> Iterator[int]:
    """Gives its handle, with its GPU current: `otherwise`, if neither it nor the thread has one."""
    handle = _stream_handle(stream)
    with on_device(_stream_gpu(stream, otherwise)):
        yield handle


def _torch_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def await_current_streams(ordinal: int, also: int | None = None) -> None:
    """Waits for PyTorch's and CuPy's current streams on that GPU, or else for its stream 0."""
    streams = []
    if cuda := _torch_cuda():
        streams.append(cuda.current_stream(ordinal))
    if cuda := sys.modules.get("cupy.cuda"):
        streams.append(cuda.get_current_stream(ordinal))
    with on_device(ordinal):
        for stream in (streams or [0]) + ([] if also is None else [also]):
            _core.gpu_await(_stream_handle(stream))


def collect() -> None:
    """Unmaps GPU memory that has no views left. It waits for the GPU, so no destructor calls it."""
    if _core.gpu_has_garbage() and not _may_be_capturing():
        _core.gpu_collect()


def _may_be_capturing() -> bool:
    try:
        if (cuda := _torch_cuda()) and cuda.is_current_stream_capturing():
            return True
        cuda = sys.modules.get("cupy.cuda")
        return bool(cuda and (stream := cuda.get_current_stream()).ptr and stream.is_capturing())
    except RuntimeError:  # a capture that is spoilt, or a context that is ruined
        return True
