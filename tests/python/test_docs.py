"""The code in the manual runs as it is printed."""

import re
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

from rig import Child

import shmsync


def blocks_of(page, language="python"):
    text = (Path(__file__).parents[2] / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


BLOCKS = blocks_of("docs/recipes.md")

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


def test_the_pool_in_the_readme_runs(tmp_path):
    script = tmp_path / "pool.py"  # a start method other than fork imports it
    script.write_text(blocks_of("README.md")[0])
    assert subprocess.check_output([sys.executable, script]) == b"HELLO\n"


def test_the_pool_is_built_step_by_step_and_prints_what_the_page_says():
    code = "\n".join(blocks_of("docs/pool.md"))
    program = Child(code, attach=None)
    assert program.wait() == 0
    # What follows the first clause depends on pids and on scheduling.
    promised = re.findall(r"print\(error\) +# ([^:,]*)", code)
    assert [re.split("[:,]", line)[0] for line in program.process.stdout] == promised != []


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


def test_the_tutorial_prints_what_it_says(tmp_path):
    programs = blocks_of("docs/tutorial.md")
    outputs = blocks_of("docs/tutorial.md", "text")
    assert len(programs) == len(outputs) > 2
    for program, expected in zip(programs, outputs, strict=True):
        (script := tmp_path / "step.py").write_text(program)
        printed = subprocess.check_output([sys.executable, script], text=True)
        printed = printed.partition("\n  Died lately")[0]
        assert without_figures(printed) == without_figures(expected)


def without_figures(text):
    """Pids and times vary, and the signal may come after the news of the death."""
    return re.sub(r"\d[\d.]* m?s\b|(pid|uid) \d+|was killed by SIGKILL|died", "", text)
