"""A dict of tensors in one buffer.

The format, which persistent buffers keep across releases: each tensor's bytes, contiguous and
aligned, and after them an index in JSON. That maps each name to ``{"dtype", "shape", "offset",
"size", "framework"}``. The buffer's metadata is ``{"tensors": 1, "index": OFFSET}``.
"""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args

from ._errors import UsageError

if TYPE_CHECKING:
    from ._buffer import Buffer, Draft
    from ._memory import Memory

Tensors = Mapping[str, Any]
Framework = Literal["torch", "numpy", "bytes"]

_FORMAT = 1
_ALIGNMENT = 256  # that of cudaMalloc, on which kernels may count


def check_framework(framework: Framework | None) -> None:
    if framework is not None and framework not in get_args(Framework):
        raise UsageError(f"the framework must be 'torch', 'numpy' or 'bytes', not {framework!r}")


def _is(tensor: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(tensor, getattr(sys.modules[module], name))


def _describe(name: str, tensor: Any) -> tuple[dict[str, Any], object]:
    """Returns its entry, and a key that is equal for tied tensors."""
    if _is(tensor, "torch", "Tensor"):
        if str(tensor.layout) != "torch.strided" or tensor.is_quantized or tensor.is_meta:
            raise TypeError(f"tensor {name!r} is sparse, quantized or without data")
        framework, dtype = "torch", str(tensor.dtype).removeprefix("torch.")
        size = tensor.numel() * tensor.element_size()
        place = (
            tensor.data_ptr(),
            tensor.stride(),
            tensor.device,
            tensor.is_conj(),
            tensor.is_neg(),
        )
    elif _is(tensor, "numpy", "ndarray") or _is(tensor, "numpy", "generic"):
        if not tensor.dtype.name.startswith(("bool", "int", "uint", "float", "bfloat", "complex")):
            raise TypeError(f"array {name!r} has the dtype {tensor.dtype}, which is not a number")
        framework, dtype, size = "numpy", tensor.dtype.name, tensor.nbytes
        address = tensor.ctypes.data if _is(tensor, "numpy", "ndarray") else id(tensor)
        place = (address, tensor.strides, tensor.dtype.isnative, False, False)
    else:
        raise TypeError(f"{name!r} is a {type(tensor).__name__}, not a tensor or an array")
    entry = {"dtype": dtype, "shape": list(tensor.shape), "size": size, "framework": framework}
    return entry, (place, framework, dtype, tuple(tensor.shape))


def _copy(tensor: Any, memory: Memory, entry: dict[str, Any]) -> None:
    if entry["framework"] == "torch":
        plain = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
        address = plain.data_ptr()
    else:
        plain = sys.modules["numpy"].ascontiguousarray(tensor, tensor.dtype.newbyteorder("="))
        address = plain.ctypes.data
    memory.write((ctypes.c_ubyte * entry["size"]).from_address(address), entry["offset"])


def store(draft: Draft, tensors: Tensors) -> None:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"the loader must return a dict of tensors, not a {type(tensors).__name__}")

    index: dict[str, dict[str, Any]] = {}
    distinct: dict[object, tuple[Any, dict[str, Any]]] = {}
    end = 0
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a tensor must be a str, not {name!r}")
        entry, key = _describe(name, tensor)
        if key not in distinct:
            entry["offset"] = end
            end += -(-entry["size"] // _ALIGNMENT) * _ALIGNMENT
            distinct[key] = (tensor, entry)
        index[name] = distinct[key][1]

    text = json.dumps(index).encode()
    memory = draft.allocate(end + len(text))
    for tensor, entry in distinct.values():
        if entry["size"]:
            _copy(tensor, memory, entry)
    memory.write(text, end)
    draft.publish(json.dumps({"tensors": _FORMAT, "index": end}).encode())


def _index_of(buffer: Buffer) -> dict[str, dict[str, Any]]:
    try:
        head = json.loads(buffer.metadata)
        version = head["tensors"]
    except (ValueError, TypeError, KeyError):
        raise UsageError(
            f"buffer {buffer.name!r} does not hold tensors; use another name"
        ) from None
    if version != _FORMAT:
        raise UsageError(f"buffer {buffer.name!r} has tensors in format {version}; upgrade shmsync")
    index: dict[str, dict[str, Any]] = json.loads(buffer.memory.slice(head["index"]).read())
    return index


def views(buffer: Buffer, framework: Framework | None) -> dict[str, Any]:
    memory = buffer.memory
    tensors = {}
    for name, entry in _index_of(buffer).items():
        part = memory.slice(entry["offset"], entry["size"])
        kind = framework or (entry["framework"] if memory.device is None else "torch")
        if kind == "bytes":
            tensors[name] = part
        else:
            tensors[name] = (part.torch if kind == "torch" else part.numpy)(
                entry["dtype"], entry["shape"]
            )
    return tensors
