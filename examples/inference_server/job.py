"""A request on its way between an HTTP handler and a worker."""

import asyncio
from collections.abc import AsyncIterator


class UnavailableError(Exception):
    """A good request could not be served. `worker` is the label of the one to blame, if any."""

    def __init__(self, message: str, worker: str | None = None) -> None:
        super().__init__(message)
        self.worker = worker


class Job:
    """Tokens queue up here, so a client that reads slowly holds no worker and no permit."""

    def __init__(self, prompt: list[int], limit: int) -> None:
        self.prompt = prompt
        self.limit = limit
        self.worker: str | None = None
        self.abandoned = False
        self._events: asyncio.Queue[int | UnavailableError | None] = asyncio.Queue()

    def deliver(self, token: int) -> None:
        self._events.put_nowait(token)

    def finish(self) -> None:
        self._events.put_nowait(None)

    def fail(self, reason: str) -> None:
        self._events.put_nowait(UnavailableError(reason, self.worker))

    async def tokens(self) -> AsyncIterator[int]:
        while (event := await self._events.get()) is not None:
            if isinstance(event, UnavailableError):
                raise event
            yield event
