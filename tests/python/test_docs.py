"""The recipes run as they are printed."""

import re
import signal
import socket
import urllib.request
from pathlib import Path

from rig import Child

import shmsync

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)

SERVER = """
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

async def endpoint(request):
    return JSONResponse(await generate(request))

app = Starlette(routes=[Route("/", endpoint)], lifespan=lifespan)
uvicorn.run(app, fd={fd}, log_level="error")
"""


def test_the_recipes_run():
    assert len(BLOCKS) > 5
    assert Child("\n".join(BLOCKS), attach=None).wait() == 0


def test_an_orderly_stop_of_the_asgi_server_is_no_death():
    (recipe,) = (block for block in BLOCKS if "lifespan" in block)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        shmsync.attach("my-job") as space,
        space.watch() as watch,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        fd = listener.fileno()
        server = Child(recipe + SERVER.format(fd=fd), attach=None, pass_fds=[fd])
        with direct.open(f"http://127.0.0.1:{listener.getsockname()[1]}/") as reply:
            assert reply.read() == b"0"
        server.process.send_signal(signal.SIGTERM)
        assert server.wait() == -signal.SIGTERM
        assert [watch.next().change, watch.next().change] == ["joined", "left"]
