"""Reaching etcd: TLS, passwords, wrong endpoints, and what it may hold or lose."""

import base64
import collections
import contextlib
import http.client
import http.server
import itertools
import json
import signal
import socket
import subprocess
import threading
import urllib.parse
from pathlib import Path

import pytest
from hosts import Etcd, Job, free_ports, soon, soon_times_out
from rig import in_thread

import shmsync

pytestmark = pytest.mark.cluster

SECRET = "s3cr:et pass"


def refusal_of(host, *words, **environment):
    result = subprocess.run(
        host.command("run", *words, "--", "echo", "ran"),
        env=host.environment(**environment),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (125, "")
    return result.stderr


def certificates_make(folder):
    def issue(name, subject, *options):
        words = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj {subject}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(
            ["openssl", *words.split(), *files, *options],
            cwd=folder,
            check=True,
            capture_output=True,
        )

    signed = "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"
    issue("ca", "/CN=ca")
    issue("server", "/CN=server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", "/O=hosts", *signed)
    issue("named", "/CN=someone", *signed)


def test_tls_with_client_certificates_and_a_password_whose_tokens_expire(tmp_path, capfd):
    certificates_make(tmp_path)
    options = f"""--cert-file {tmp_path}/server.crt --key-file {tmp_path}/server.key
        --client-cert-auth --trusted-ca-file {tmp_path}/ca.crt --bcrypt-cost 4"""
    files = {"CACERT": "ca.crt", "CERT": "client.crt", "KEY": "client.key"}
    settings = {f"ETCDCTL_{name}": str(tmp_path / file) for name, file in files.items()}
    with (
        contextlib.closing(Etcd(options=options.split(), scheme="https", **settings)) as etcd,
        contextlib.closing(Job(etcd)) as job,
    ):
        etcd.ctl("user", "add", "root", f"--new-user-password={SECRET}")
        etcd.ctl("auth", "enable")
        etcd.settings |= {"ETCDCTL_USER": "root", "ETCDCTL_PASSWORD": SECRET}

        a, b = job.start("ab")
        here, there = a.attach(), b.attach()
        assert here.once("o", cluster=True).call(int) == there.once("o", cluster=True).wait()
        etcd.ctl("auth", "disable"), etcd.ctl("auth", "enable")  # which voids every token
        assert there.once("p", cluster=True).call(int) == here.once("p", cluster=True).wait()
        shown = a.ask("status", "--all-hosts", "--json") + etcd.ctl("get", "", "--prefix")
        shown += Path(f"/proc/{a.bridge.pid}/cmdline").read_text()

        other = job.host("c")
        for words, environment, part in [
            ([], {"ETCDCTL_PASSWORD": SECRET + "!"}, "authentication failed"),
            ([], {"ETCDCTL_USER": ""}, "set $ETCDCTL_USER"),
            ([], {"ETCDCTL_CACERT": ""}, "certificate"),
            ([], {"ETCDCTL_CERT": "", "ETCDCTL_KEY": ""}, etcd.urls[0]),
            (
                ["--cert", tmp_path / "named.crt", "--key", tmp_path / "named.key"],
                {},
                "common name",
            ),
            (["--cacert", tmp_path / "ca.crt", "--etcd", "http://127.0.0.1"], {}, "has no TLS"),
            (["--etcd", "https://root:s3cr@127.0.0.1"], {}, "cannot hold a password"),
        ]:
            shown += (said := refusal_of(other, *words, **environment))
            assert part in said
        assert job.finish() == [0, 0]
    assert "s3cr" not in shown + capfd.readouterr().err


class Gateway(http.server.BaseHTTPRequestHandler):
    """Passes requests on to etcd, and loses the reply to every other transaction."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with (
            contextlib.closing(http.client.HTTPConnection(self.server.etcd)) as link,
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            link.request("POST", self.path, body)
            reply = link.getresponse()
            if self.path.endswith("txn") and next(self.server.losses):
                return
            self.send_response_only(reply.status)
            self.end_headers()
            while chunk := reply.read1():
                self.pass_on(chunk)

    def pass_on(self, chunk):
        self.wfile.write(chunk)

    def log_message(self, *_):
        pass


class Forgetful(Gateway):
    """Keeps a watch open, but passes nothing on once it is no longer among `watches`."""

    def do_POST(self):
        self.server.watches.append(self)
        super().do_POST()

    def pass_on(self, chunk):
        if self in self.server.watches or not self.path.endswith("watch"):
            super().pass_on(chunk)


class Electing(Gateway):
    """Gives every other request the answer of a member of etcd that has no leader."""

    def do_POST(self):
        if self.path.endswith("watch") or not next(self.server.refusals[self.path]):
            super().do_POST()
            return
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(503)
        self.end_headers()
        self.wfile.write(b'{"message":"etcdserver: no leader","code":14}')


@contextlib.contextmanager
def serving(handler, **attributes):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_wrong_or_silent_endpoint_is_named_and_a_good_one_beside_it_is_used(job):
    job.lease = 6
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving(http.server.BaseHTTPRequestHandler) as foreign,
    ):
        wrong = [f"127.0.0.1:{port}" for port in (listener.getsockname()[1], *free_ports(1))] + [
            foreign
        ]
        host = job.host("a")
        said = refusal_of(host, "--etcd", ",".join(wrong))
        assert all(endpoint in said for endpoint in wrong)
        assert "is not that of etcd" in said
        assert host.run("", "--etcd", ",".join(wrong + job.etcd.urls), "--lease", 10).wait() == 0


def test_replies_that_are_lost_do_nothing_twice(job):
    real = urllib.parse.urlsplit(job.etcd.urls[0]).netloc
    with serving(Gateway, etcd=real, losses=itertools.cycle([True, False])) as lossy:
        spaces = [job.host(name).start("--etcd", f"{lossy},{lossy}").attach() for name in "ab"]
        calls = []

        def rank(number):
            barrier = spaces[number].barrier("b", 2, number, cluster=True)
            for turn in range(10):
                once = spaces[number].once(f"o{turn}", cluster=True)
                assert once.call(lambda turn=turn: calls.append(turn) or turn) == turn
                assert once.generation == 1
                barrier.wait()

        for each in [in_thread(rank, number) for number in range(2)]:
            each.result()
        assert calls == list(range(10))
        assert job.finish() == [0, 0]


def test_a_watch_that_falls_silent_leaves_no_wait_hanging(job):
    real, watches = urllib.parse.urlsplit(job.etcd.urls[0]).netloc, []
    there = job.start("b", lease=6)[0].attach()
    with serving(Forgetful, etcd=real, losses=itertools.repeat(False), watches=watches) as proxy:
        once = job.host("a").start("--etcd", proxy).attach().once("o", cluster=True)
        attempt = there.once("o", cluster=True).begin()
        soon_times_out(once.wait, "held on another host")
        watches.clear()
        attempt.publish(1)
        assert once.wait() == 1
        assert job.finish() == [0, 0]


def test_an_election_keeps_no_host_from_joining_or_leaving(job):
    real = urllib.parse.urlsplit(job.etcd.urls[0]).netloc
    refusals = collections.defaultdict(lambda: itertools.cycle([True, False]))
    with serving(Electing, etcd=real, losses=itertools.repeat(False), refusals=refusals) as shaky:
        assert job.host("a").run("", "--etcd", shaky).wait() == 0
    job.finish()


def test_a_compaction_behind_a_stopped_bridge_loses_nothing(job):
    a, b = job.start("ab")
    waiting = in_thread(a.attach().once("o", cluster=True).wait)
    a.daemon.await_waits(1)
    a.bridge.send_signal(signal.SIGSTOP)
    job.etcd.kill(0), job.etcd.start(0)
    b.attach().once("o", cluster=True).call(lambda: 1)
    job.etcd.ctl("put", "other", "x"), job.etcd.ctl("del", "other")
    job.etcd.ctl("compact", job.etcd.revision())
    a.bridge.send_signal(signal.SIGCONT)
    assert waiting.result() == 1


JUNK = [
    "",
    "[",
    "null",
    "7",
    '"x"',
    "[" * 500,
    "x" * 100_000,
    '{"attempt": -1}',
    json.dumps(
        {
            "state": "ready",
            "attempt": -1,
            "value": "!" * 9000,
            "generation": 1e300,
            "parties": {},
            "rank": 10**30,
            "id": [],
            "host": 5,
            "end": {"fault": {"label": "\x1b[2J" * 200, "cause": 3, "pid": -5}},
        }
    ),
]


def test_junk_in_etcd_harms_no_bridge(job):
    (a,) = job.start("a")
    space = a.attach()
    for number, junk in enumerate(JUNK):
        for key in (
            "once/o{}",
            "barrier/b{}",
            "rank/b{}\t0000",
            "arrival/b{}\tx",
            "host/{}",
            "heir/o{}\tx",
        ):
            job.etcd.ctl("put", f"/shmsync/job/shared/{key.format(number)}", junk)
        job.etcd.ctl("put", f"/shmsync/job/alive/{number}", junk)
        job.etcd.ctl("put", f"/shmsync/job/question/{number}", junk)
        space.once(f"o{number}", cluster=True).call(int)
        with contextlib.suppress(shmsync.BrokenError):
            space.barrier(f"b{number}", 1, 0, cluster=True).wait()
    assert "\x1b" not in a.ask("status", "--all-hosts") + a.ask("why", "--all-hosts")
    space.check()

    job.etcd.ctl("put", "/shmsync/job/shared/end", "[")
    with pytest.raises(shmsync.AbortedError, match="cannot be read"):
        space.wait_ended()
    assert soon(a.bridge.poll) == 5


def test_a_late_host_reads_more_keys_than_fit_a_page(job):
    here = job.start("a")[0].attach()
    for number in range(600):
        here.once(f"o{number}", cluster=True).call(lambda number=number: number)
    there = job.host("b").start().attach()
    assert [there.once(f"o{number}", cluster=True).get() for number in range(600)] == [*range(600)]


def test_a_cluster_with_too_many_keys_is_aborted_and_refuses_a_newcomer(job):
    space = job.start("a")[0].attach()
    keys = [base64.b64encode(b"/shmsync/job/x%05d" % number).decode() for number in range(65536)]
    address = urllib.parse.urlsplit(job.etcd.urls[0]).netloc
    with contextlib.closing(http.client.HTTPConnection(address)) as link:
        for first in range(0, len(keys), 128):  # the most that a transaction takes
            puts = [{"request_put": {"key": key}} for key in keys[first : first + 128]]
            link.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
            assert json.load(link.getresponse())["succeeded"]
    with pytest.raises(shmsync.AbortedError, match="more than 65,536 keys"):
        space.wait_ended()
    assert "more than 65,536 keys" in refusal_of(job.host("b"))
