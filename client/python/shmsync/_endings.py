"""Noticing how this process ends, where Python offers no hook for that."""

import atexit
import importlib
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

from ._errors import describe, exit_status_of
from ._process import child_name

Fail = Callable[[str, int], None]
"""Is given a reason, which may be empty, and the exit status, or 0 if that is not known."""

_hooked_exceptions = False
_hooked_exit = False


def _hook_exceptions(fail: Fail) -> None:
    """Peers hear of an uncaught exception at once: the exit may first wait for those very peers."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # Programs also call the hook merely to print an exception, from a frame of their own.
        fatal = sys._getframe().f_back is None and not (hasattr(sys, "ps1") or sys.flags.inspect)
        try:
            previous(kind, error, trace)
        finally:
            if fatal:
                fail(describe(error), 0)

    sys.excepthook = hook


def _hook_exit(detach: Callable[[], None]) -> None:
    """A forked child of `multiprocessing` ends in os._exit, and nothing else learns its status."""
    previous = os._exit

    def exit_after_detaching(status: int) -> NoReturn:
        try:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if status == 0 and caller.startswith("multiprocessing."):
                detach()
        finally:
            previous(status)

    os._exit = exit_after_detaching


def _hook_join(module: str, function: str, fail: Fail) -> None:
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
                fail(reason, status & 0xFF)
        return previous(*arguments)

    setattr(sys.modules[module], function, join_after_reporting)


def watch(fail: Fail, detach: Callable[[], None], before_exit: Callable[[], None]) -> None:
    """Call it on attaching. The extension module sees to an ordinary exit."""
    global _hooked_exceptions, _hooked_exit
    if not _hooked_exceptions:
        _hooked_exceptions = True
        _hook_exceptions(fail)
        atexit.register(before_exit)
    if not _hooked_exit and "multiprocessing" in sys.modules and _may_be_child():
        _hooked_exit = True
        _hook_exit(detach)
        _hook_join("multiprocessing.util", "_exit_function", fail)
        _hook_join("threading", "_shutdown", fail)


def _may_be_child() -> bool:
    """A child imports the main module, and unpickles its arguments, before it has a parent."""
    process = sys.modules["multiprocessing"].current_process()
    return child_name() is not None or getattr(process, "_inheriting", False)
