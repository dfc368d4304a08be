"""A dict of tensors in one buffer. Programs rely on its format, which docs/formats.md gives."""

from __future__ import annotations

import contextlib
import ctypes
import json
import sys
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, get_args

from ._errors import UsageError
from ._memory import Memory, torch_span

Tensors = Mapping[str, Any]
Framework = Literal["torch", "numpy", "bytes"]

_FORMAT = 1
_ALIGNMENT = 256  # that of cudaMalloc, on which kernels may count


def check_framework(framework: Framework | None) -> None:
    if framework is not None and framework not in get_args(Framework):
        raise UsageError(f"the framework must be 'torch', 'numpy' or 'bytes', not {framework!r}")


def _is(tensor: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(tensor, getattr(sys.modules[module], name))


@contextlib.contextmanager
def _naming(name: str, failure: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, NotImplementedError) as error:
        raise TypeError(f"tensor {name!r} {failure}: {error}") from error


def _torch_address(tensor: Any) -> int:
    """Checks that its storage holds its elements. Returns 0 on a device that has no addresses."""
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor):
        raise TypeError("it is not initialised; run its module once")
    if tensor.is_nested or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
        raise TypeError("it is nested, sparse, quantized or without data")
    if not tensor.numel():
        return 0

    claimed = (tensor.dtype, tuple(tensor.shape))
    with torch._C.DisableTorchFunctionSubclass():
        if claimed != (torch.Tensor.dtype.__get__(tensor), tuple(torch.Tensor.size(tensor))):
            raise TypeError(f"the data of this {type(tensor).__name__} has another dtype or shape")
        try:
            storage = tensor.untyped_storage()
            start = 0 if storage.device.type == "meta" else storage.data_ptr()
        except RuntimeError:
            storage, start = None, 0
        low, high = torch_span(tensor)
        if storage is not None and storage.nbytes() < high:
            raise TypeError("its storage has been freed or is too small, as that of a shard is")
        if not start and (tensor.device.type in ("cpu", "cuda") or _dispatches(tensor)):
            raise TypeError(f"this {type(tensor).__name__} has no data of its own; unwrap it")
        return start and start + low


def _dispatches(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def _describe(tensor: Any) -> tuple[dict[str, Any], object]:
    """Returns its entry, and a key that is equal for tied tensors for as long as they live."""
    place: tuple[object, ...]
    if _is(tensor, "torch", "Tensor"):
        address = _torch_address(tensor)
        framework, dtype = "torch", str(tensor.dtype).removeprefix("torch.")
        if dtype.startswith("q"):
            raise TypeError(f"its dtype {dtype} means nothing without a scale")
        size = tensor.numel() * tensor.element_size()
        if address and not _dispatches(tensor):
            place = (address, tensor.stride(), tensor.device, tensor.is_conj(), tensor.is_neg())
        else:
            place = (id(tensor),)
    elif _is(tensor, "numpy", "ndarray") or _is(tensor, "numpy", "generic"):
        if not tensor.dtype.name.startswith(("bool", "int", "uint", "float", "bfloat", "complex")):
            raise TypeError(f"it has the dtype {tensor.dtype}, which is not a number")
        if "numpy.ma" in sys.modules and sys.modules["numpy.ma"].is_masked(tensor):
            raise TypeError("its mask would be lost; store the data and the mask apart")
        if _is(tensor, "numpy", "ndarray"):
            tensor = sys.modules["numpy"].asarray(tensor)
            place = (tensor.ctypes.data, tensor.strides, tensor.dtype.isnative)
        else:
            place = (id(tensor),)
        framework, dtype, size = "numpy", tensor.dtype.name, tensor.nbytes
    else:
        raise TypeError(f"it is a {type(tensor).__name__}, not a tensor or an array")
    entry = {"dtype": dtype, "shape": list(tensor.shape), "size": size, "framework": framework}
    return entry, (place, framework, dtype, tuple(tensor.shape))


def _bytes_of(tensor: Any, entry: dict[str, Any]) -> Any:
    """Returns its elements in order, as a bytes-like object."""
    if not entry["size"]:
        return b""
    if entry["framework"] == "numpy":
        plain = sys.modules["numpy"].ascontiguousarray(tensor, tensor.dtype.newbyteorder("="))
        address, size = plain.ctypes.data, plain.nbytes
    else:
        _torch_address(tensor)  # a lazy mapping may have freed it since
        if _dispatches(tensor):  # only its class knows what its bytes mean
            plain = sys.modules["torch"].empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            plain.copy_(tensor.detach())
        else:
            plain = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
        address = _torch_address(plain)
        size = plain.nbytes if plain.is_cpu and plain.is_contiguous() else None
    if size != entry["size"]:
        raise TypeError(f"its copy on the host is not {entry['size']} contiguous bytes")
    data: Any = (ctypes.c_ubyte * entry["size"]).from_address(address)
    data.owner = plain
    return data


def _copy_on_gpu(tensor: Any, entry: dict[str, Any], gpu: int | None) -> Any:
    """Returns its elements in order on that GPU, or None if they are to come from the host."""
    if gpu is None or not entry["size"] or not getattr(tensor, "is_cuda", False):
        return None
    if _dispatches(tensor):
        plain = sys.modules["torch"].empty(tensor.shape, dtype=tensor.dtype, device=gpu)
        return plain.copy_(tensor.detach())
    return tensor.detach().resolve_conj().resolve_neg().to(gpu).contiguous()


def store(tensors: Tensors, allocate: Callable[[int], Memory]) -> bytes:
    """Returns the metadata."""
    if not isinstance(tensors, Mapping):
        raise TypeError(f"the loader must return a dict of tensors, not a {type(tensors).__name__}")

    # A mapping that makes its values on demand may make each in the memory of the one before.
    lazy = type(tensors).items not in (dict.items, OrderedDict.items)
    index: dict[str, dict[str, Any]] = {}
    distinct: dict[object, tuple[str, Any, int]] = {}
    end = 0
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a tensor must be a str, not {name!r}")
        with _naming(name, "cannot be stored"):
            entry, key = _describe(tensor)
            checksum = zlib.crc32(_bytes_of(tensor, entry)) if lazy else 0
        first = distinct.setdefault((key, checksum), (name, tensor, checksum))[0]
        if first == name:
            entry["offset"] = end
            end += -(-entry["size"] // _ALIGNMENT) * _ALIGNMENT
        index[name] = index.get(first, entry)

    text = json.dumps(index).encode()
    memory = allocate(end + len(text))
    for name, tensor, checksum in distinct.values():
        with _naming(name, "cannot be stored"):
            data = None if lazy else _copy_on_gpu(tensor, index[name], memory.device)
            if data is None:
                data = _bytes_of(tensor, index[name])
            if lazy and zlib.crc32(data) != checksum:
                raise TypeError("the mapping has reused its memory; return copies")
        memory.write(data, index[name]["offset"])
        del data  # it may be a copy, which the next should not need room beside
    memory.write(text, end)
    return json.dumps({"tensors": _FORMAT, "index": end}).encode()


def _index_of(buffer: str, memory: Memory, metadata: bytes) -> dict[str, dict[str, Any]]:
    try:
        head = json.loads(metadata)
        version = head["tensors"]
    except (ValueError, TypeError, KeyError):
        raise UsageError(f"buffer {buffer!r} does not hold tensors; use another name") from None
    if version != _FORMAT:
        raise UsageError(f"buffer {buffer!r} has tensors in format {version}; upgrade shmsync")
    index: dict[str, dict[str, Any]] = json.loads(memory.slice(head["index"])._read_now())
    return index


def views(
    buffer: str, memory: Memory, metadata: bytes, framework: Framework | None
) -> dict[str, Any]:
    tensors = {}
    for name, entry in _index_of(buffer, memory, metadata).items():
        part = memory.slice(entry["offset"], entry["size"])
        kind = framework or (entry["framework"] if memory.device is None else "torch")
        if kind == "bytes":
            tensors[name] = part
        else:
            view = part.torch if kind == "torch" else part.numpy
            with _naming(name, f"cannot be viewed with framework={kind!r}"):
                tensors[name] = view(entry["dtype"], entry["shape"])
    return tensors
