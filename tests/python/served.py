"""An application for gunicorn --preload, whose weights are named after their version."""

import json
import os
from pathlib import Path

import numpy as np

import shmsync

VERSION = int(Path(os.environ["VERSION_FILE"]).read_text())
space = shmsync.attach(label=f"v{VERSION}")
loads = space.atomic("loads")
lock = space.lock("turn")


def load():
    loads.add()
    return {"weight": np.full(2**20, VERSION, np.int32)}


def weights():
    return space.tensors(f"weights-v{VERSION}", load, transient=True)


preloaded = weights()


def application(environ, start_response):
    with lock:
        values = [int(tensors["weight"][-1]) for tensors in (preloaded, weights())]
    start_response("200 OK", [])
    return [json.dumps({"version": VERSION, "values": values, "pid": os.getpid()}).encode()]
