"""shmsync serve: its answers, its limits, and what Prometheus and a browser make of them."""

import contextlib
import html
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.parse

import pytest
from command import HOSTILE, Running, complaint, data, member, stop
from installation import CHECKOUT, need
from rig import PATIENCE, children, eventually

import shmsync

MARKUP = "<img src=x onerror=\"document.title='owned'\"></script>"


def get(port, path, method="GET", **headers):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    ) as link:
        link.request(method, path, headers=headers)
        response = link.getresponse()
        return response.status, response.read().decode()


def serve(*words):
    server = Running("serve", "--listen", "0", *words)
    server.port = int(re.fullmatch(r"Serving http://127.0.0.1:(\d+)/", server.line())[1])
    return server


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("SHMSYNC_PYTHON", sys.executable)
    server = serve()
    yield server.port
    server.process.send_signal(signal.SIGTERM)
    assert server.finish(0) == ""


@pytest.fixture
def hang(daemon):
    holder = member(MARKUP, "with space.lock('gpu'), space.doing('loading'): print(); input()")
    member("rank0", "print(); space.lock('gpu').acquire()")
    daemon.await_waits(1)
    stop(holder.pid)


def test_it_answers_as_the_commands_do(port, hang):
    assert (
        json.loads(get(port, "/why")[1])["spaces"][0]["roots"] == data("why")["spaces"][0]["roots"]
    )
    assert json.loads(get(port, "/status?name=other")[1])["spaces"][0]["objects"] == []
    assert "loading" in [
        each["name"] for each in json.loads(get(port, "/trace?since=5m")[1])["traceEvents"]
    ]
    assert "shmsync_object_handles" not in get(port, "/metrics")[1]
    assert "shmsync_object_handles" in get(port, "/metrics?objects=1")[1]
    assert get(port, "/metrics", "HEAD") == (200, "")


def test_healthz_fails_for_an_old_wait_an_ended_space_and_no_daemon(port, hang, daemon):
    assert (
        get(port, "/healthz") == get(port, "/healthz?space=default&older_than=1h") == (200, "ok\n")
    )
    for query, problem in ("older_than=0", "is stopped"), ("space=other", "no such space"):
        code, text = get(port, f"/healthz?{query}")
        assert (code, problem in text) == (503, True)
    daemon.call("abort", space="default")
    assert get(port, "/healthz?space=default")[0] == 503
    daemon.kill()
    assert get(port, "/healthz")[0] == get(port, "/metrics")[0] == 503
    daemon.start()
    assert get(port, "/healthz")[0] == 200


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/abort", 404, "the paths are"),
        ("/status?dir=/tmp", 400, "the parameters here are: space, name"),
        ("/why?stacks=1", 400, "the parameters here are"),
        ("/why?space=--help", 404, "there is no space '--help'"),
        ("/trace?since=soon", 400, "needs a duration"),
        ("/healthz?older_than=nan", 400, "needs a duration"),
        ("/status?space=%ff", 400, ""),
    ],
)
def test_a_bad_request_is_told_why(port, path, code, words):
    status, text = get(port, path)
    assert (status, words in text) == (code, True)


def test_it_only_reads_and_refuses_a_foreign_host(port):
    assert [get(port, "/status", method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
    for host in "example.org", "localhost.example.org", "127.0.0.1.example.org:80":
        assert get(port, "/", Host=host)[0] == get(port, "/status", Host=host)[0] == 403
    for host in "localhost", f"localhost:{port}", "[::1]:8000":
        assert get(port, "/status", Host=host)[0] == 200


def test_a_request_cannot_widen_the_servers_filter(port, space):
    narrow = serve("--space", "other")
    assert json.loads(get(narrow.port, "/status?space=default")[1])["spaces"] == []


def test_a_bad_address_is_refused(port):
    assert "needs HOST:PORT" in complaint("serve", "--listen", "localhost", code=2)
    assert "already in use" in complaint("serve", "--listen", port, code=1)


def is_cut_off(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def has_room(port):
    """Connections are accepted in order, so all earlier ones have been by then."""
    with contextlib.suppress(ConnectionError):
        return get(port, "/")[0] == 200
    return False


def test_long_and_slow_requests_are_cut_off_and_their_number_is_limited(port):
    with contextlib.ExitStack() as stack:

        def connect(start):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", port), PATIENCE)
            )
            connection.sendall(start)
            return connection

        slow = [connect(b"GET / HTTP/1.1\r\n") for _ in range(64)]
        assert is_cut_off(connect(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        assert all(map(is_cut_off, slow))
        eventually(lambda: has_room(port))
        assert is_cut_off(connect(b"GET /" + b"x" * 10000))
    assert get(port, "/healthz")[0] == 200


def test_readers_that_stall_hold_up_nobody(port):
    with contextlib.ExitStack() as stack:
        for _ in range(32):  # several MiB, which no socket's buffer takes
            space = stack.enter_context(shmsync.attach())
            for _ in range(1024):
                with space.doing("x" * 60):
                    pass
        for _ in range(5):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", port), PATIENCE)
            )
            connection.sendall(b"GET /trace HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert get(port, "/healthz")[0] == 200


def test_nothing_is_done_for_clients_that_have_gone(port, daemon):
    server = children[-1]
    before = len(os.listdir(f"/proc/{server.pid}/fd"))
    stop(daemon.process.pid)
    for _ in range(200):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET /status HTTP/1.1\r\nHost: localhost\r\n\r\n")
    eventually(lambda: has_room(port))
    eventually(lambda: len(os.listdir(f"/proc/{server.pid}/fd")) == before)
    daemon.process.send_signal(signal.SIGCONT)
    assert get(port, "/status")[0] == 200


@pytest.mark.exhaustive
def test_prometheus_scrapes_it_and_the_manuals_alerts_fire(port, hang, tmp_path):
    need("prometheus")
    port = serve().port  # asyncio may complain in the log of one that is stopped in mid-scrape
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    rules = re.search(r"```yaml\n(groups:.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "rules.yml").write_text(re.sub(r" +for: .*\n", "", rules).replace("> 300", "> 0"))
    scrape = {"job_name": "shmsync", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": every, "rule_files": ["rules.yml"], "scrape_configs": [scrape]})
    )
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as prometheus:
        try:
            own = next(
                int(found[1])
                for line in prometheus.stderr
                if (found := re.search(r"Listening on.*127.0.0.1:(\d+)", line))
            )

            def query(expression, label):
                code, text = get(own, f"/api/v1/query?query={urllib.parse.quote(expression)}")
                return code == 200 and {
                    each["metric"][label] for each in json.loads(text)["data"]["result"]
                }

            with shmsync.attach(HOSTILE[1]):
                eventually(
                    lambda: query("shmsync_wait_seconds_count", "space") == {"default", HOSTILE[1]}
                )
            member("victim", "print(); input()").kill()
            eventually(lambda: query("ALERTS", "alertname") == {"ShmsyncDeath", "ShmsyncHang"})
        finally:
            prometheus.kill()


@pytest.mark.exhaustive
def test_the_page_shows_the_hang_and_names_stay_text(port, hang, tmp_path):
    need("chromium-headless-shell")
    member("victim", f"with space.doing({MARKUP!r}): print(); input()").kill_unreaped()
    options = [
        "--no-sandbox",
        f"--user-data-dir={tmp_path}",
        "--virtual-time-budget=500",
        "--dump-dom",
    ]
    options.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    page = subprocess.run(
        ["chromium-headless-shell", *options, f"http://127.0.0.1:{port}/"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    ).stdout.partition("<script>")[0]

    text = html.escape(MARKUP, quote=False)
    assert re.search(rf'class="bad">Root: {re.escape(text)} \(pid \d+\) is stopped', page)
    assert page.count('<rect class="node') == 3
    assert all(f'<rect class="{shade}"' in page for shade in ("wait", "doing", "death"))
    assert f"SIGKILL</td><td>{text}</td>" in page
    assert "<img" not in page
    assert "<title>shmsync</title>" in page
