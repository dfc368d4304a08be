"""The front end: ``python -m inference_server``."""

import asyncio
import contextlib
import logging
import secrets
import signal
import sys

from aiohttp import web

import shmsync

from .api import Api
from .options import Options, parse_options
from .pool import Pool, StartError
from .text import Tokenizer


async def _serve(space: shmsync.Space, options: Options, tokenizer: Tokenizer) -> None:
    pool = Pool(space, options)
    # Cancelling the handler of a client that has left is what cancels its job.
    runner = web.AppRunner(
        Api(pool, tokenizer, options.model).app,
        handler_cancellation=True,
        shutdown_timeout=1,
        access_log=None,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, options.host, options.port).start()
        host, port, *_ = runner.addresses[0]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

        running = asyncio.create_task(pool.run(lambda: print(f"ready at {url}", flush=True)))
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        print(f"listening at {url}", flush=True)
        with contextlib.suppress(asyncio.CancelledError):
            await running
    finally:
        await runner.cleanup()
        await pool.close()


def main() -> None:
    options = parse_options()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger(__package__).setLevel(logging.INFO)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the loop runs, there is nothing to undo

    try:
        tokenizer = Tokenizer(options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load model {options.model!r}: {error}")

    # As it is vital, the space ends with the front end however that ends, and so the workers do.
    name = f"inference-{secrets.token_hex(4)}"
    try:
        with shmsync.attach(name, label="front end", vital=True, spawn=True, linger=1) as space:
            asyncio.run(_serve(space, options, tokenizer))
    except (StartError, OSError, shmsync.Error) as error:
        sys.exit(f"cannot serve: {error}")


if __name__ == "__main__":
    main()
