"""The exceptions, and the fault that they carry."""

import builtins
import threading
import traceback
from dataclasses import dataclass
from typing import Literal

Cause = Literal["died", "aborted", "closed", "lost"]


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Who ended something, and how. `str` gives it as a sentence."""

    cause: Cause
    label: str
    """Empty if no member is to blame. Elsewhere in a cluster it is LABEL@HOST, or a lost HOST."""
    pid: int
    """In that process's own PID namespace."""
    signal: int | None
    exit_status: int | None
    time: float
    """When it was noticed, as from `time.time`."""
    reason: str
    """Such as the text of its exception. It may be empty."""
    message: str

    def __str__(self) -> str:
        return self.message


class Error(Exception):
    """The base of shmsync's exceptions. It is raised itself when a resource has run out."""

    fault: Fault | None = None


class TimeoutError(Error, builtins.TimeoutError):
    """A wait ran out of time, and took nothing. The message says what was missing."""


class BrokenError(Error, threading.BrokenBarrierError):
    """What was waited for will never come. `fault` says who is to blame, if anyone is."""


class PeerDiedError(BrokenError):
    """A process that this depends on died, or ended with an exception."""


class AbortedError(BrokenError):
    """The space or the object was aborted."""


class ClosedError(BrokenError):
    """The other side closed or left, or this side did."""


class HostLostError(BrokenError):
    """A host of the cluster did not renew its lease. Its processes may still run."""


class CancelledError(Error):
    """`Space.cancel` ended the wait."""


class InitFailedError(Error):
    """An initialiser failed for good. The message has its reason."""


class JobFailedError(Error):
    """A worker failed the job, or an exception left its block. The message has the text."""


class DeadlockError(Error):
    """An initialiser, or the holder of a lock or a loan, would wait for itself."""


class BusyError(Error):
    """Every signaler has come already, or the rank or the end of a channel is taken."""


class NotFoundError(Error, LookupError):
    """There is no such object, space or process, or no value yet."""


class UsageError(Error, ValueError):
    """A bad argument, a role that the object lacks, or an object of another kind or size."""


class QuotaError(Error):
    """This user has all that the daemon's configuration allows. The message names the quota."""


class NoDaemonError(Error):
    """No daemon that this package understands answered in time."""


class GpuError(Error):
    """There is no usable GPU, or the CUDA driver failed."""


def encode_reason(text: str) -> bytes:
    """Any text can be a reason: the library cleans it and cuts it."""
    return text.replace("\0", " ").encode(errors="backslashreplace")


def describe(exception: BaseException) -> str:
    return "".join(traceback.format_exception_only(exception)).strip()


def exit_status_of(exception: BaseException) -> int:
    """That of a process which this exception ends."""
    code = exception.code if isinstance(exception, SystemExit) else 1
    return code & 0xFF if isinstance(code, int) else int(code is not None)


def failure_of(exception: BaseException | None) -> str | None:
    """What to tell the peers of an exception that ends a block, or None if that is no failure."""
    if exception is None or isinstance(exception, GeneratorExit):
        return None
    if isinstance(exception, SystemExit) and exception.code in (None, 0):
        return None
    return describe(exception)
