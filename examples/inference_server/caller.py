"""The front end's side of the queue."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable

import shmsync

_MOST_QUEUED = 256


class UnavailableError(Exception):
    """A good request could not be served. `worker` is the label of the one to blame, if any."""

    def __init__(self, message: str, worker: str | None = None) -> None:
        super().__init__(message)
        self.worker = worker


@dataclasses.dataclass
class Reply:
    parts: AsyncIterator[tuple[str, int]]  # a worker's label, and a token
    limit: int
    why_cancelled: Callable[[], str]
    worker: str | None = None

    async def tokens(self) -> AsyncIterator[int]:
        try:
            async for worker, token in self.parts:
                self.worker = worker
                yield token
        except shmsync.CancelledError:
            raise UnavailableError(self.why_cancelled(), self.worker) from None
        except shmsync.Error as error:
            if error.fault:
                raise UnavailableError(str(error.fault), error.fault.label) from None
            raise UnavailableError(str(error), self.worker) from None


class Caller:
    def __init__(self, space: shmsync.Space) -> None:
        self.phase = "starting"
        self._space = space
        self._requests = self._open()
        self._reason = ""

    def _open(self) -> shmsync.Queue:
        # Only the pool knows whether another worker will come, so the grace has no end.
        return self._space.queue("requests", grace=None)

    @property
    def queued(self) -> int:
        return self._requests.qsize()

    def fail_all(self, reason: str) -> None:
        """Fail the requests that there are now. A cancel lasts, so later ones get a new handle."""
        self._reason = reason
        self._requests.cancel()
        if self.phase != "stopping":
            self._requests = self._open()

    @contextlib.asynccontextmanager
    async def submit(self, prompt: list[int], limit: int) -> AsyncIterator[Reply]:
        """Leaving the block cancels whatever remains of the job."""
        if self.phase != "serving":
            raise UnavailableError(f"the server is {self.phase}")
        if self.queued >= _MOST_QUEUED:
            raise UnavailableError(f"{_MOST_QUEUED} requests are waiting already")
        async with contextlib.aclosing(self._requests.stream_async((prompt, limit))) as parts:
            yield Reply(parts, limit, lambda: self._reason)
