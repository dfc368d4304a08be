"""The HTTP interface."""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from .caller import Reply, UnavailableError
from .pool import Pool
from .text import Tokenizer

_LARGEST_BODY = 128 << 10
_DEFAULT_TOKENS = 32
_FIELDS = ("prompt", "max_tokens", "stream", "model")


class _RefusedError(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _Query(NamedTuple):
    prompt: list[int]
    limit: int
    stream: bool


class Api:
    def __init__(self, pool: Pool, tokenizer: Tokenizer, model: str) -> None:
        self._pool = pool
        self._tokenizer = tokenizer
        self._model = model
        self.app = web.Application(client_max_size=_LARGEST_BODY, middlewares=[_errors_as_json])
        self.app.router.add_post("/generate", self._generate)
        self.app.router.add_get("/status", self._status)

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(self._pool.status(), status=200 if self._pool.ready else 503)

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        query = await self._parse(await _read_object(request))
        async with self._pool.caller.submit(query.prompt, query.limit) as reply:
            if query.stream:
                return await _send_lines(request, self._lines(reply))
            tokens = [token async for token in reply.tokens()]
        return web.json_response(
            {"text": self._tokenizer.decode(tokens), **_summary(reply, tokens)}
        )

    async def _lines(self, reply: Reply) -> AsyncIterator[dict[str, Any]]:
        tokens: list[int] = []
        try:
            async for piece in self._tokenizer.pieces(reply.tokens(), tokens):
                yield {"text": piece, "worker": reply.worker}
        except UnavailableError as error:  # too late for an HTTP status
            yield _failure(error)
        else:
            yield {"text": "", **_summary(reply, tokens)}

    async def _parse(self, body: dict[str, Any]) -> _Query:
        prompt = body.get("prompt")
        limit = body.get("max_tokens", _DEFAULT_TOKENS)
        stream = body.get("stream", False)
        if unknown := sorted(body.keys() - _FIELDS):
            raise _RefusedError(f"unknown field {unknown[0]!r}; there are {', '.join(_FIELDS)}")
        if body.get("model", self._model) != self._model:
            raise _RefusedError(f"unknown model {body['model']!r}; this is {self._model!r}", 404)
        if not isinstance(prompt, str) or not prompt:
            raise _RefusedError("prompt must be a string that is not empty")
        if type(limit) is not int or limit < 1:
            raise _RefusedError(f"max_tokens must be a positive integer, not {json.dumps(limit)}")
        if not isinstance(stream, bool):
            raise _RefusedError("stream must be true or false")
        try:
            prompt.encode()
        except UnicodeEncodeError:
            raise _RefusedError("prompt has an unpaired surrogate") from None

        tokens = await asyncio.to_thread(self._tokenizer.encode, prompt)
        if not tokens:
            raise _RefusedError("prompt has nothing that this model has tokens for")
        if len(tokens) + limit > self._tokenizer.context:
            raise _RefusedError(
                f"prompt has {len(tokens)} tokens and max_tokens is {limit}, but the model's "
                f"context holds {self._tokenizer.context} in all"
            )
        return _Query(tokens, limit, stream)


async def _read_object(request: web.Request) -> dict[str, Any]:
    too_large = _RefusedError(f"the body is larger than {_LARGEST_BODY} bytes", 413)
    if (request.content_length or 0) > _LARGEST_BODY:
        raise too_large
    try:
        body = json.loads(await request.read())
    except web.HTTPRequestEntityTooLarge:  # a chunked body declares no length
        raise too_large from None
    except (ValueError, RecursionError) as error:
        raise _RefusedError(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise _RefusedError("the body must be a JSON object")
    return body


async def _send_lines(
    request: web.Request, lines: AsyncIterator[dict[str, Any]]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    if request.transport:  # a client that reads slowly must not hold up its worker's batch
        request.transport.set_write_buffer_limits(sys.maxsize)
    with contextlib.suppress(ConnectionError):  # the client has left
        await response.prepare(request)
        async for line in lines:
            await response.write(json.dumps(line).encode() + b"\n")
    return response


def _summary(reply: Reply, tokens: list[int]) -> dict[str, Any]:
    finish = "length" if len(tokens) == reply.limit else "stop"
    return {"worker": reply.worker, "tokens": len(tokens), "finish": finish}


def _failure(error: UnavailableError) -> dict[str, Any]:
    return {"error": str(error), "worker": error.worker}


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except _RefusedError as error:
        return web.json_response({"error": str(error)}, status=error.status)
    except UnavailableError as error:
        return web.json_response(_failure(error), status=503)
