"""vLLM's MessageQueue on a channel, where all its readers are on this host."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import pkgutil
import time
import uuid
import weakref
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any, NoReturn

import shmsync

from . import _vllm_members
from ._interface import mismatch

_QUEUE = "vllm.distributed.device_communicators.shm_broadcast:MessageQueue"

# Nothing tells a sleeper that `pending` has filled, so it looks after these times, in seconds.
_FIRST_LOOK = 0.002
_LONGEST_LOOK = 0.016

# The class may lack those that came in a later release, but may have no others.
_OPTIONS = (
    "n_reader n_local_reader local_reader_ranks max_chunk_bytes max_chunks connect_ip"
    " enable_shm_tensor_arena"
)
_REPLACED = {
    "export_handle": "self",
    "create_from_handle": "handle rank",
    "wait_until_ready": "self",
    "shutdown": "self",
    "enqueue": "self obj timeout",
    "dequeue": "self timeout indefinite",
    "broadcast_object": "self obj",
    "readable": "self",
    "spin_until_readable": "self pending deadline",
}
_OTHERS = (
    "acquire_read acquire_write recv ReadTimeoutWithWarnings create_from_process_group"
    " create_from_process_group_single_reader"
)


@dataclass
class Handle:
    """A spawned worker unpickles it before it loads any plug-in, so it needs none of vLLM."""

    local_reader_ranks: list[int]
    space: str
    dir: str
    name: str
    remote_subscribe_addr: None = None


@functools.cache
def _guest(pid: int, name: str | None, dir: str | None) -> shmsync.Space:
    """For a queue that is not of this process's engine, or of none."""
    return shmsync.attach(name or f"vllm-{time.time_ns()}", dir=dir, spawn=True)


def _space(name: str | None = None, dir: str | None = None) -> shmsync.Space:
    member = _vllm_members.latest()
    if member and (name == member.space.name if name else not member.space.closed):
        return member.space
    return _guest(os.getpid(), name, dir)


class ChannelQueue:
    """It comes before vLLM's class among the bases of the one that is used."""

    n_remote_reader = 0
    _is_remote_reader = False

    def __init__(
        self,
        n_reader: int,
        n_local_reader: int,
        local_reader_ranks: list[int] | None = None,
        *_: Any,
        **__: Any,
    ) -> None:
        ranks = list(range(n_reader)) if local_reader_ranks is None else local_reader_ranks
        assert len(ranks) == n_local_reader
        space = _space()
        handle = Handle(
            ranks, space.name, space.dir, f"from/{space.label[-200:]}/{uuid.uuid4().hex[:8]}"
        )
        self._open(handle, space.channel_writer(handle.name, n_reader, transient=True), -1)

    def _open(self, handle: Handle, channel: shmsync.Channel, reader: int) -> None:
        self.handle = handle
        self.shutting_down = False
        self.n_local_reader = len(handle.local_reader_ranks)
        self.local_reader_rank = reader
        self._is_writer = reader < 0
        self._is_local_reader = reader >= 0
        self._channel = channel
        self._member = _vllm_members.latest()
        weakref.finalize(self, channel.close).atexit = False  # a crash must not look like a close

    def _fail(self, error: shmsync.Error) -> NoReturn:
        """vLLM knows two errors of a queue's: the built-in TimeoutError, and RuntimeError."""
        if isinstance(error, TimeoutError):
            raise error
        fault = error.fault or (self._member and self._member.fault)
        if self.shutting_down or (fault and fault.cause == "closed"):
            self.shutting_down = True
            raise RuntimeError("cancelled") from None
        raise RuntimeError(str(fault or error)) from error

    def export_handle(self) -> Handle:
        return self.handle

    def wait_until_ready(self) -> None:
        try:
            self._channel.wait_connected()
        except shmsync.Error as error:
            self._fail(error)

    def shutdown(self) -> None:
        self.shutting_down = True
        if not self._is_writer and not self._channel.closed:
            with contextlib.suppress(shmsync.ClosedError):  # leaving has ended its waits
                self._channel.cancel()

    def enqueue(self, obj: Any, timeout: float | None = None) -> None:
        try:
            self._channel.send(obj, timeout and max(timeout, 0))
        except shmsync.Error as error:
            self._fail(error)

    def dequeue(self, timeout: float | None = None, indefinite: bool = False) -> Any:
        try:
            self._channel._set_idle(indefinite)
            return self._channel.recv(timeout and max(timeout, 0))
        except shmsync.Error as error:
            self._fail(error)

    def _poll(self, timeout: float) -> bool:
        """A fault counts as something to read, since vLLM expects it from `dequeue`."""
        try:
            return self._channel.poll(timeout)
        except shmsync.Error:
            return True

    def readable(self) -> bool:
        if self.shutting_down:
            raise RuntimeError("cancelled")
        return self._poll(0)

    def spin_until_readable(self, pending: Sized, deadline: float) -> None:
        look = _FIRST_LOOK
        while not pending and (left := deadline - time.monotonic()) > 0:
            if self._poll(min(look, left)):
                return
            look = min(2 * look, _LONGEST_LOOK)


def _can_carry(n_reader: int, n_local_reader: int, *more: Any, **options: Any) -> bool:
    if n_local_reader < n_reader:
        problem = "has readers on other hosts"
    elif options.get("enable_shm_tensor_arena") or any(more[4:]):
        problem = "uses the tensor arena"
    elif not n_reader or _vllm_members.is_unwatched():
        return False
    else:
        try:
            return bool(_space())
        except shmsync.Error as error:
            problem = f"cannot be made ({error})"
    _vllm_members.warn(f"a queue that {problem} is left to vLLM")
    return False


def check() -> str | None:
    if problem := mismatch(
        {
            f"{_QUEUE}.__init__": "self n_reader n_local_reader local_reader_ranks",
            f"{_QUEUE}.dequeue": "self",
        }
    ):
        return problem
    stock = pkgutil.resolve_name(_QUEUE)
    options = list(inspect.signature(stock.__init__).parameters)[1:]
    if options != _OPTIONS.split()[: len(options)]:
        return f"MessageQueue takes ({', '.join(options)})"
    for name, member in vars(stock).items():
        if name in _REPLACED:
            if (found := list(inspect.signature(member).parameters)) != _REPLACED[name].split():
                return f"MessageQueue.{name} takes ({', '.join(found)})"
        elif not name.startswith("_") and name not in _OTHERS.split():
            return f"MessageQueue has {name}"
    return mismatch({f"{_QUEUE}.{name}": "" for name in ("create_from_handle", "enqueue")})


def patch() -> None:
    stock = pkgutil.resolve_name(_QUEUE)
    ours = type("MessageQueue", (ChannelQueue, stock), {})
    open_stock = stock.create_from_handle

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        """vLLM also calls it without arguments, for a reader."""
        carried = cls is stock and (args or kwargs) and _can_carry(*args, **kwargs)
        return object.__new__(ours if carried else cls)

    def create_from_handle(handle: Any, rank: int) -> Any:
        if not isinstance(handle, Handle):
            return open_stock(handle, rank)
        reader = handle.local_reader_ranks.index(rank)
        space = _space(handle.space, handle.dir)
        queue: ChannelQueue = object.__new__(ours)
        queue._open(handle, space.channel_reader(handle.name, reader, transient=True), reader)
        return queue

    stock.__new__ = staticmethod(new)
    stock.create_from_handle = staticmethod(create_from_handle)
