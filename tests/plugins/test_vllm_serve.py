"""The official `vllm serve`, with and without the plug-in."""

import contextlib
import json
import os
import signal
import subprocess

import psutil
import pytest
from hosts import Etcd, Job, free_ports
from rig import Child, await_end, eventually, status
from server import ENVIRONMENT, MODEL, Server

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1500)]

PROMPTS = ["The capital of France is", "def add(a, b):", "Once upon a time, " * 60]
LABELS = {"frontend", "engine", "worker0", "worker1"}


def shmsync(*words):
    return json.loads(subprocess.run(["shmsync", *words], capture_output=True, check=True).stdout)


def first_roots():
    spaces = shmsync("why", "--json")["spaces"]
    roots = [root for space in spaces for root in space["roots"] if not root["doubtful"]]
    return [member["label"] for root in roots for member in root.get("members", [])]


def deaths(daemon):
    return [fault["label"] for fault in status(daemon.dir)["faults"] if fault["what"] == "member"]


def check_all_has_gone(server, daemon):
    server.await_end()
    eventually(lambda: not status(daemon.dir)["spaces"])
    assert not [path for path in server.files_left() if "/psm_" in path or "/shmsync." in path]


@pytest.mark.parametrize("parallel", ["-tp", "-pp"])
def test_under_spawn_the_tokens_are_vllms_and_a_shutdown_is_no_fault(daemon, parallel):
    with Server(parallel, "2", plugin=False) as stock:
        expected = [stock.complete(prompt, 24) for prompt in PROMPTS]
        assert not status(daemon.dir)["spaces"]

    with Server(parallel, "2", rig="") as server:
        assert [server.complete(prompt, 24) for prompt in PROMPTS] == expected
        assert {each["label"]: each["pid"] for each in daemon.entries("members")} == server.pids
        assert set(server.pids) == LABELS
        assert all(each["sent"] for each in daemon.entries("objects") if "engine" in each["name"])
        assert not [path for path in server.files if "/psm_" in path]
        eventually(lambda: not shmsync("why", "--json")["spaces"][0]["roots"])

        names = [each["name"] for each in shmsync("trace")["traceEvents"]]
        assert names.count("step 60") == 2
        assert any(
            name.startswith("all-reduce" if parallel == "-tp" else "receive from worker0")
            for name in names
        )

        server.wedge.touch()
        with server.post("Wedge", 4, stream=True):
            eventually(lambda: first_roots() == ["worker1"])
        server.wedge.unlink()

        server.process.terminate()
        check_all_has_gone(server, daemon)
        assert status(daemon.dir)["faults"] == []
        assert "shmsync" not in server.log.replace(str(daemon.dir), "")


def test_a_request_outlives_the_daemon_and_a_stopped_rank_is_named(daemon):
    with Server("-tp", "2") as server:
        expected = server.stream(60).result()[0]
        request = server.stream(60)
        daemon.kill()  # a member starts the next one
        assert request.result()[0] == expected
        eventually(
            lambda: subprocess.run(["shmsync", "status"], capture_output=True).returncode == 0
        )

        for label in "worker0", "worker1":
            request = server.stream(60)
            os.kill(server.pids[label], signal.SIGSTOP)
            eventually(lambda label=label: first_roots() == [label])
            os.kill(server.pids[label], signal.SIGCONT)
            assert request.result()[0] == expected

        server.kill_all()
        check_all_has_gone(server, daemon)
    os.kill(pid := status(daemon.dir)["daemon"]["pid"], signal.SIGTERM)
    await_end(pid)
    daemon.start()


@pytest.mark.parametrize(
    ("victim", "rig"),
    [("worker0", ""), ("worker0", "fork"), ("worker1", "spin"), ("engine", ""), ("frontend", "")],
)
def test_a_death_ends_the_others_and_is_the_only_fault(daemon, victim, rig):
    with Server("-tp", "2", rig=rig) as server:
        request = server.stream()
        if "spin" in rig:
            os.kill(server.pids[victim], signal.SIGSTOP)
            eventually(lambda: "all-" in str(daemon.entries("members")))
        os.kill(server.pids[victim], signal.SIGKILL)
        if victim != "frontend":
            assert "message" in request.result()[0]
        check_all_has_gone(server, daemon)
    assert deaths(daemon) == [victim]
    assert f"has failed: {victim} (pid {server.pids[victim]})" in server.log


def test_a_worker_that_cannot_start_is_the_only_fault(daemon):
    with contextlib.ExitStack() as stack:
        server = stack.push(Server("-tp", "2", rig="fail"))
        assert server.process.wait() != 0
        eventually(lambda: not status(daemon.dir)["spaces"])
    assert deaths(daemon) == ["worker1"]
    assert "MemoryError: no room for the weights" in status(daemon.dir)["faults"][0]["message"]


@pytest.mark.parametrize(
    ("target", "how", "dead"),
    [("worker3", signal.SIGKILL, ["worker3"]), ("frontend", signal.SIGTERM, [])],
)
def test_data_parallel_engines_have_labels_of_their_own_and_one_fate(daemon, target, how, dead):
    with Server("-dp", "2", "-tp", "2", "--api-server-count", "1") as server:
        pids = {each["label"]: each["pid"] for each in daemon.entries("members")}
        assert set(pids) == LABELS | {"engine1", "worker2", "worker3"}
        os.kill(pids[target], how)
        for pid in pids.values():
            await_end(pid)
        check_all_has_gone(server, daemon)
    assert deaths(daemon) == dead


def test_two_engines_on_a_host_do_not_share_a_fate(daemon):
    with Server() as first, Server("-pp", "2") as second:
        expected = first.complete(PROMPTS[0], 8)
        assert "step 9" in [each["name"] for each in shmsync("trace")["traceEvents"]]
        os.kill(second.pids["worker1"], signal.SIGKILL)
        second.await_end()
        assert first.complete(PROMPTS[0], 8) == expected
        os.killpg(first.process.pid, signal.SIGINT)
        check_all_has_gone(first, daemon)
    assert deaths(daemon) == ["worker1"]


def test_two_engines_in_a_process_do_not_share_a_fate(daemon):
    code = f"""
        from vllm import LLM, SamplingParams
        options = dict(dtype="float32", enforce_eager=True, kv_cache_memory_bytes=1 << 28,
                       max_model_len=256, max_num_seqs=8,
                       kernel_config=dict(enable_jit_warmup=False),
                       compilation_config=dict(custom_ops=["none"]))
        engines = [LLM({MODEL!r}, **options) for _ in range(2)]
        greedy = SamplingParams(temperature=0)
        def tokens(): return engines[1].generate("Once", greedy)[0].outputs[0].token_ids
        expected = tokens()
        print("ready"); input()
        assert tokens() == expected
    """
    child = Child(
        code, attach=None, env={**os.environ, **ENVIRONMENT, "CPU_RIG": "fork", "SHMSYNC_VLLM": "1"}
    )
    while child.line() != "ready":
        pass
    first, _ = sorted(status(daemon.dir)["spaces"], key=lambda space: space["name"])
    os.kill(
        next(each["pid"] for each in first["members"] if each["label"] == "engine"), signal.SIGKILL
    )
    eventually(lambda: len(status(daemon.dir)["spaces"]) == 1)
    child.proceed()
    child.process.communicate()
    assert (child.wait(), deaths(daemon)) == (0, ["engine"])


def test_an_engine_on_two_hosts_shares_one_fate():
    with contextlib.closing(Etcd()) as etcd, contextlib.closing(Job(etcd)) as job:
        shared = (
            f"-tp 2 --nnodes 2 --master-addr 127.0.0.1 --master-port {free_ports(1)[0]}".split()
        )
        a, b = (job.host(name).command("run", "--etcd", etcd.urls[0], "--") for name in "ab")
        second = Server(*shared, "--node-rank", "1", "--headless", prefix=b)
        with contextlib.ExitStack() as stack:
            stack.push(second)
            first = stack.enter_context(Server(*shared, "--node-rank", "0", prefix=a))
            request = first.stream()
            family = psutil.Process(second.process.pid).children(recursive=True)
            (victim,) = (each for each in family if each.cmdline()[0].startswith("VLLM::Worker"))
            victim.kill()
            assert "message" in request.result()[0]
            first.process.wait(), second.process.wait()
        assert f"has failed: worker1@b (pid {victim.pid})" in first.log
        job.finish()
