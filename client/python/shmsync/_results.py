"""The library's errors and faults, in Python's terms."""

import re

from . import _core, _errors
from ._errors import Cause, Error, Fault

_CAUSES: dict[int, Cause] = {
    _core.EPEERDIED: "died",
    _core.EABORTED: "aborted",
    _core.ECLOSED: "closed",
    _core.ELOST: "lost",
}

# Any other code is a plain Error.
_CLASSES: dict[int, type[Error]] = {
    _core.ETIMEDOUT: _errors.TimeoutError,
    _core.EPEERDIED: _errors.PeerDiedError,
    _core.EABORTED: _errors.AbortedError,
    _core.ECLOSED: _errors.ClosedError,
    _core.ELOST: _errors.HostLostError,
    _core.ECANCELED: _errors.CancelledError,
    _core.EFORKED: _errors.ClosedError,
    _core.EINVAL: _errors.UsageError,
    _core.EMISMATCH: _errors.UsageError,
    _core.EBUSY: _errors.BusyError,
    _core.ENOENT: _errors.NotFoundError,
    _core.EPERM: _errors.UsageError,
    _core.EDEADLK: _errors.DeadlockError,
    _core.EFAILED: _errors.InitFailedError,
    _core.JOB_HAS_FAILED: _errors.JobFailedError,
    _core.EAGAIN: _errors.NotFoundError,
    _core.ERANGE: _errors.UsageError,
    _core.ENODAEMON: _errors.NoDaemonError,
    _core.EPROTO: _errors.NoDaemonError,
    _core.ENOGPU: _errors.GpuError,
    _core.EGPU: _errors.GpuError,
    _core.EQUOTA: _errors.QuotaError,
}

# A timeout is frequent, and gives no advice. The other two quote the user.
_AS_THEY_ARE = (_core.ETIMEDOUT, _core.EFAILED, _core.JOB_HAS_FAILED)

# A message is made of tokens: words, and names in quotes, which may hold anything.
_TOKEN = re.compile(r"(?<!\S)(?:'.*?'|\w+)(?=[,;:]?(?:\s|$))")

# The tokens that Python spells otherwise. Older daemons send them too, so remove none.
_SPELLINGS = {
    "SHMSYNC_ANYONE": "signalers=None",
    "SHMSYNC_BOUND": "bound=True",
    "SHMSYNC_CLUSTER": "cluster=True",
    "SHMSYNC_JOIN": "join=True",
    "SHMSYNC_OBSERVER": "observer=True",
    "SHMSYNC_PERSIST": "persist=True",
    "SHMSYNC_RENEW": "renew=True",
    "SHMSYNC_TRANSIENT": "transient=True",
    "SHMSYNC_VITAL": "vital=True",
    "SHMSYNC_WRITABLE": "writable=True",
    "shmsync_buffer_allocate": "Draft.allocate",
    "shmsync_once_get": "Once.get",
    "shmsync_queue_open_worker": "worker=True",
    "shmsync_sem_open_signaler": "Space.signaler",
    "shmsync_sem_register": "Semaphore.register",
    "shmsync_sem_renew": "Semaphore.renew",
    "'shmsync run -- COMMAND'": "'shmsync run -- COMMAND' or spawn=True",
}


def respell(text: str) -> str:
    return _TOKEN.sub(lambda token: _SPELLINGS.get(token[0], token[0]), text)


def make_fault(
    code: int,
    label: bytes,
    pid: int,
    signal: int,
    exit_status: int,
    time_ns: int,
    reason: bytes,
    message: bytes,
) -> Fault:
    return Fault(
        cause=_CAUSES.get(code, "aborted"),
        label=label.decode(errors="replace"),
        pid=pid,
        signal=signal or None,
        exit_status=exit_status if exit_status >= 0 else None,
        time=time_ns / 1e9,
        reason=reason.decode(errors="replace"),
        message=message.decode(errors="replace"),
    )


def make_error(code: int, message: bytes, fault: Fault | None) -> Error:
    """A fault's words are the user's own, and stay as they are."""
    text = message.decode(errors="replace")
    if fault is not None:
        head, *tail = text.partition(f": {fault}")
        text = "".join([respell(head), *tail])
    elif code not in _AS_THEY_ARE:
        text = respell(text)
    error = _CLASSES.get(code, Error)(text)
    error.fault = fault
    return error
