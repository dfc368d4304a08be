"""Queues, channels, locks, barriers, once-init and shared buffers that tell survivors of a death.

Start with `attach`::

    with shmsync.attach("my-job", spawn=True) as space:
        weights = space.tensors("weights", load_weights)
        with space.lock("gpu"):
            ...

Timeouts are in seconds, and None waits for ever. Each wait has an awaitable form whose name ends in
``_async``. Every object can be passed to a child process, which becomes a member at its first use.
"""

from . import _core, _results
from ._atomic import Atomic
from ._barrier import Barrier
from ._buffer import Buffer, Draft
from ._channel import Channel
from ._errors import (
    AbortedError,
    BrokenError,
    BusyError,
    CancelledError,
    ClosedError,
    DeadlockError,
    Error,
    Fault,
    GpuError,
    HostLostError,
    InitFailedError,
    JobFailedError,
    NoDaemonError,
    NotFoundError,
    PeerDiedError,
    QuotaError,
    TimeoutError,
    UsageError,
)
from ._event import Event
from ._filelock import FileLock
from ._gpu import get_include, gpu_available
from ._job import Batch, Job
from ._lock import Lock, Permit
from ._members import Member, MemberEvent, MemberWatch
from ._memory import Memory
from ._mp_queue import JoinableMpQueue, MpQueue
from ._once import Attempt, Once
from ._queue import Queue
from ._rlock import RLock
from ._semaphore import (
    Semaphore,
    wait_all,
    wait_all_async,
    wait_any,
    wait_any_async,
)
from ._space import Space, attach

__version__: str = _core.VERSION

_core.set_makers(_results.make_error, _results.make_fault)

__all__ = [
    "AbortedError",
    "Atomic",
    "Attempt",
    "Barrier",
    "Batch",
    "BrokenError",
    "Buffer",
    "BusyError",
    "CancelledError",
    "Channel",
    "ClosedError",
    "DeadlockError",
    "Draft",
    "Error",
    "Event",
    "Fault",
    "FileLock",
    "GpuError",
    "HostLostError",
    "InitFailedError",
    "Job",
    "JobFailedError",
    "JoinableMpQueue",
    "Lock",
    "Member",
    "MemberEvent",
    "MemberWatch",
    "Memory",
    "MpQueue",
    "NoDaemonError",
    "NotFoundError",
    "Once",
    "PeerDiedError",
    "Permit",
    "Queue",
    "QuotaError",
    "RLock",
    "Semaphore",
    "Space",
    "TimeoutError",
    "UsageError",
    "attach",
    "get_include",
    "gpu_available",
    "wait_all",
    "wait_all_async",
    "wait_any",
    "wait_any_async",
]

# Tracebacks and pickles then use the names that will stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
