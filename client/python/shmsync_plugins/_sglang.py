"""SGLang's plug-in: each scheduler is a member, and `broadcast_pyobj` goes over a channel."""

from __future__ import annotations

import logging
import os
import pkgutil
import time
import uuid
import weakref
from typing import Any

import torch.distributed as dist

import shmsync

from ._interface import mismatch

log = logging.getLogger("sglang.shmsync")

_BROADCAST = "sglang.srt.utils.process_group.broadcast_pyobj"

# An idle scheduler broadcasts an empty list in each turn, and a request waits behind all of those.
_CAPACITY = 4096

_spaces: dict[tuple[int, str], shmsync.Space] = {}  # by pid too, since a fork copies them
_channels: weakref.WeakKeyDictionary[Any, dict[int, shmsync.Channel | None]] = (
    weakref.WeakKeyDictionary()
)


def _attach(name: str, *, join: bool) -> shmsync.Space:
    if (key := (os.getpid(), name)) not in _spaces:
        label = f"scheduler{dist.get_rank()}"
        _spaces[key] = shmsync.attach(name, label=label, join=join, spawn=True)
    return _spaces[key]


def _open(group: Any, src: int) -> shmsync.Channel | None:
    """A collective. Every rank gets an end, or none does, as when some are on other hosts."""
    readers = [rank for rank in dist.get_process_group_ranks(group) if rank != src]
    own = next((name for pid, name in _spaces if pid == os.getpid()), f"sglang-{time.time_ns()}")
    names = [own, f"from/scheduler{src}/{uuid.uuid4().hex[:8]}"]
    channel, problem = None, ""

    if dist.get_rank() == src:
        try:
            channel = _attach(own, join=False).channel_writer(
                names[1], len(readers), capacity=_CAPACITY, transient=True
            )
        except shmsync.Error as error:
            problem = str(error)
    dist.broadcast_object_list(names, src, group)
    if dist.get_rank() != src:
        try:
            channel = _attach(names[0], join=True).channel_reader(
                names[1], readers.index(dist.get_rank()), transient=True
            )
        except shmsync.Error as error:
            problem = f"rank {dist.get_rank()} cannot join rank {src}: {error}"

    problems = [""] * (len(readers) + 1)
    dist.all_gather_object(problems, problem, group)
    if channel and not any(problems):
        weakref.finalize(group, channel.close).atexit = False  # a crash must not look like a close
        return channel
    if channel:
        channel.close()
    if dist.get_rank() == src:
        log.warning("shmsync: this group's broadcasts are left to SGLang: %s", max(problems))
    return None


def _broadcast(
    original: Any,
    data: Any,
    rank: int,
    dist_group: Any = None,
    src: int = 0,
    force_cpu_device: bool = True,
) -> Any:
    group = dist_group or dist.group.WORLD
    channels = _channels.setdefault(group, {})
    if force_cpu_device and src not in channels:
        channels[src] = _open(group, src) if dist.get_world_size(group) > 1 else None
    channel = channels[src] if force_cpu_device else None
    if channel is None:
        return original(data, rank, dist_group, src, force_cpu_device)
    if rank != src:
        return channel.recv()
    channel.send(data)
    return data


def patch() -> None:
    expected = "data rank dist_group src force_cpu_device"
    problem = mismatch({_BROADCAST: expected})
    if not problem and pkgutil.resolve_name(_BROADCAST).__code__.co_argcount > len(
        expected.split()
    ):
        problem = "broadcast_pyobj has more parameters"
    if problem:
        log.warning("shmsync does not know this SGLang, and is not used: %s", problem)
        return
    hooks = pkgutil.resolve_name("sglang.srt.plugins.hook_registry")
    hooks.HookRegistry.register(_BROADCAST, _broadcast, hooks.HookType.AROUND)
