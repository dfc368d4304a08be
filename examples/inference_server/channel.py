"""How a request reaches one worker process, and how its tokens come back.

A channel carries one request at a time, in a buffer of 32-bit words:

    prompt length | token limit | the prompt's tokens ... | the reply's tokens ... | END

The front end writes up to the end of the prompt and signals `requests`. The worker appends one word
at a time and signals `replies` for each. A signal releases what was written before it, so the
buffer needs no lock. It holds a whole context, so a worker never waits for the front end to read.

Each side is the only signaler of its semaphore. Its death breaks that semaphore, which ends the
other side's wait with an error that names it. A replacement worker gets a new channel.
"""

from array import array
from collections.abc import AsyncIterator, Sequence

import shmsync

_PROMPT_LENGTH, _LIMIT, _TOKENS = range(3)
_END = -1
_WORD_SIZE = 4


class _Side:
    _requests: shmsync.Semaphore
    _replies: shmsync.Semaphore

    def __init__(self, space: shmsync.Space, name: str, size: int | None) -> None:
        self._buffer = space.buffer(f"{name}/tokens", size, writable=True, transient=True)
        self._cancelled = space.atomic(f"{name}/cancelled", transient=True)
        self._words = self._buffer.buf.cast("i")
        self._next = 0  # the index of the reply's next word

    def close(self) -> None:
        self._words.release()
        for named in self._requests, self._replies, self._cancelled, self._buffer:
            named.close()


class FrontSide(_Side):
    """The front end's side, which makes the channel. `context` is the most tokens it holds."""

    def __init__(self, space: shmsync.Space, name: str, context: int) -> None:
        super().__init__(space, name, (_TOKENS + context + 1) * _WORD_SIZE)
        self._requests = space.signaler(f"{name}/requests", transient=True)
        self._replies = space.semaphore(f"{name}/replies", transient=True)

    async def generate(self, prompt: Sequence[int], limit: int) -> AsyncIterator[int]:
        """Yield the reply's tokens. Read them all: only then is the channel free again."""
        self._next = _TOKENS + len(prompt)
        self._words[_PROMPT_LENGTH] = len(prompt)
        self._words[_LIMIT] = limit
        self._words[_TOKENS : self._next] = memoryview(array("i", prompt))
        self._cancelled.store(0)
        self._requests.signal()

        while True:
            await self._replies.wait_async()
            if self._words[self._next] == _END:
                return
            yield self._words[self._next]
            self._next += 1

    def cancel(self) -> None:
        """Ask the worker to end the reply early."""
        self._cancelled.store(1)

    def fault(self) -> str | None:
        """Why no more replies will come, if that is so."""
        fault = self._replies.fault
        return None if fault is None else str(fault)


class WorkerSide(_Side):
    """The worker's side."""

    def __init__(self, space: shmsync.Space, name: str) -> None:
        super().__init__(space, name, None)
        self._requests = space.semaphore(f"{name}/requests", transient=True, idle=True)
        self._replies = space.signaler(f"{name}/replies", transient=True)

    def receive(self) -> tuple[list[int], int]:
        """Wait for a request, and return its prompt and its token limit."""
        self._requests.wait()
        self._next = _TOKENS + self._words[_PROMPT_LENGTH]
        return self._words[_TOKENS : self._next].tolist(), self._words[_LIMIT]

    def send(self, token: int) -> None:
        self._words[self._next] = token
        self._next += 1
        self._replies.signal()

    def finish(self) -> None:
        self.send(_END)

    def orphaned(self) -> bool:
        """Whether the front end has closed the channel or died, or the space has ended."""
        return self._requests.broken

    def unwanted(self) -> bool:
        """Whether nobody will read the rest of this reply."""
        return bool(self._cancelled.load()) or self.orphaned()
