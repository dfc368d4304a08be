"""A membership, beneath the objects that are opened in it: joining, children, and leaving."""

from __future__ import annotations

import asyncio
import os
import weakref
from typing import ClassVar, NamedTuple

from . import _core, _endings, _process, _programs
from ._dispatch import LoopDispatcher
from ._errors import ClosedError, Error, NotFoundError, UsageError, encode_reason
from ._gpu import collect
from ._greenlets import HubDispatcher

sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class _Origin(NamedTuple):
    """Which of the spaces of one name a member is in, and as whom."""

    daemon: str
    owner: int
    uid: int


def _daemon_of(lock_fd: int) -> str:
    """Its id, from the name of the member's file."""
    try:
        return os.readlink(f"/proc/self/fd/{lock_fd}").split(".")[-3]
    except OSError:
        return ""


class Terms(NamedTuple):
    """How a member attached, and so how its children do."""

    name: str
    dir: bytes
    label: str
    observer: bool
    spin: float | None
    connect_timeout: float
    linger: float | None  # None unless it spawns
    dir_is_default: bool = False
    origin: _Origin | None = None
    exit_grace: float | None = None


class Dependant(_core.Handle):
    """An object, as its session sees it at a fork and at its own end."""

    _CAN_OWN: ClassVar[bool] = False

    def _forget_parent(self) -> None:
        """Called in a forked child."""

    def _flush(self) -> None:
        """Before a clean leave: sends what this process has yet to."""

    def _salvage(self) -> str:
        """The same before a failure, for as long as that gets on. Returns what is lost."""
        return ""

    def _keep_for(self, threads: set[int]) -> bool:
        """After a detach: whether one of these threads is still at work on what it owns."""
        return False

    def _leave_space(self) -> None:
        raise NotImplementedError


class Session(_core.Space):
    """All of a `Space` that its objects need."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._objects: weakref.WeakSet[Dependant] = weakref.WeakSet()
        self._forget_parent()
        sessions.add(self)

    def _forget_parent(self) -> None:
        self._dispatchers: dict[tuple[asyncio.AbstractEventLoop, int | None], LoopDispatcher] = {}
        self._hub_dispatchers: dict[tuple[int, int | None], HubDispatcher] = {}
        for named in list(self._objects):
            named._forget_parent()

    def _join(self, name: str | None, dir: bytes | None, label: str, flags: int) -> None:
        terms = self._terms
        _endings.watch(_fail_all, _detach_all, _spare_all)
        uid = os.geteuid()
        spawns = terms.linger is not None and (terms.origin is None or terms.origin.uid == uid)
        name, dir, default, owner, lock_fd = self._attach(
            name,
            dir,
            label,
            flags | (_core.OBSERVER if terms.observer else 0),
            terms.spin,
            terms.connect_timeout,
            os.fsencode(_programs.path_of("shmsyncd")) if spawns else b"",
            terms.linger or 0,
        )
        origin = _Origin(_daemon_of(lock_fd), owner, uid)
        default = default or terms.dir_is_default
        self._terms = terms._replace(
            name=name, dir=dir, label=label, dir_is_default=default, origin=origin
        )
        if terms.exit_grace is not None:
            self._exit_with_space(terms.exit_grace)

    def _reopen(self) -> None:
        with _process.mutex:
            if self._is_open or self.closed:
                return
            terms = self._terms
            try:
                self._join_as_child()
            except Error as error:
                self._terms = terms
                if terms.origin and terms.origin.uid != os.geteuid() and not error.fault:
                    raise UsageError(
                        f"this process runs as uid {os.geteuid()}, and was handed space "
                        f"{self.name!r} by uid {terms.origin.uid}. A space is private to a user: "
                        "attach after changing user, or list both in shmsyncd's shared_spaces"
                    ) from error
                raise

    def _join_as_child(self) -> None:
        """A child must not run on in a fresh space when the one that it was given has failed."""
        terms = self._terms
        label = _process.as_label(f"{terms.label}/{_process.child_name() or 'child'}")
        cleared = terms.dir_is_default and not os.path.exists(f"{self.dir}/{_core.ATTACH_SOCKET}")
        dir = None if cleared and not os.environ.get("SHMSYNC_DIR") else terms.dir
        try:
            self._join(terms.name, dir, label, 0 if terms.observer else _core.JOIN)
        except NotFoundError:
            self._join(terms.name, dir, label, 0)

        was, now = terms.origin, self._terms.origin
        if was and now and (now.owner != was.owner or "" != now.daemon != was.daemon != ""):
            self._leave_for_now()
            raise NotFoundError(
                f"space {self.name!r} in {self.dir} is not the one that this process was handed: "
                "another daemon serves that path here, or the space is no longer shared. Give this "
                "process the same directory as its parent, or attach anew"
            )

    def _closed_error(self) -> Error:
        return ClosedError(f"this member has detached from space {self.name!r}")

    def _adopt(self, named: Dependant) -> None:
        with _process.mutex:
            self._objects.add(named)

    def _dispatcher(self, gpu: int | None = None) -> LoopDispatcher:
        loop = asyncio.get_running_loop()
        dispatcher = self._dispatchers.get((loop, gpu))
        if dispatcher is None:
            with _process.mutex:
                for key in [key for key in self._dispatchers if key[0].is_closed()]:
                    self._dispatchers.pop(key).retire()
                dispatcher = self._dispatchers[loop, gpu] = LoopDispatcher(self, loop, gpu)
        return dispatcher

    def _hub_dispatcher(self, gpu: int | None = None) -> HubDispatcher:
        key = _core.thread_id(), gpu
        dispatcher = self._hub_dispatchers.get(key)
        if dispatcher is None:
            dispatcher = self._hub_dispatchers[key] = HubDispatcher(self, gpu)
        return dispatcher

    @property
    def name(self) -> str:
        """The space's name."""
        return self._terms.name

    @property
    def label(self) -> str:
        """This member's label. A child's is its parent's, a slash, and its own name."""
        return self._terms.label

    @property
    def dir(self) -> str:
        """The daemon's directory."""
        return os.fsdecode(self._terms.dir)

    # ---- Leaving ----

    def _flush(self) -> None:
        with _process.mutex:
            objects = list(self._objects)
        for named in objects:
            named._flush()

    def _salvage(self, reason: str) -> bytes:
        """Returns the reason for a failure, with whatever could not be sent before it."""
        with _process.mutex:
            objects = list(self._objects)
        losses = [named._salvage() for named in objects]
        return encode_reason("; ".join(filter(None, [reason, *losses])))

    def _spare_owners(self) -> None:
        with _process.mutex:
            owners = [named for named in self._objects if named._CAN_OWN]
        for named in owners:
            named._spare(True)

    def _end(self, reason: bytes | None) -> None:
        """What another thread has taken stays its own, until it gives that back."""
        if threads := _process.other_threads():
            self._spare_owners()
        self._leave(reason)
        with _process.mutex:
            objects = list(self._objects)
            dispatchers, self._dispatchers = self._dispatchers, {}
            self._hub_dispatchers = {}  # each is freed when its last waiter has heard
        for named in objects:
            if not (threads and named._keep_for(threads)):
                named._leave_space()
        for dispatcher in dispatchers.values():
            dispatcher.retire()
        collect()

    def detach(self) -> None:
        """Leave cleanly, and close every object. Views of buffers stay valid.

        A permit or an attempt that another thread has taken passes on when that thread is done.
        """
        try:
            self._flush()
        finally:
            self._end(None)

    def abandon(self, reason: str = "") -> None:
        """Leave as a failure. To the peers it is a death, with `reason` in its fault."""
        self._end(self._salvage(reason))


# ---- All of this process's ----


def _fail_all(reason: str, exit_status: int) -> None:
    """A thread that is still at work keeps its permits until the process has ended."""
    for session in list(sessions):
        if session._is_open:
            session._report_failure(session._salvage(reason), exit_status)
        if not _process.other_threads():
            session.abandon(reason)


def _spare_all() -> None:
    """Daemon threads run on through a clean exit, so what they own waits for its end."""
    for session in list(sessions):
        session._flush()
    if _process.other_threads():
        for session in list(sessions):
            session._spare_owners()


def _detach_all() -> None:
    for session in list(sessions):
        session.detach()


def _after_fork() -> None:
    for session in list(sessions):
        session._forget_parent()


os.register_at_fork(after_in_child=_after_fork)
