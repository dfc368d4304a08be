"""Collectives as `doing` spans, so that `shmsync why` can tell which rank has not come."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch

from . import _vllm_members
from ._interface import mismatch

_GROUP = "vllm.distributed.parallel_state:GroupCoordinator"

# Every rank of a group makes these calls in one order, so a count tells which one it is in.
_COLLECTIVES = {
    "_all_reduce_out_place": "all-reduce",
    "_all_gather_out_place": "all-gather",
    "_reduce_scatter_out_place": "reduce-scatter",
    "barrier": "barrier",
}
_RECEIVE = "irecv_tensor_dict"


def _is_plain_code() -> bool:
    """Compiled and captured code runs again without Python, so a span there would be false."""
    if torch.compiler.is_compiling():
        return False
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class _Marks:
    """Of one group."""

    def __init__(self, group: Any, member: _vllm_members.Member) -> None:
        self.space = member.space
        self.counts = itertools.count(1)
        ranks = [member.rank + rank - group.rank for rank in group.ranks]
        self.labels = [f"engine{n or ''}" if member.is_engine else f"worker{n}" for n in ranks]
        # Making the group took all of them, so whoever is not here is on another host.
        here = {each.label for each in self.space.members()} - {self.space.label}
        self.peers = [label for label in self.labels if label in here]


def _marks_of(group: Any) -> _Marks | None:
    member = _vllm_members.latest() if _is_plain_code() else None
    if not member or member.space.closed or group.world_size == 1:
        return None
    if not hasattr(group, "_shmsync"):
        group._shmsync = _Marks(group, member)
    marks: _Marks = group._shmsync
    return marks


def _collective(name: str, original: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
    marks = _marks_of(group)
    if not marks:
        return original(group, *args, **kwargs)
    with marks.space.doing(f"{name} {next(marks.counts)} of {group.unique_name}", marks.peers):
        return original(group, *args, **kwargs)


def _receive(original: Any, group: Any, src: int | None = None, *args: Any, **kwargs: Any) -> Any:
    marks = _marks_of(group)
    if not marks:
        return original(group, src, *args, **kwargs)
    source = marks.labels[group.rank_in_group - 1 if src is None else src]
    with marks.space.doing(f"receive from {source}", [source] if source in marks.peers else []):
        return original(group, src, *args, **kwargs)


def check() -> str | None:
    expected = {f"{_GROUP}.{method}": "self" for method in _COLLECTIVES}
    return mismatch({**expected, f"{_GROUP}.{_RECEIVE}": "self src"})


def patch() -> None:
    for method, name in _COLLECTIVES.items():
        _vllm_members.wrap(f"{_GROUP}.{method}", functools.partial(_collective, name))
    _vllm_members.wrap(f"{_GROUP}.{_RECEIVE}", _receive)
