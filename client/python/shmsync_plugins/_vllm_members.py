"""An engine's processes as vital members of one space, so that they share one fate."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import pkgutil
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import shmsync

from ._interface import mismatch

log = logging.getLogger("vllm.shmsync")

FRONT_END = "frontend"

_MANAGER = "vllm.v1.engine.utils:CoreEngineProcManager"
_EXECUTORS = "vllm.v1.executor"
_WORKER = "vllm.v1.worker.worker_base:WorkerWrapperBase"

_members: dict[tuple[int, str], Member] = {}  # by pid too, since a fork copies them
_latest: dict[int, Member | None] = {}  # whose executor or worker a process has made last


def wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Patches a class in place, since others have imported it. `wrapper` gets the old method."""
    path, _, method = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, method)

    @functools.wraps(original)
    def patched(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original, self, *args, **kwargs)

    setattr(owner, method, patched)


@functools.cache
def warn(problem: str) -> None:
    log.warning("shmsync: %s", problem)


class Member:
    """After the end it leaves, so that only the first to fail is recorded as a fault."""

    def __init__(self, space: shmsync.Space) -> None:
        self.space = space
        self.fault: shmsync.Fault | None = None
        self.steps = 0
        self.is_engine = False
        self.rank = 0
        threading.Thread(target=self._watch, name="shmsync watch", daemon=True).start()

    def _watch(self) -> None:
        try:
            self.space.wait_ended()
        except shmsync.BrokenError as end:
            self.fault = end.fault
        if not self.fault:
            return
        if self.fault.cause != "closed":
            log.error("shmsync: engine %s has failed: %s", self.space.name, self.fault)
        elif self.is_engine and self.fault.label.startswith("worker"):
            log.warning("shmsync: engine %s has ended: %s", self.space.name, self.fault)
        # After a worker's death the engine core fails its requests, which a SIGTERM would cancel.
        if self.is_engine and self.fault.label == FRONT_END:
            with contextlib.suppress(shmsync.ClosedError):
                self.space._exit_with_space(_grace())
        self.leave()

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """For a step of a worker's start, after whose failure vLLM exits as if all was well."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self.leave(error)
            raise

    def leave(self, error: BaseException | None = None) -> None:
        with contextlib.suppress(shmsync.BrokenError):
            if isinstance(error, Exception):
                self.space.check()
                self.space.abandon(f"{type(error).__name__}: {error}")
        self.space.detach()


def _grace() -> float:
    return float(pkgutil.resolve_name("vllm.envs").VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS)


def _join(config: Any, label: str, **options: Any) -> Member | None:
    parallel = config.parallel_config
    if parallel.enable_fault_tolerance or parallel.enable_elastic_ep:
        warn("this engine outlives its workers, so it is left as it is")
        return None
    if parallel.use_ray:
        warn("Ray places this engine's workers, so it is left as it is")
        return None

    attach = functools.partial(
        shmsync.attach, f"vllm-{config.instance_id}", label=label, vital=True, spawn=True, **options
    )
    try:
        try:
            space = attach(join=label != FRONT_END)  # which fails if the engine has already
        except shmsync.NotFoundError:
            space = attach()
    except shmsync.BrokenError:
        raise
    except shmsync.Error as error:
        warn(f"this process is not watched, and uses vLLM's own queues: {error}")
        return None
    return Member(space)


def _member_of(config: Any) -> Member | None:
    member = _members.get((os.getpid(), config.instance_id))
    return member if member and not member.space.closed else None


def latest() -> Member | None:
    return _latest.get(os.getpid())


def is_unwatched() -> bool:
    """Whether this process is part of an engine that is left as it is."""
    return _latest.get(os.getpid(), True) is None


def _enlist(config: Any, member: Member | None) -> None:
    _latest[os.getpid()] = member
    if member:
        _members[os.getpid(), config.instance_id] = member


# ---- The patches ----


def _start_front_end(original: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
    member = _join(kwargs["vllm_config"] if "vllm_config" in kwargs else args[3], FRONT_END)
    if member:
        manager._shmsync = member
        weakref.finalize(manager, member.leave)  # it runs after vLLM's own, which ends the engine
    original(manager, *args, **kwargs)


def _stop_front_end(original: Any, manager: Any, timeout: float | None = None) -> Any:
    """With a timeout of 0 vLLM kills its processes before they can leave, which would be deaths."""
    if hasattr(manager, "_shmsync") and timeout == 0:
        module = sys.modules[original.__module__]
        choose = getattr(module, "get_engine_process_shutdown_timeout", lambda *_: 0)
        if not getattr(manager, "_request_shutdown_timeout", 0) and not choose(0, 0):
            timeout = _grace()
    return original(manager, timeout)


def _start_engine(
    original: Any, executor: Any, vllm_config: Any, *args: Any, **kwargs: Any
) -> None:
    index = vllm_config.parallel_config.data_parallel_index
    member = _join(vllm_config, f"engine{index or ''}")
    _enlist(vllm_config, member)
    if member:
        member.is_engine = True
        executor._shmsync = member
    try:
        original(executor, vllm_config, *args, **kwargs)
    except BaseException as error:
        if member:
            member.leave(error)
        raise


def _stop_engine(original: Any, executor: Any) -> Any:
    """vLLM calls this as an exception passes, too."""
    if member := getattr(executor, "_shmsync", None):
        member.leave(sys.exc_info()[1])
    return original(executor)


def _start_worker(original: Any, worker: Any) -> Any:
    """A spawned worker loads its plug-ins just before this. A lone one is in the engine core."""
    config = worker.vllm_config
    parallel = config.parallel_config
    rank = parallel.data_parallel_index * parallel.world_size + worker.global_rank
    if not (member := _member_of(config)):
        member = _join(config, f"worker{rank}", exit_with_space=_grace())
        _enlist(config, member)
    if not member:
        return original(worker)

    member.rank = rank
    worker._shmsync = member  # the engine core gives its configuration another id later
    worker.load_model = functools.partial(member.run, worker.load_model)
    return member.run(original, worker)


def _run_worker(original: Any, process: Any) -> Any:
    """vLLM logs a worker's exception, and exits as if all was well."""
    try:
        return original(process)
    finally:
        if member := latest():
            cancelled = process.rpc_broadcast_mq.shutting_down
            member.leave(None if cancelled else sys.exc_info()[1])


def _step(original: Any, worker: Any, *args: Any, **kwargs: Any) -> Any:
    member = vars(worker).get("_shmsync")
    if not member or member.space.closed:
        return original(worker, *args, **kwargs)
    member.steps += 1
    with member.space.doing(f"step {member.steps}"):
        return original(worker, *args, **kwargs)


_PATCHES: dict[str, tuple[str, Callable[..., Any]]] = {
    f"{_MANAGER}.__init__": (
        "self local_engine_count start_index local_start_index vllm_config",
        _start_front_end,
    ),
    f"{_MANAGER}.shutdown": ("self timeout", _stop_front_end),
    f"{_EXECUTORS}.abstract:Executor.__init__": ("self vllm_config", _start_engine),
    f"{_EXECUTORS}.multiproc_executor:MultiprocExecutor.shutdown": ("self", _stop_engine),
    f"{_EXECUTORS}.uniproc_executor:UniProcExecutor.shutdown": ("self", _stop_engine),
    f"{_EXECUTORS}.multiproc_executor:WorkerProc.worker_busy_loop": ("self", _run_worker),
    f"{_WORKER}.init_device": ("self", _start_worker),
    f"{_WORKER}.execute_model": ("self scheduler_output", _step),
}
_FIELDS = {
    "vllm.config:VllmConfig": "instance_id",
    "vllm.config:ParallelConfig": (
        "data_parallel_index enable_elastic_ep enable_fault_tolerance use_ray world_size"
    ),
    "vllm.envs": "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS",
}


def check() -> str | None:
    for path, fields in _FIELDS.items():
        owner = pkgutil.resolve_name(path)
        for field in fields.split():
            if not hasattr(owner, field) and field not in owner.__annotations__:
                return f"{path} has no {field}"
    return mismatch({name: parameters for name, (parameters, _) in _PATCHES.items()})


def patch() -> None:
    for name, (_, wrapper) in _PATCHES.items():
        wrap(name, wrapper)
