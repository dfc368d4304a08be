"""examples/inference_server, as real processes that serve a real model."""

import contextlib
import functools
import http.client
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rig import PATIENCE, eventually, in_thread, status

import shmsync

pytestmark = pytest.mark.heavy

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = "distilbert/distilgpt2"
PROMPT = "Hello, my name is"
LONG = 1000  # tokens: many seconds of work, as the model never ends its reply to PROMPT


@pytest.fixture(scope="module")
def expected():
    """What the model gives in this one process."""
    transformers = pytest.importorskip("transformers")

    @functools.cache
    def load(name, device):
        return (
            transformers.AutoTokenizer.from_pretrained(name),
            transformers.AutoModelForCausalLM.from_pretrained(name).to(device),
        )

    def text(prompt, limit, name=MODEL, device="cpu"):
        tokenizer, model = load(str(name), device)
        inputs = tokenizer(prompt, return_tensors="pt").to(device)
        output = model.generate(**inputs, max_new_tokens=limit, do_sample=False)
        reply = output[0, inputs.input_ids.shape[1] :]
        return tokenizer.decode(reply, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return text


def make_llama(path, width):
    """A small model with tied weights, and rotary frequencies that no checkpoint holds."""
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    letters = {chr(code): number for number, code in enumerate(range(32, 127))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, merges=[]))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    config = transformers.LlamaConfig(
        vocab_size=len(letters),
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.5,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(path)
    return path


@pytest.fixture
def llama(tmp_path):
    return make_llama(tmp_path, 32)


class Server:
    def __init__(self, arguments, cleanup):
        self.cleanup = cleanup
        self.process = subprocess.Popen(
            [sys.executable, "-m", "inference_server", "--port", "0", *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
        )
        cleanup.enter_context(self.process)
        cleanup.callback(self.process.terminate)

    def await_line(self, word):
        line = self.process.stdout.readline()
        assert line.startswith(word), line or f"the server ended with {self.process.wait()}"
        self.address = line.partition("http://")[2].strip()

    def send(self, method, path, body=None, **options):
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        self.cleanup.callback(connection.close)
        connection.request(method, path, body, {"Connection": "close"}, **options)
        return connection

    def call(self, *request, **options):
        return self.send(*request, **options).getresponse()

    def post(self, body, **options):
        with self.call("POST", "/generate", body, **options) as response:
            return response.status, json.load(response)

    def generate(self, prompt=PROMPT, max_tokens=16):
        return self.post(json.dumps({"prompt": prompt, "max_tokens": max_tokens}))

    def stream(self, prompt=PROMPT, max_tokens=LONG):
        body = json.dumps({"prompt": prompt, "max_tokens": max_tokens, "stream": True})
        with self.call("POST", "/generate", body) as response:
            yield from map(json.loads, response)

    def status(self):
        with self.call("GET", "/status") as response:
            return json.load(response)

    def workers(self, state=None):
        """Their pids by label."""
        workers = self.status()["workers"]
        return {each["label"]: each["pid"] for each in workers if state in (None, each["state"])}

    def await_replacement(self, label, pid):
        eventually(lambda: self.workers("idle").get(label, pid) != pid)

    @contextlib.contextmanager
    def pausing(self, *, but=None):
        """Stops the workers while they are idle, so that they take nothing."""
        eventually(lambda: self.workers("idle") == self.workers())
        with contextlib.ExitStack() as stopped:
            for pid in (pid for label, pid in self.workers().items() if label != but):
                os.kill(pid, signal.SIGSTOP)
                stopped.callback(os.kill, pid, signal.SIGCONT)
            yield

    def text_from(self, label):
        with self.pausing(but=label):
            reply = self.generate()[1]
        assert reply["worker"] == label
        return reply["text"]

    @contextlib.contextmanager
    def withholding_the_permit(self):
        """With a concurrency of 1, workers then take requests but make no token."""
        with shmsync.attach(self.status()["space"]) as space, space.lock("compute", 1):
            yield

    def kill_the_busy_worker(self):
        ((label, pid),) = eventually(lambda: self.workers("busy")).items()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: pid not in self.workers("busy").values())
        return label, pid


@pytest.fixture
def serve(daemon, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES), prepend=os.pathsep)
    with contextlib.ExitStack() as cleanup:

        def start(*arguments, until=("listening", "ready")):
            server = Server(arguments, cleanup)
            for word in until:
                server.await_line(word)
            return server

        yield start


@contextlib.contextmanager
def leaving_nothing(server, daemon):
    """The block ends the front end. Its workers and its space must follow."""
    pidfds = [os.pidfd_open(pid) for pid in server.workers().values()]
    yield
    for pidfd in pidfds:
        assert select.select([pidfd], [], [], PATIENCE)[0], "a worker outlived the front end"
        os.close(pidfd)
    eventually(lambda: not status(daemon.dir)["spaces"])


def test_the_text_is_what_one_process_gives(serve, expected):
    server = serve("--workers", 2)
    prompts = [PROMPT, "def main():", "The capital of France is", "こんにちは、こんにちは、"]

    replies = [in_thread(server.generate, prompt, 25) for prompt in prompts]
    for prompt, reply in zip(prompts, replies, strict=True):
        text = expected(prompt, 25)
        assert reply.result()[1]["text"] == text
        assert "".join(line["text"] for line in server.stream(prompt, 25)) == text

    final = server.status()
    assert final["weight_reads"] == 1
    assert sum(worker["served"] for worker in final["workers"]) == 2 * len(prompts)


def test_requests_that_wait_together_are_one_batch(serve, expected, daemon):
    server = serve("--workers", 1)
    # The longest prompt and the longest reply together exceed the context.
    requests = [(PROMPT, 30), ("def main():", 3), (" a" * 1020, 4)]
    with server.withholding_the_permit():
        with server.pausing():
            replies = [in_thread(server.generate, *request) for request in requests]
            eventually(lambda: server.status()["queued"] == len(requests))
        eventually(lambda: server.workers("busy"))
        assert daemon.object("requests")["taken"] == len(requests)

    for request, reply in zip(requests, replies, strict=True):
        assert reply.result()[1]["text"] == expected(*request)
        assert reply.result()[1]["tokens"] == request[1]


def test_a_row_of_a_batch_ends_by_itself(serve, expected, llama):
    config = json.loads((llama / "generation_config.json").read_text())
    config["repetition_penalty"] = 1.5
    config["eos_token_id"] = ord(expected("a", 1, llama)) - ord(" ")
    ending = llama / "ending"
    shutil.copytree(llama, ending, ignore=shutil.ignore_patterns(ending.name))
    (ending / "generation_config.json").write_text(json.dumps(config))

    server = serve("--model", ending, "--workers", 1)
    with server.pausing():
        replies = {prompt: in_thread(server.generate, prompt) for prompt in ("a", "b", PROMPT)}
        eventually(lambda: server.status()["queued"] == len(replies))
    for prompt, reply in replies.items():
        assert reply.result()[1]["text"] == expected(prompt, 16, ending)
    assert replies["a"].result()[1]["finish"] == "stop"
    assert replies[PROMPT].result()[1]["tokens"] > replies["a"].result()[1]["tokens"]


def test_another_worker_finishes_a_request_that_had_no_token_yet(serve, expected, llama, daemon):
    server = serve("--model", llama, "--workers", 2, "--concurrency", 1)
    with server.withholding_the_permit():
        reply = in_thread(lambda: list(server.stream(PROMPT, 16)))
        victim, _ = server.kill_the_busy_worker()
        eventually(lambda: server.workers("busy"))

    lines = reply.result()
    assert "".join(line["text"] for line in lines) == expected(PROMPT, 16, llama)
    assert {line["worker"] for line in lines} == {"worker0", "worker1"} - {victim}
    assert daemon.object("requests")["retried"] == 1


def test_a_client_that_disconnects_cancels_its_job(serve, daemon):
    server = serve("--workers", 1)
    body = json.dumps({"prompt": PROMPT, "max_tokens": LONG})

    def requests():
        return daemon.object("requests")

    with server.withholding_the_permit():
        taken = server.send("POST", "/generate", body)
        eventually(lambda: server.workers("busy"))
        waiting = server.send("POST", "/generate", body)
        eventually(lambda: requests()["queued"] == 1)
        waiting.close()
        eventually(lambda: requests()["queued"] == 0)
        taken.close()
        eventually(lambda: requests()["holders"][0]["cancelled"])
    eventually(lambda: server.workers("idle"))
    assert server.status()["workers"][0]["served"] == 1

    leaver = server.stream()
    next(leaver)
    pid = server.workers()["worker0"]
    os.kill(pid, signal.SIGSTOP)
    leaver.close()
    eventually(lambda: requests()["holders"][0]["cancelled"])
    os.kill(pid, signal.SIGCONT)
    eventually(lambda: requests()["used"] == 0)


def test_a_kill_fails_only_the_request_that_was_being_answered(serve, expected, daemon):
    server = serve("--workers", 2, "--concurrency", 1)
    doomed = server.stream()
    victim = next(doomed)["worker"]
    pid = server.workers()[victim]
    os.kill(pid, signal.SIGSTOP)

    # The victim has the only permit, so the second request stays in flight until the kill.
    other = in_thread(server.generate)
    eventually(lambda: any(wait["object"] == "compute" for wait in daemon.entries("waits")))
    assert len(server.workers("busy")) == 2
    assert server.status()["generating"] == 1
    os.kill(pid, signal.SIGKILL)

    *_, last = doomed
    assert last["worker"] == victim
    assert f"{victim} (pid {pid})" in last["error"]
    code, reply = other.result()
    assert (code, reply["text"]) == (200, expected(PROMPT, 16))
    assert reply["worker"] != victim

    server.await_replacement(victim, pid)
    assert server.text_from(victim) == reply["text"]
    final = server.status()
    assert final["weight_reads"] == 1
    assert {each["label"]: each["restarts"] for each in final["workers"]} == {
        victim: 1,
        reply["worker"]: 0,
    }


def test_the_weights_outlive_every_worker_and_their_file(serve, expected, llama):
    text = expected(PROMPT, 16, llama)
    server = serve("--model", llama, "--workers", 1)
    (llama / "model.safetensors").unlink()

    with server.withholding_the_permit():
        reply = in_thread(server.generate)
        server.kill_the_busy_worker()
    assert reply.result()[1]["text"] == text  # it waits for the replacement

    with server.withholding_the_permit():
        eventually(lambda: server.workers("idle"))
        doomed = in_thread(server.generate)
        *_, (_, pid) = [server.kill_the_busy_worker() for _ in range(3)]
        code, reply = doomed.result()
    assert (code, reply["worker"]) == (503, "worker0")
    assert f"worker0 (pid {pid})" in reply["error"]


def test_private_weights_are_read_by_every_worker(serve, expected, llama):
    server = serve("--model", llama, "--workers", 1, "--private-weights")
    pid = server.workers()["worker0"]
    os.kill(pid, signal.SIGKILL)
    server.await_replacement("worker0", pid)
    assert server.generate()[1]["text"] == expected(PROMPT, 16, llama)
    assert server.status()["weight_reads"] == 2

    # Without the file no replacement can start, and a request must not wait for one for ever.
    (llama / "model.safetensors").unlink()
    os.kill(server.workers()["worker0"], signal.SIGKILL)
    eventually(lambda: not server.status()["ready"])
    code, reply = server.generate()
    assert code == 503
    assert "no worker is running" in reply["error"]
    assert "model.safetensors" in reply["error"]


def memory_in_use(device, server):
    """In MiB: on the whole GPU, or in the workers."""
    if device == "cuda":
        free, total = pytest.importorskip("torch").cuda.mem_get_info()
        return (total - free) >> 20
    rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in server.workers().values()]
    return sum(int(rollup.partition("Pss:")[2].split()[0]) for rollup in rollups) >> 10


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_workers_share_one_copy_of_the_weights_on_their_device(serve, expected, tmp_path, device):
    if device == "cuda" and not os.path.exists("/dev/nvidiactl"):
        pytest.skip("there is no GPU")
    model = make_llama(tmp_path, 1024)
    text = expected(PROMPT, 16, model, device)
    assert len(set(text)) > 2
    print(f"figure: weights of {(model / 'model.safetensors').stat().st_size >> 20} MiB")

    for kind, reads, *options in ("shared", 1), ("private", 2, "--private-weights"):
        server = serve("--model", model, "--device", device, "--workers", 2, *options)
        assert [server.text_from(label) for label in server.workers()] == [text, text]
        assert server.status()["weight_reads"] == reads
        print(f"figure: {memory_in_use(device, server)} MiB on {device} with 2 workers, {kind}")
        server.process.terminate()
        assert server.process.wait() == 0


def test_the_start_waits_for_a_worker_that_is_killed_meanwhile(serve, expected):
    server = serve("--workers", 2, until=["listening"])
    pid = eventually(lambda: server.workers().get("worker1"))
    os.kill(pid, signal.SIGSTOP)

    eventually(lambda: server.workers("idle"))
    assert server.call("GET", "/status").status == 503
    assert server.generate() == (503, {"error": "the server is starting", "worker": None})
    survivor = server.workers()["worker0"]
    os.kill(pid, signal.SIGKILL)

    server.await_line("ready")
    assert server.text_from("worker1") == expected(PROMPT, 16)
    assert server.workers()["worker0"] == survivor
    assert server.status()["weight_reads"] == 1


def test_bad_clients_cost_no_worker(serve, expected):
    server = serve("--workers", 1)
    for body, code, cause in [
        ("{", 400, "not JSON"),
        ("[" * 100_000, 400, "not JSON"),
        ("[]", 400, "JSON object"),
        ({}, 400, "prompt must be"),
        ({"prompt": ""}, 400, "prompt must be"),
        ({"prompt": "\ud800"}, 400, "surrogate"),
        ({"prompt": " a" * 2000}, 400, "prompt has 2000 tokens"),
        ({"prompt": "a", "max_tokens": 1024}, 400, "context holds 1024"),
        ({"prompt": "a", "max_tokens": 0}, 400, "max_tokens must be"),
        ({"prompt": "a", "max_tokens": True}, 400, "max_tokens must be"),
        ({"prompt": "a", "stream": "yes"}, 400, "stream must be"),
        ({"prompt": "a", "temperature": 1}, 400, "unknown field 'temperature'"),
        ({"prompt": "a", "model": "other"}, 404, "unknown model 'other'"),
        ({"prompt": "a" * 200_000}, 413, "larger than"),
    ]:
        answer, reply = server.post(body if isinstance(body, str) else json.dumps(body))
        assert answer == code
        assert cause in reply["error"]
    assert server.post(iter([b" " * 200_000]))[0] == 413  # chunked

    assert server.generate(" a" * 1023, 1)[1]["text"] == expected(" a" * 1023, 1)  # a full context
    assert server.status()["workers"][0]["restarts"] == 0


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_front_end(serve, daemon, name):
    number = signal.Signals[name]
    server = serve("--workers", 2)
    lines = server.stream()
    next(lines)
    with leaving_nothing(server, daemon):
        server.process.send_signal(number)
        assert server.process.wait() == (-number if number == signal.SIGKILL else 0)
    if number != signal.SIGKILL:
        assert list(lines)[-1]["error"] == "the server is stopping"


def test_aborting_the_space_stops_the_server(serve, daemon, llama, capfd):
    server = serve("--model", llama, "--workers", 1)
    with leaving_nothing(server, daemon):
        with shmsync.attach(server.status()["space"]) as space:
            space.abort("enough")
        assert server.process.wait() == 1
    assert capfd.readouterr().err.endswith("aborted it: enough\n")


def test_a_model_that_cannot_load_stops_the_server(serve, llama, capfd):
    (llama / "model.safetensors").unlink()
    assert serve("--model", llama, "--workers", 1, until=()).process.wait() == 1
    last = capfd.readouterr().err.splitlines()[-1]
    assert last.startswith("cannot serve: worker0")
    assert "model.safetensors" in last

    assert serve("--model", llama / "absent", until=()).process.wait() == 1
    assert f"cannot load model '{llama}/absent'" in capfd.readouterr().err
