"""`vllm serve` with a real small model, on loopback."""

import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from rig import await_end, in_thread

MODEL = "distilbert/distilgpt2"
ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONDONTWRITEBYTECODE": "",
}
OPTIONS = """--host 127.0.0.1 --dtype float32 --enforce-eager --kv-cache-memory-bytes 268435456
--max-model-len 1024 --max-num-seqs 8 --kernel-config {"enable_jit_warmup":false}
--compilation-config {"custom_ops":["none"]}"""


class Server:
    def __init__(self, *options, plugin=True, rig="fork", prefix=()):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder = tempfile.TemporaryDirectory(prefix="vllm.")
        self.wedge = Path(self.folder.name, "wedge")
        environment = {
            **os.environ,
            **ENVIRONMENT,
            "CPU_RIG": rig,
            "CPU_RIG_WEDGE": str(self.wedge),
        }
        environment |= {"SHMSYNC_VLLM": str(int(plugin)), "TMPDIR": self.folder.name}
        environment["VLLM_WORKER_MULTIPROC_METHOD"] = "fork" if "fork" in rig else "spawn"
        command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--port", str(self.port)]
        self.process = subprocess.Popen(
            [*prefix, *command, *OPTIONS.split(), *options],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.pids = {"frontend": self.process.pid}
        self.files = set()
        self.log = ""
        self.started = threading.Event()
        self.reader = in_thread(self.read_log)

    def read_log(self):
        for line in self.process.stdout:
            self.log += line
            if "Application startup complete" in line:
                self.started.set()
        self.started.set()

    def __enter__(self):
        try:
            self.started.wait()
            assert not self.reader.done(), self.log
            for child in psutil.Process(self.process.pid).children(recursive=True):
                title = child.cmdline()[0]
                if title.startswith("VLLM::"):
                    self.pids["engine" if "EngineCore" in title else f"worker{title[-1]}"] = (
                        child.pid
                    )
                    self.files |= {
                        each.path
                        for each in child.memory_maps()
                        if each.path.startswith("/dev/shm/")
                    }
            self.complete("Warm", 2)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, kind, *_):
        self.kill_all()
        self.process.wait()
        self.reader.result()
        self.process.stdout.close()
        self.folder.cleanup()
        for path in self.files_left():
            if "/shmsync." not in path:
                os.remove(path)
        if kind:
            print(self.log)

    def kill_all(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.await_end()

    def await_end(self):
        for pid in self.pids.values():
            await_end(pid)

    def files_left(self):
        return {path for path in self.files if os.path.exists(path)}

    def post(self, prompt, tokens, **more):
        body = {"model": MODEL, "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True, **more}
        link = http.client.HTTPConnection("127.0.0.1", self.port)
        link.request(
            "POST",
            "/v1/completions",
            json.dumps(body),
            {"Content-Type": "application/json", "Connection": "close"},
        )
        return link.getresponse()

    def complete(self, prompt, tokens):
        with self.post(prompt, tokens) as response:
            return json.load(response)["choices"][0]["token_ids"]

    def stream(self, tokens=1000):
        """Returns at the first token. The future has the tokens or the error, and the time."""
        response = self.post("Once upon a time", tokens, stream=True)
        lines = (line for line in response if line.strip())
        first = next(lines)

        def rest():
            found = []
            with response:
                for line in itertools.chain([first], lines):
                    if line.startswith(b"data: [DONE]"):
                        break
                    chunk = json.loads(line.removeprefix(b"data: "))
                    if "error" in chunk:
                        return chunk["error"], time.monotonic()
                    found += chunk["choices"][0]["token_ids"]
            return found, time.monotonic()

        return in_thread(rest)
