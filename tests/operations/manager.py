"""The two kinds of service manager, behind one interface. Both run in a Container."""

import json
from contextlib import contextmanager

from rig import PATIENCE, Control, eventually, in_thread

import shmsync

SERVICE = "shmsync.service"
SOCKET = "shmsync.socket"
USER = 4000
# user@.service would need PAM, and so an /etc.
USER_MANAGER = f"""
[Service]
Type=notify
User={USER}
Delegate=yes
RuntimeDirectory=user/{USER}
StateDirectory=tester
Environment=XDG_RUNTIME_DIR=/run/user/{USER}
ExecStart=/lib/systemd/systemd --user
"""


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class Manager:
    """The system's."""

    runtime = "/run"
    settings = "/etc/shmsync/shmsyncd.json"
    units = "/etc/systemd/system"
    command = ("systemctl",)

    def __init__(self, container):
        self.container = container
        self.dir = container.path(f"{self.runtime}/shmsync")

    def systemctl(self, *arguments):
        return self.container.run(*self.command, *arguments)

    def show(self, name, unit=SERVICE):
        return self.systemctl("show", "--value", f"--property={name}", unit)

    def override(self, settings):
        self.container.write(f"{self.units}/{SERVICE}.d/test.conf", f"[Service]\n{settings}\n")
        self.systemctl("daemon-reload")

    def stored(self):
        return int(self.show("NFileDescriptorStore"))

    def attach(self, space="job", **options):
        return shmsync.attach(space, dir=self.dir, **options)

    def call(self, method):
        """The whole response to a request on the control socket."""
        with Control(self.dir) as control:
            return control.call(method)

    def journal(self):
        """The daemon's lines, as (priority, text)."""
        lines = self.container.run("journalctl", "--output=json", "--identifier=shmsyncd")
        entries = map(json.loads, lines.splitlines())
        return [(int(entry["PRIORITY"]), entry["MESSAGE"]) for entry in entries]

    @contextmanager
    def replacing_the_daemon(self):
        """Ends when another daemon than the present one is ready."""
        old = self.show("MainPID")
        assert old != "0"
        yield
        eventually(lambda: self.show("MainPID") not in (old, "0"))
        eventually(lambda: self.show("SubState") == "running")

    def restart(self):
        with self.replacing_the_daemon():
            self.systemctl("restart", SERVICE)

    def kill(self, signal="SIGKILL"):
        with self.replacing_the_daemon():
            self.systemctl("kill", f"--signal={signal}", SERVICE)

    @contextmanager
    def traffic(self):
        """Makes calls that need the daemon, until the end, and fails if one does.

        It yields a function that waits for the next round of calls to complete.
        """
        with self.attach("traffic") as space:
            stop = space.atomic("stop")
            rounds = space.semaphore("rounds")
            made = in_thread(self._make_calls)

            def await_round():
                rounds.wait_value(rounds.value + 1, PATIENCE)

            try:
                await_round()
                yield await_round
                await_round()
            finally:
                stop.store(1)
                assert made.result(PATIENCE) == space.atomic("total").load()

    def _make_calls(self):
        made = 0
        with self.attach("traffic") as steady, steady.signaler("rounds") as rounds:
            stop = steady.atomic("stop")
            while not stop.load():
                with self.attach("traffic", join=True) as passing, passing.atomic("total") as total:
                    total.add(1)
                with steady.buffer(f"buffer {made}") as buffer:
                    assert bytes(buffer.create(2, lambda memory: memory.write(b"ok"))) == b"ok"
                steady.unlink(f"buffer {made}")
                made += 1
                rounds.signal()
        return made


class UserManager(Manager):
    """That of a user without privileges."""

    runtime = f"/run/user/{USER}"
    settings = "/var/lib/tester/.config/shmsync/shmsyncd.json"
    units = "/etc/systemd/user"
    command = (*as_user(USER), "env", f"XDG_RUNTIME_DIR={runtime}", "systemctl", "--user")

    def __init__(self, container):
        super().__init__(container)
        container.run("systemd-sysusers", "--inline", f"u tester {USER} - /var/lib/tester")
        container.write("/etc/systemd/system/tester.service", USER_MANAGER)
        container.run("systemctl", "start", "tester.service")
