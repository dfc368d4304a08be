"""Real etcd, and hosts that each have a daemon and a bridge, on loopback or in namespaces."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from rig import PATIENCE, PROGRAMS, Child, Daemon, children, status

import shmsync

ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def soon(condition):
    """As rig.eventually, but it leaves the cores to etcd."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def catch_up(space):
    """A host that has made a write of its own has seen all that came before it."""
    space.once(os.urandom(8).hex(), cluster=True).call(int)


def soon_times_out(wait, pattern):
    """What a timeout says depends on how much its host has heard by then."""

    def matches():
        with pytest.raises(shmsync.TimeoutError) as error:
            wait(0.05)
        return re.search(pattern, str(error.value))

    soon(matches)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Namespace:
    """A network namespace, which lasts as long as a process that only reads its input."""

    def __init__(self):
        command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
        self.holder = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT
        )
        assert self.holder.stdout.readline()
        self.prefix = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]

    def run(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True, env=ENVIRONMENT)

    def cut(self):
        chains = (
            f"chain {way} {{ type filter hook {way} priority 0; policy drop; }}\n"
            for way in ("input", "output")
        )
        self.run(f"echo 'table inet cut {{ {''.join(chains)} }}' | nft -f -")

    def heal(self):
        self.run("nft flush ruleset")


class Network:
    """A switch, on which etcd lives, and a namespace for each host."""

    ETCD = "10.77.0.1"

    def __init__(self, names):
        if (
            not shutil.which("nft")
            or subprocess.run(
                ["unshare", "--net", "nft", "list", "ruleset"], capture_output=True
            ).returncode
        ):
            pytest.skip("needs nftables, and the right to make network namespaces")
        self.switch = Namespace()
        self.switch.run("ip link add switch type bridge; ip link set switch up")
        self.switch.run(f"ip addr add {self.ETCD}/24 dev switch")
        self.hosts = {name: Namespace() for name in names}
        for number, host in enumerate(self.hosts.values(), 11):
            port = f"port{number}"
            self.switch.run(f"ip link add {port} type veth peer name eth0 netns {host.holder.pid}")
            self.switch.run(f"ip link set {port} master switch up")
            host.run(f"ip addr add 10.77.0.{number}/24 dev eth0; ip link set eth0 up")

    def close(self):
        for namespace in self.switch, *self.hosts.values():
            namespace.holder.communicate()


class Etcd:
    def __init__(self, members=1, network=None, options=(), scheme="http", sync=False, **settings):
        """Without `sync`, a disk that other work keeps busy cannot stall it."""
        if not shutil.which("etcd"):
            pytest.skip("etcd is not installed; ./dev unpacks it")
        self.network = network
        self.prefix = network.switch.prefix if network else []
        self.folder = tempfile.TemporaryDirectory(prefix="etcd.")
        address, ports = network.ETCD if network else "127.0.0.1", free_ports(2 * members)
        self.urls = [f"{scheme}://{address}:{port}" for port in ports[:members]]
        self.peers = [f"http://127.0.0.1:{port}" for port in ports[members:]]
        self.options = [*options, f"--unsafe-no-fsync={not sync}"]
        self.settings = {"ETCDCTL_ENDPOINTS": ",".join(self.urls), **settings}
        self.members = {}
        self.start(*range(members))

    def start(self, *numbers):
        everyone = ",".join(f"m{number}={peer}" for number, peer in enumerate(self.peers))
        for number in numbers:
            url, peer = self.urls[number], self.peers[number]
            words = f"""etcd --name m{number} --data-dir {self.folder.name}/{number}
                --listen-client-urls {url} --advertise-client-urls {url}
                --initial-cluster {everyone} --pre-vote
                --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"""
            command = [*self.prefix, *words.split(), *self.options]
            self.members[number] = subprocess.Popen(
                command, stderr=subprocess.DEVNULL, env=ENVIRONMENT
            )
        soon(lambda: self.attempt("endpoint", "health").returncode == 0)

    def kill(self, *numbers):
        for number in numbers:
            member = self.members.pop(number)
            member.kill()
            member.wait()

    def attempt(self, *words):
        command = [*self.prefix, "etcdctl", *map(str, words)]
        return subprocess.run(
            command, env=ENVIRONMENT | self.settings, capture_output=True, text=True
        )

    def ctl(self, *words):
        result = self.attempt(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def keys(self):
        return self.ctl("get", "", "--prefix", "--keys-only").split("\n\n")[:-1]

    def leases(self):
        return self.ctl("lease", "list").splitlines()[1:]

    def revision(self):
        return json.loads(self.ctl("get", "none", "-w", "json"))["header"]["revision"]

    def leader(self):
        def elected():
            found = json.loads(self.ctl("endpoint", "status", "-w", "json"))
            states = [each["Status"] for each in found]
            return [n for n, s in enumerate(states) if s.get("leader") == s["header"]["member_id"]]

        return soon(elected)[0]

    def close(self):
        self.kill(*self.members)
        self.folder.cleanup()


class Host:
    def __init__(self, job, name, folder):
        self.job, self.name = job, name
        self.namespace = job.etcd.network and job.etcd.network.hosts[name]
        self.prefix = self.namespace.prefix if self.namespace else []
        self.daemon = Daemon(folder)
        self.daemon.start()
        self.bridge = None

    def command(self, what, *words):
        options = ["--cluster", "job", "--host", self.name, "--lease", self.job.lease]
        return [*self.prefix, PROGRAMS / "shmsync", what, *map(str, [*options, *words])]

    def environment(self, **more):
        return {**os.environ, **self.job.etcd.settings, "SHMSYNC_DIR": str(self.daemon.dir), **more}

    def spawn(self, command, **more):
        process = subprocess.Popen(
            command,
            env=self.environment(**more),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.job.processes.append(process)
        return process

    def start(self, *words, **more):
        self.bridge = self.spawn(self.command("bridge", *words), **more)
        return self

    def run(self, code, *words):
        """A Python program under `shmsync run`."""
        return self.spawn(self.command("run", *words, "--", sys.executable, "-uc", code))

    def await_joined(self):
        soon(
            lambda: (
                self.bridge.poll() is not None
                or any(space["bridged"] for space in status(self.daemon.dir)["spaces"])
            )
        )
        assert self.bridge.poll() is None

    def kill_bridge(self):
        self.bridge.kill()
        self.bridge.wait()

    def attach(self, label="member", **options):
        return self.job.stack.enter_context(
            shmsync.attach(dir=self.daemon.dir, label=label, **options)
        )

    def child(self, code, attach=""):
        return Child(code, attach, env=self.environment())

    def ask(self, *words):
        command = [PROGRAMS / "shmsync", *words]
        return subprocess.run(
            command, env=self.environment(), stdout=subprocess.PIPE, text=True, check=True
        ).stdout


class Job:
    def __init__(self, etcd):
        self.etcd = etcd
        self.lease = 10
        self.stack = contextlib.ExitStack()  # of the members in this process
        self.folder = tempfile.TemporaryDirectory(prefix="shmsync-hosts.")
        self.hosts, self.processes = [], []

    def host(self, name):
        self.hosts.append(Host(self, name, Path(self.folder.name, str(len(self.hosts)))))
        return self.hosts[-1]

    def start(self, names, lease=10):
        self.lease = lease
        hosts = [self.host(name).start() for name in names]
        for host in hosts:
            host.await_joined()
        return hosts

    def finish(self):
        """Checks that the job leaves nothing in etcd. Returns the bridges' exit codes."""
        self.stack.close()
        bridges = [host.bridge for host in self.hosts if host.bridge]
        codes = [bridge.wait() for bridge in bridges]
        assert (self.etcd.keys(), self.etcd.leases()) == ([], [])
        return codes

    def close(self):
        self.stack.close()
        for process in self.processes:
            with process:
                process.send_signal(signal.SIGKILL)
        for host in self.hosts:
            if host.namespace:
                host.namespace.heal()
            host.daemon.finish()
        self.folder.cleanup()
        for lease in self.etcd.leases():
            self.etcd.attempt("lease", "revoke", lease)
        self.etcd.ctl("del", "", "--prefix", f"--command-timeout={PATIENCE}s")


@contextlib.contextmanager
def job_on(etcd):
    with contextlib.closing(Job(etcd)) as job:
        yield job
        while children:
            children.pop().close()
