"""Spaces: attaching, and opening objects."""

from __future__ import annotations

import collections
import contextlib
import operator
import os
import subprocess
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, overload

from . import _core, _process
from ._atomic import Atomic
from ._barrier import Barrier
from ._buffer import Buffer
from ._channel import Channel
from ._doing import Doing
from ._errors import NotFoundError, TimeoutError, UsageError, encode_reason, failure_of
from ._event import Event
from ._filelock import FileLock, names_of
from ._gpu import Device, ordinal_of
from ._lock import Lock
from ._members import EndWatch, Member, MemberWatch, make_member
from ._mp_queue import JoinableMpQueue, MpQueue, Shared
from ._object import check_range, open_flags
from ._once import Once
from ._queue import Queue
from ._rlock import RLock
from ._semaphore import Semaphore
from ._session import Session, Terms
from ._tensors import Framework, Tensors
from ._time import deadline_of

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

_LEAST_LINGER = 0.1
_USUAL_EXIT_GRACE = 5
_FILE_NAMES_KEPT = 1024


def attach(
    name: str | None = None,
    *,
    label: str | None = None,
    dir: str | os.PathLike[str] | None = None,
    vital: bool = False,
    observer: bool = False,
    join: bool = False,
    spawn: bool = False,
    linger: float = 10,
    spin: float | None = None,
    connect_timeout: float = 5,
    exit_with_space: float | None = None,
) -> Space:
    """Make this process a member of a space, until it detaches or ends.

    Args:
        name: By default $SHMSYNC_SPACE, else "default".
        label: What faults and `shmsync status` call this member. By default the script's name.
        dir: The daemon's directory. By default $SHMSYNC_DIR, else that of this user's daemon.
        vital: The space ends when this member dies or leaves.
        observer: This member keeps nothing alive.
        join: Never start the space. With no member there, raise its last fault or NotFoundError.
        spawn: Start a daemon if none is running, now and whenever it dies.
        linger: How long that daemon stays once it has no space.
        spin: How long a wait spins before it sleeps. By default briefly, and only while that pays.
        connect_timeout: How long a call that needs the daemon waits for one.
        exit_with_space: When the space ends, this process gets SIGTERM, and SIGKILL this many
            seconds later. So does each child that uses this space.
    """
    if not linger >= _LEAST_LINGER:
        raise UsageError(f"linger must be {_LEAST_LINGER} seconds or more, not {linger!r}")
    if label is None:
        label = _process.as_label(_process.default_label())

    if isinstance(exit_with_space, bool):
        exit_with_space = _USUAL_EXIT_GRACE if exit_with_space else None
    deadline_of(exit_with_space)

    terms = Terms("", b"", label, observer, spin, connect_timeout, linger if spawn else None)
    space = Space(terms._replace(exit_grace=exit_with_space), _process.new_token())
    flags = (_core.VITAL if vital else 0) | (_core.JOIN if join else 0)
    space._join(name, None if dir is None else os.fsencode(dir), label, flags)
    return space


def _term(what: str, number: int | None, most: int) -> int:
    """The library takes 0 for one that is left out."""
    return 0 if number is None else check_range(what, number, 1, most)


class Space(Session):
    """This process's membership of a space. `attach` makes it.

    Its `with` block detaches, or abandons the space if an exception leaves it.

    Each method that opens an object creates it or joins it, and takes these keywords:

    - `persist`: keep the object until it is unlinked, and not just until the last member leaves.
    - `transient`: remove it at its last close.
    - `idle`: long waits on it are normal, and no sign of a hang.
    """

    def __init__(self, terms: Terms, token: bytes) -> None:
        super().__init__(terms)
        self._token = token
        self._file_names: collections.deque[str] = collections.deque(maxlen=_FILE_NAMES_KEPT)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self.closed:
            raise self._closed_error()
        _process.by_token[self._token] = self
        return _rebuild, (tuple(self._terms), self._token)

    def __repr__(self) -> str:
        state = " detached" if self.closed else "" if self._is_open else " not attached yet"
        return f"<shmsync.Space {self.name!r} as {self.label!r}{state}>"

    def close(self) -> None:
        """The same as `detach`."""
        self.detach()

    def __enter__(self) -> Space:
        self._ensure_open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        failure = failure_of(exception)
        return self.detach() if failure is None else self.abandon(failure)

    # ---- The space as a whole ----

    def abort(self, reason: str = "") -> None:
        """End the space: every wait that would block raises AbortedError."""
        self._abort(encode_reason(reason))

    def wait_ended(self, timeout: float | None = None) -> None:
        """Wait until the space has ended, and raise that fault. It is no wait in `shmsync why`."""
        if _core.greenlet_library():
            with EndWatch(self) as watch, contextlib.suppress(TimeoutError):
                watch.next(timeout)
            timeout = 0
        self._wait_ended(timeout)

    async def wait_ended_async(self, timeout: float | None = None) -> None:
        """As `wait_ended`."""
        with EndWatch(self) as watch, contextlib.suppress(TimeoutError):
            await watch.next_async(timeout)
        self._wait_ended(0)

    def doing(
        self, what: str, waits_for: Iterable[str] = ()
    ) -> contextlib.AbstractContextManager[None]:
        """Mark what a `with` block does outside shmsync, for `shmsync why`, traces and faults.

        Args:
            what: Such as "all-reduce 812". The first 67 bytes are kept.
            waits_for: The labels, or shell patterns, of the members without which the block cannot
                finish. One that is in a block with the same `what` has come.
        """
        return Doing(self, what, waits_for)

    def unlink(self, name: str) -> None:
        """Remove an object's name. Those who have it open keep it."""
        if name not in self._file_names:
            return self._unlink(name)
        for each in names_of(name):
            with contextlib.suppress(NotFoundError):  # a file lock goes by itself
                self._unlink(each)
        return None

    @overload
    def expect(self, label: str, pid: int) -> None: ...

    @overload
    def expect(self, label: BaseProcess | subprocess.Popen[Any]) -> None: ...

    def expect(self, label: Any, pid: int | None = None) -> None:
        """End the space if a child process ends before it has attached.

        Give a `multiprocessing.Process` that has been started, or a `subprocess.Popen`: it, or a
        process that it starts, may attach under any label. Or give a label and a pid.
        """
        if pid is None:
            self._expect_process(label)
        else:
            self._expect(label, pid, False)

    def _expect_process(self, process: Any) -> None:
        if getattr(process, "pid", None) is None:
            raise UsageError(f"expect takes a process that has been started, not {process!r}")
        if hasattr(process, "exitcode"):
            label, status = f"{self.label}/{process.name}", "exitcode"
        else:
            words = getattr(process, "args", "child")
            words = [words] if isinstance(words, (str, bytes, os.PathLike)) else words
            label, status = os.path.basename(os.fsdecode(words[0])), "returncode"
        try:
            self._expect(_process.as_label(label or "child"), process.pid, True)
        except NotFoundError:
            if (code := getattr(process, status, None)) is None:
                raise
            if code:  # else it has done its work already
                raise NotFoundError(f"{label} (pid {process.pid}) has ended with {code}") from None

    def members(self) -> list[Member]:
        """Return the live members, oldest first."""
        return [make_member(*member) for member in self._members()]

    def watch(self) -> MemberWatch:
        """Start to watch members join, leave and die."""
        return MemberWatch(self)

    # ---- Opening ----

    def semaphore(
        self,
        name: str,
        *,
        bound: bool = False,
        renew: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Semaphore:
        """Open a semaphore for waiting.

        A `bound` waiter's death breaks it, as a signaler's does. With `renew`, such a waiter
        replaces a broken semaphore.
        """
        flags = (_core.BOUND if bound else 0) | (_core.RENEW if renew else 0)
        return Semaphore(self, name, flags | open_flags(persist, transient, idle), 0)._opened()

    def signaler(
        self,
        name: str,
        signalers: int | None = 1,
        *,
        renew: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Semaphore:
        """Open a semaphore for signalling and waiting, as one of `signalers`.

        The death of any breaks it, and it closes when all have come and closed. With None, any
        number may come and go unwatched. With `renew`, a broken semaphore is replaced.
        """
        if signalers is not None:
            signalers = check_range("signalers", signalers, 1, _core.ANYONE - 1)
        flags = (_core.RENEW if renew else 0) | open_flags(persist, transient, idle)
        return Semaphore(self, name, flags, signalers or _core.ANYONE)._opened()

    def once(
        self,
        name: str,
        *,
        cluster: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Once:
        """Open a once, to call or to use as a decorator. With `cluster`, it spans all hosts."""
        flags = (_core.CLUSTER if cluster else 0) | open_flags(persist, transient, idle)
        return Once(self, name, flags)._opened()

    def lock(
        self,
        name: str,
        permits: int = 1,
        *,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Lock:
        """Open a lock with that many permits."""
        permits = check_range("permits", permits, 1, _core.GROUP_MAX)
        return Lock(self, name, open_flags(persist, transient, idle), permits)._opened()

    def rlock(
        self, name: str, *, persist: bool = False, transient: bool = False, idle: bool = False
    ) -> RLock:
        """Open a lock of one permit as a `multiprocessing.RLock`."""
        return RLock(self, name, open_flags(persist, transient, idle), None)._opened()

    def filelock(
        self,
        name: str | bytes | os.PathLike[Any],
        timeout: float | None = -1,
        *,
        blocking: bool = True,
        thread_local: bool = True,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> FileLock:
        """Open a lock that stands for a file, as a `filelock.FileLock`. No file is made.

        It excludes every other path that leads to that file, and the lock of the same name.
        Without `thread_local`, all threads hold it together. It goes when nobody has it open.
        """
        path = os.fsdecode(name)
        first = names_of(path)[0]
        flags = open_flags(persist, transient, idle) | _core.HANDLE_DISPOSABLE
        self._file_names.append(first)
        return FileLock(self, first, flags, timeout, path, blocking, thread_local)._opened()

    def barrier(
        self,
        name: str,
        parties: int,
        rank: int | None = None,
        *,
        cluster: bool = False,
        renew: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Barrier:
        """Open a barrier as `rank`. With `renew`, a broken barrier is replaced.

        Without a rank, each process takes a free one when it first waits or enters the barrier's
        `with` block. Only from then on does its death break the barrier.

        Once its ranks have met and left, it serves the next set of processes. With `cluster`, the
        ranks are those of all the job's hosts.
        """
        parties = check_range("parties", parties, 1, _core.GROUP_MAX)
        flags = (_core.RENEW if renew else 0) | open_flags(persist, transient, idle)
        barrier = Barrier(self, name, flags | (_core.CLUSTER if cluster else 0), parties)
        if rank is None:
            barrier._onlooker()
        else:
            barrier._rank_is_given = True
            barrier._open_rank(check_range("the rank", rank, 0, parties - 1))
        return barrier

    def atomic(self, name: str, *, persist: bool = False, transient: bool = False) -> Atomic:
        """Open an atomic."""
        return Atomic(self, name, open_flags(persist, transient, False))._opened()

    def event(
        self, name: str, *, persist: bool = False, transient: bool = False, idle: bool = False
    ) -> Event:
        """Open an event."""
        return Event(self, name, open_flags(persist, transient, idle))._opened()

    def channel_writer(
        self,
        name: str,
        readers: int = 1,
        *,
        capacity: int | None = None,
        limit: int | None = None,
        renew: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Channel:
        """Open a channel as its one writer. Each of its `readers` gets every message.

        The writer may be `capacity` bytes ahead of the slowest, by default 4 MiB. Messages larger
        than that go without waiting while the unread ones total no more than `limit`, by default
        2 GiB, which is also the largest message. With `renew`, a broken channel is replaced.
        """
        readers = check_range("readers", readers, 1, _core.GROUP_MAX)
        terms = (
            _term("limit", limit, _core.LIMIT_MOST),
            _term("capacity", capacity, _core.CAPACITY_MOST),
        )
        flags = (_core.RENEW if renew else 0) | open_flags(persist, transient, idle)
        return Channel(self, name, flags, _core.WRITER_RANK, readers, terms)._opened()

    def channel_reader(
        self,
        name: str,
        rank: int = 0,
        *,
        renew: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Channel:
        """Open a channel as reader `rank`, before or after its writer does."""
        rank = check_range("the rank", rank, 0, _core.GROUP_MAX - 1)
        flags = (_core.RENEW if renew else 0) | open_flags(persist, transient, idle)
        return Channel(self, name, flags, rank, 0, (0, 0))._opened()

    def queue(
        self,
        name: str,
        slots: int | None = None,
        *,
        worker: bool = False,
        attempts: int | None = None,
        limit: int | None = None,
        grace: float | None = 0,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Queue:
        """Open a queue, to send jobs or, as a `worker`, to take them too.

        A size that is left out is the creator's.

        Args:
            name: The queue's.
            slots: How many jobs it holds, until each is over. By default 1,024.
            worker: Callers count on this process until it closes the queue or dies.
            attempts: How many workers may die with one job. By default 3.
            limit: The largest message, and the total of large requests. By default 2 GiB.
            grace: How long this object's waits go on after the last worker has died or left.
            persist: Keep it until it is unlinked.
            transient: Remove it at its last close.
            idle: Long waits for replies or for room are no sign of a hang.
        """
        deadline_of(grace)
        terms = (
            _term("limit", limit, _core.LIMIT_MOST),
            _term("attempts", attempts, _core.ATTEMPTS_MOST),
        )
        flags = (_core.HANDLE_SIGNALER if worker else 0) | open_flags(persist, transient, idle)
        return Queue(
            self, name, flags, _term("slots", slots, _core.SLOTS_MOST), terms, grace
        )._opened()

    def mp_queue(self, name: str, maxsize: int = 0, *, grace: float | None = 10) -> MpQueue:
        """Open a queue as a `multiprocessing.Queue`.

        A wait for room raises PeerDiedError `grace` seconds after the last process that has called
        `get` has died.
        """
        return MpQueue(self._open_shared(name, maxsize, grace))

    def joinable_mp_queue(
        self, name: str, maxsize: int = 0, *, grace: float | None = 10
    ) -> JoinableMpQueue:
        """Open a queue as a `multiprocessing.JoinableQueue`. `grace` holds for its `join` too."""
        return JoinableMpQueue(self._open_shared(name, maxsize, grace))

    def _open_shared(self, name: str, maxsize: int, grace: float | None) -> Shared:
        deadline_of(grace)
        return Shared(self, name, 0, max(operator.index(maxsize), 0), grace)._opened()

    def buffer(
        self,
        name: str,
        size: int | None = None,
        *,
        create: bool = True,
        writable: bool = False,
        device: Device = None,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> Buffer:
        """Open a buffer on the host, or on the GPU `device`.

        A published buffer is read-only, unless its publisher and this process both ask for it
        `writable`. With a `size` it is writable, and is made, of zeros, unless it exists.
        Without `create`, this raises NotFoundError unless it is published or being filled.
        """
        writable = writable or size is not None
        flags = (_core.WRITABLE if writable else 0) | open_flags(persist, transient, idle)
        flags |= 0 if create else _core.EXISTING
        buffer = Buffer(self, name, flags, ordinal_of(device))._opened()
        if size is not None and create:
            buffer.create(size)
        elif size is not None:
            buffer.wait()
            buffer._of_size(size)
        return buffer

    def tensors(
        self,
        name: str,
        load: Callable[[], Tensors] | None = None,
        *,
        device: Device = None,
        framework: Framework | None = None,
        timeout: float | None = None,
        sticky: bool = False,
        persist: bool = False,
        transient: bool = False,
        idle: bool = False,
    ) -> dict[str, Any]:
        """Return read-only views of a dict of tensors, which one process loads and all share.

        Args:
            name: That of the buffer. Put the version of the weights in it.
            load: Returns PyTorch tensors or NumPy arrays by name. Without it, this only waits.
            device: Where the one copy is: on the host by default.
            framework: What the views are. By default what was loaded, and on a GPU "torch".
            timeout: For waiting on another process that loads.
            sticky: As for `Once.call`.
            persist: Keep the copy until it is unlinked.
            transient: Free the copy when the last process has deleted its views or left.
            idle: A long wait for the loader is no sign of a hang.
        """
        with self.buffer(
            name, device=device, persist=persist, transient=transient, idle=idle
        ) as buffer:
            return buffer.tensors(load, framework=framework, timeout=timeout, sticky=sticky)


def _rebuild(terms: tuple[Any, ...], token: bytes) -> Space:
    """Pickles name this function, so it keeps its name and its module."""
    with _process.mutex:
        known: Space | None = _process.by_token.get(token)
        if known is None or known.closed:
            known = _process.by_token[token] = Space(Terms(*terms), token)
        return known
