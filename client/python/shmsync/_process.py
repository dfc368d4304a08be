"""This process's spaces and objects: how they reach children, and how they end with it."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import sys
import threading
import weakref
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from . import _core
from ._errors import describe, encode_reason, exit_status_of

if TYPE_CHECKING:
    from ._space import Space

# A copy that arrives in a process which has it already, or had it before a fork, is that object.
by_token: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()

spaces: weakref.WeakSet[Space] = weakref.WeakSet()

# Held to open or renew what other threads can see. Use it through the module: a fork replaces it.
mutex = threading.RLock()

_hooked_exceptions = False
_hooked_exit = False


def new_token() -> bytes:
    return os.urandom(16)


def child_name() -> str | None:
    """The name of this process, if `multiprocessing` started it."""
    module = sys.modules.get("multiprocessing")
    if module is None or module.parent_process() is None:
        return None
    return str(module.current_process().name)


def default_label() -> str:
    script = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    if script == "__main__.py":
        script = os.path.basename(os.path.dirname(sys.argv[0]))
    return child_name() or (script if script and not script.startswith("-") else "python")


def as_label(text: str) -> str:
    """Makes a valid label of a text that was not chosen to be one."""
    printable = "".join(c if c.isprintable() else "?" for c in text)
    return printable.encode()[-255:].decode(errors="ignore")


def has_child_since(boot_time: float, but: int) -> bool:
    """Whether a child that was started since then, by CLOCK_BOOTTIME, is alive."""
    tick = int(boot_time * os.sysconf("SC_CLK_TCK"))
    for children in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for pid in set(map(int, children.read_bytes().split())) - {but}:
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                if fields[0] != b"Z" and int(fields[19]) >= tick:
                    return True
    return False


def other_threads() -> set[int]:
    return set(sys._current_frames()) - {_core.thread_id()}


def _fail_all(reason: str, exit_status: int = 0) -> None:
    """A thread that is still at work keeps its permits until the process has ended."""
    for space in list(spaces):
        if space._is_open:
            space._report_failure(encode_reason(reason), exit_status)
        if not other_threads():
            space.abandon(reason)


def _spare_all() -> None:
    """Daemon threads run on through a clean exit, so what they own waits for its end."""
    if other_threads():
        for space in list(spaces):
            space._spare_owners()


def _hook_exceptions() -> None:
    """Peers hear of an uncaught exception at once: the exit may first wait for those very peers."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # Programs also call the hook merely to print an exception, from a frame of their own.
        fatal = sys._getframe().f_back is None and not (hasattr(sys, "ps1") or sys.flags.inspect)
        try:
            previous(kind, error, trace)
        finally:
            if fatal:
                _fail_all(describe(error))

    sys.excepthook = hook


def _hook_exit() -> None:
    """A forked child of `multiprocessing` ends in os._exit, and nothing else learns its status."""
    previous = os._exit

    def exit_after_detaching(status: int) -> NoReturn:
        try:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if status == 0 and caller.startswith("multiprocessing."):
                for space in list(spaces):
                    space.detach()
        finally:
            previous(status)

    os._exit = exit_after_detaching


def _hook_join(module: str, function: str) -> None:
    """A child of `multiprocessing` that has failed first joins its own children and threads.

    Those may be waiting for it, and the function that runs it reports to no hook.
    """
    previous = getattr(importlib.import_module(module), function)

    def join_after_reporting(*arguments: Any) -> Any:
        caller, error = sys._getframe().f_back, sys.exc_info()[1]
        if caller and caller.f_globals.get("__name__") == "multiprocessing.process":
            status = exit_status_of(error) if error else caller.f_locals.get("exitcode")
            if status:
                reason = "" if error is None or isinstance(error, SystemExit) else describe(error)
                _fail_all(reason, status & 0xFF)
        return previous(*arguments)

    setattr(sys.modules[module], function, join_after_reporting)


def watch_exit() -> None:
    """Call it on attaching. The extension module sees to an ordinary exit."""
    global _hooked_exceptions, _hooked_exit
    if not _hooked_exceptions:
        _hooked_exceptions = True
        _hook_exceptions()
        atexit.register(_spare_all)
    if not _hooked_exit and "multiprocessing" in sys.modules and _may_be_child():
        _hooked_exit = True
        _hook_exit()
        _hook_join("multiprocessing.util", "_exit_function")
        _hook_join("threading", "_shutdown")


def _may_be_child() -> bool:
    """A child imports the main module, and unpickles its arguments, before it has a parent."""
    process = sys.modules["multiprocessing"].current_process()
    return child_name() is not None or getattr(process, "_inheriting", False)


def _after_fork() -> None:
    global mutex
    mutex = threading.RLock()
    for space in list(spaces):
        space._forget_parent()


os.register_at_fork(after_in_child=_after_fork)
