"""`shmsync serve`. Each answer is what another shmsync command prints, so it shows no more.

The command starts this with its own path, the address to listen on, and the options to pass on.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hashlib
import http.client
import ipaddress
import logging
import re
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import IO, Any, NoReturn


def fail(problem: str, status: int = 1) -> NoReturn:
    print(f"shmsync: {problem}", file=sys.stderr)
    sys.exit(status)


try:
    from tornado import httpserver, iostream, netutil, web
except ImportError:
    fail(
        f"serve needs Tornado in {sys.executable}; install python3-tornado, or pip install tornado"
    )

CONNECTIONS_MOST = 64
COMMANDS_MOST = 4  # at a time, and as many again for /healthz
HEADER_MOST = 8192
REQUEST_SECONDS = 5  # for a request to arrive
ANSWER_SECONDS = 30  # for its command to run, and as long again for the client to read
PART = 65536

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
HTTP_STATUS = {2: 400, 3: 503, 4: 503, 6: 404}  # by the command's exit status

# Each path's command, its type, and the parameters that become its options.
ROUTES = {
    "/metrics": (["metrics"], "text/plain; version=0.0.4; charset=utf-8", ["space", "objects"]),
    "/status": (["status", "--json"], JSON, ["space", "name"]),
    "/why": (["why", "--json"], JSON, ["space"]),
    "/trace": (["trace"], JSON, ["space", "since"]),
}

PAGE = Path(__file__).with_name("page.html").read_bytes()


def allowance(element: bytes) -> str:
    """Lets the page's own script or style run, and no other."""
    text = PAGE.partition(b"<%s>" % element)[2].partition(b"</%s>" % element)[0]
    digest = base64.b64encode(hashlib.sha256(text).digest()).decode()
    return f"{element.decode()}-src 'sha256-{digest}'"


POLICY = "; ".join(
    [
        "default-src 'none'",
        "connect-src 'self'",
        "frame-ancestors 'none'",
        allowance(b"script"),
        allowance(b"style"),
    ]
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Refusal(web.HTTPError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(status)
        self.text = text


class Handler(web.RequestHandler):
    SUPPORTED_METHODS = ("GET", "HEAD")
    task: asyncio.Task[Any] | None = None

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Content-Type", TEXT)
        self.set_header("Cache-Control", "no-store")
        self.set_header("Content-Security-Policy", POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")

    def prepare(self) -> None:
        # Any site can point a name of its own at loopback, and a browser would then let it read.
        if self.settings["local"] and not is_loopback(self.request.host_name):
            raise Refusal(403, "this server answers only to localhost")

    def write_error(self, status_code: int, **context: Any) -> None:
        error = context.get("exc_info", (None, None))[1]
        self.finish(f"{getattr(error, 'text', http.client.responses[status_code])}\n")

    def options_from(self, names: list[str]) -> list[str]:
        options = []
        for name in self.request.query_arguments:
            if name not in names:
                raise Refusal(400, f"the parameters here are: {', '.join(names)}")
            value = self.get_query_argument(name, strip=False)
            if name != "objects":
                options.append(f"--{name.replace('_', '-')}={value}")
            elif value not in ("0", "false"):
                options.append("--objects")
        return options

    async def run(self, words: list[str], output: IO[bytes]) -> None:
        """Leaves what the command printed in a file, so that a slow reader holds up no other."""
        fixed: list[str] = self.settings["options"]  # they come last, and so they win
        async with self.settings["probes" if self.request.path == "/healthz" else "commands"]:
            child = await asyncio.create_subprocess_exec(
                self.settings["program"],
                *words,
                *fixed,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=asyncio.subprocess.PIPE,
            )
            try:
                _, complaint = await asyncio.wait_for(child.communicate(), ANSWER_SECONDS)
            except asyncio.TimeoutError:
                raise Refusal(504, f"shmsync {words[0]} took over {ANSWER_SECONDS} s") from None
            finally:
                if child.returncode is None:
                    child.kill()
                    with contextlib.suppress(asyncio.TimeoutError):  # it may be stuck in the kernel
                        await asyncio.wait_for(child.wait(), 1)
        output.seek(0)
        if child.returncode:
            complaint = complaint or output.read(PART)
            raise Refusal(
                HTTP_STATUS.get(child.returncode, 500), complaint.decode(errors="replace").strip()
            )

    async def send(self, output: IO[bytes]) -> None:
        while self.request.method == "GET" and (part := output.read(PART)):
            self.write(part)
            await self.flush()

    async def health(self, output: IO[bytes]) -> None:
        options = self.options_from(["space", "older_than"])
        spaces = [option for option in options if option.startswith("--space=")]
        if spaces or "--space" in self.settings["options"]:
            await self.run(["metrics", *spaces], output)
            ended = re.findall(rb"^shmsync_space_ended\{.* (\d)$", output.read(), re.MULTILINE)
            if not ended or b"1" in ended:
                raise Refusal(503, "the space has ended" if ended else "there is no such space")
            output.truncate(output.seek(0))
        await self.run(["why", *options], output)
        self.write("ok\n")

    def on_connection_close(self) -> None:
        """Work for a client that has gone would pile up beyond the limit on connections."""
        if self.task:
            self.task.cancel()

    async def get(self) -> None:
        self.task = asyncio.current_task()
        with contextlib.suppress(asyncio.CancelledError):
            await self.answer()

    async def answer(self) -> None:
        path = self.request.path
        if path == "/":
            self.set_header("Content-Type", "text/html; charset=utf-8")
            self.write(PAGE)
            return
        if path not in ROUTES and path != "/healthz":
            raise Refusal(404, f"the paths are: /, /healthz, {', '.join(ROUTES)}")

        with tempfile.TemporaryFile() as output:
            if path == "/healthz":
                await self.health(output)
                return
            words, content_type, names = ROUTES[path]
            await self.run([*words, *self.options_from(names)], output)
            self.set_header("Content-Type", content_type)
            try:
                await asyncio.wait_for(self.send(output), ANSWER_SECONDS)
            except (asyncio.TimeoutError, iostream.StreamClosedError):
                self.detach().close()

    head = get


class Server(httpserver.HTTPServer):
    connections = 0

    def handle_stream(self, stream: iostream.IOStream, address: tuple[Any, ...]) -> None:
        if self.connections >= CONNECTIONS_MOST:
            stream.close()
            return
        self.connections += 1
        super().handle_stream(stream, address)

    def on_close(self, server_conn: object) -> None:
        self.connections -= 1
        super().on_close(server_conn)


def listen(address: str) -> list[socket.socket]:
    host, _, port = address.rpartition(":")
    if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
        fail(f"--listen needs HOST:PORT or a port, not {address!r}; see shmsync serve --help", 2)
    try:
        return netutil.bind_sockets(int(port), host.strip("[]") or "127.0.0.1")
    except (OSError, UnicodeError) as error:
        fail(f"cannot listen on {address!r}: {error}; choose another with --listen")


async def serve(program: str, address: str, *options: str) -> None:
    sockets = listen(address)
    places = [each.getsockname()[:2] for each in sockets]
    application = web.Application(
        [(r".*", Handler)],
        program=program,
        options=list(options),
        local=all(is_loopback(host) for host, _ in places),
        probes=asyncio.Semaphore(COMMANDS_MOST),
        commands=asyncio.Semaphore(COMMANDS_MOST),
    )
    # A connection has one request, so no queue of them can keep it open or fill a buffer.
    Server(
        application,
        no_keep_alive=True,
        max_header_size=HEADER_MOST,
        max_body_size=1,
        idle_connection_timeout=REQUEST_SECONDS,
        body_timeout=REQUEST_SECONDS,
    ).add_sockets(sockets)

    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    for host, port in places:
        print(f"Serving http://{f'[{host}]' if ':' in host else host}:{port}/", flush=True)
    await stopped.wait()


for log in ("tornado.access", "tornado.general"):  # these would repeat what strangers send
    logging.getLogger(log).disabled = True
asyncio.run(serve(*sys.argv[1:]))
