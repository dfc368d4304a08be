"""Users, sharing and quotas, with real uids."""

import contextlib
import grp
import json
import os
import pwd
import socket
import subprocess
import sys

import pytest
from command import NOBODY, isolated
from rig import Child, Control, eventually, status

import shmsync

ALICE, BOB, CAROL, TEAM = 60001, 60002, 60003, 60100


@pytest.fixture
def as_user(daemon):
    """Starts a child that evaluates lines as that user. It imports first: Python may be root's."""
    if os.geteuid() != 0:
        pytest.skip("only root can become other users")
    daemon.dir.parent.chmod(0o755)

    def start(uid, groups=()):
        child = Child(
            f"""
            import json, pathlib, sys
            sys.path.insert(0, {os.path.dirname(sys.modules["rig"].__file__)!r})
            from rig import Control
            os.setgroups({list(groups)}); os.setgid({uid}); os.setuid({uid})

            def call(method, **params):
                with Control(pathlib.Path(os.environ["SHMSYNC_DIR"])) as control:
                    return control.call(method, **params)

            for line in sys.stdin:
                try:
                    print(json.dumps(eval(line), default=repr))
                except shmsync.Error as error:
                    print(json.dumps(f"{{type(error).__name__}}: {{error}}"))
            """,
            attach=None,
        )

        def evaluate(expression):
            print(expression, file=child.process.stdin, flush=True)
            return json.loads(child.line())

        return evaluate

    return start


ATTACH = "(space := shmsync.attach('job')).atomic('a').add()"


def test_two_users_spaces_of_one_name_never_meet(as_user, daemon):
    alice, bob = as_user(ALICE), as_user(BOB)
    bob(f"(events := Control(pathlib.Path({str(daemon.dir)!r}))).call('subscribe')")
    assert [alice(ATTACH), alice(ATTACH)] == [0, 1]
    alice("shmsync.attach('secret').abandon('private words')")
    eventually(lambda: status(daemon.dir)["faults"])

    seen = bob("call('status')")["result"]
    assert (seen["spaces"], seen["faults"]) == ([], [])
    assert [user["uid"] for user in seen["daemon"]["users"]] == [BOB]
    assert bob(f"call('status', uid={ALICE})")["result"]["spaces"] == []
    assert bob("shmsync.attach('secret', join=True)").startswith("NotFoundError")
    for call in "'abort', space='job'", "'unlink', space='job', name='a'":
        for owner in "", f", uid={ALICE}", ", shared=True":
            assert bob(f"call({call}{owner})")["error"]["code"] == 1
    assert bob("call('reload')")["error"]["code"] == 2

    assert bob(ATTACH) == 0
    first = bob("events.receive()")["params"]
    assert (first["event"], first["uid"]) == ("space_created", BOB)
    assert alice("space.check()") is None

    assert {space["uid"] for space in status(daemon.dir)["spaces"]} == {ALICE, BOB}
    assert daemon.call("abort", space="job", uid=ALICE)["result"]
    assert alice("space.check()").startswith("AbortedError")
    assert bob("space.check()") is None


def test_a_shared_space_admits_its_users_and_groups(as_user, daemon):
    daemon.configure(shared_spaces={"job": {"users": [ALICE], "groups": [TEAM]}})
    alice, bob, carol = as_user(ALICE), as_user(BOB, [5, TEAM]), as_user(CAROL)
    assert [alice(ATTACH), bob(ATTACH), carol(ATTACH)] == [0, 1, 0]
    alice("(mine := space.buffer('b')).create(2, lambda memory: memory.write(b'hi'))")
    daemon.restart()
    assert bob("space.buffer('b').wait().read().decode()") == "hi"

    def shared_flags(user):
        return [space["shared"] for space in user("call('status')")["result"]["spaces"]]

    assert (shared_flags(bob), shared_flags(carol)) == ([True], [False])

    # A reload splits no job: one that began in private stays so, and one that is shut out is told.
    daemon.configure(shared_spaces={"job": {"users": [ALICE, CAROL]}})
    assert carol(ATTACH) == 1
    assert "is not shared with this process" in bob("shmsync.attach('job')")
    assert bob("space.atomic('a').add()") == 2
    assert alice("call('abort', space='job', shared=False)")["error"]["code"] == 1
    assert alice("call('abort', space='job')")["result"]
    assert bob("space.check()").startswith("AbortedError")


def test_a_space_is_shared_by_the_names_of_a_user_and_a_group(as_user, daemon):
    user, group = pwd.getpwuid(NOBODY).pw_name, grp.getgrgid(NOBODY).gr_name
    daemon.configure(shared_spaces={"job": {"users": [user]}})
    assert [as_user(NOBODY)(ATTACH), as_user(ALICE, [NOBODY])(ATTACH)] == [0, 0]
    daemon.configure(shared_spaces={"job": {"groups": [group]}})
    assert [as_user(BOB, [NOBODY])(ATTACH), as_user(CAROL)(ATTACH)] == [1, 0]


def test_the_daemons_user_sees_and_aborts_the_space_of_another():
    seen = isolated("""
        nobody shmsyncd --dir home --on-demand 100
        shmsync signal a --dir home --space roots
        nobody shmsync status --dir home --json
        nobody shmsync abort --dir home --space roots --uid 0
    """)
    assert [(space["name"], space["uid"]) for space in json.loads(seen)["spaces"]] == [("roots", 0)]


def test_a_starting_daemon_leaves_what_another_user_left():
    kept, own = isolated("""
        leftover=/dev/shm/shmsync.0000000000000001.0000000000000002.arena
        nobody touch $leftover
        shmsync run -- true
        ls /dev/shm | wc -l
        nobody shmsync run -- true
        ls /dev/shm | wc -l
    """).split()
    assert (kept, own) == ("1", "0")


def test_a_quota_is_each_users_own(as_user, daemon):
    daemon.configure(quotas={"objects": 1}, user_quotas={str(BOB): {"objects": 2}})
    alice, bob = as_user(ALICE), as_user(BOB)
    assert [alice(ATTACH), bob(ATTACH), bob("space.atomic('b').load()")] == [0, 0, 0]
    assert alice("space.atomic('b')").startswith(f"QuotaError: uid {ALICE} has 1 of its quota of 1")


TAKERS = {
    "connections": (3, lambda space, n: shmsync.attach()),
    "spaces": (3, lambda space, n: shmsync.attach(f"space {n}")),
    "objects": (2, lambda space, n: space.atomic(str(n), transient=True)),
    "handles": (2, lambda space, n: space.atomic("a")),
    "buffers": (2, lambda space, n: space.buffer(str(n), 1, transient=True)),
    "buffer_bytes": (250, lambda space, n: space.buffer(str(n), 100, transient=True)),
}


def used(daemon, quota):
    return status(daemon.dir)["daemon"]["users"][0][quota]["used"]


@pytest.mark.parametrize("quota", TAKERS)
def test_a_refusal_names_the_quota_which_survives_a_restart_and_frees_up(space, daemon, quota):
    limit, take = TAKERS[quota]
    daemon.configure(quotas={quota: limit})
    before = used(daemon, quota)
    taken = [take(space, n) for n in range(2)]
    full = used(daemon, quota)
    daemon.restart()
    eventually(lambda: used(daemon, quota) == full)

    with pytest.raises(shmsync.QuotaError, match=f'raise "{quota}" in'):
        take(space, 2)
    taken.pop().close()
    eventually(lambda: used(daemon, quota) < full)
    taken.append(take(space, 3))
    for thing in taken:
        thing.close()
    eventually(lambda: used(daemon, quota) == before)


def test_a_space_stops_growing_at_its_users_share_of_dev_shm(space, daemon):
    daemon.configure(quotas={"shm_bytes": used(daemon, "shm_bytes") + 6000})
    space.once("first")
    with pytest.raises(shmsync.QuotaError, match='raise "shm_bytes"'):
        space.once("second")
    space.detach()
    eventually(lambda: used(daemon, "shm_bytes") == 0)


def test_a_lowered_quota_takes_nothing_away(space, peer, daemon):
    mine = space.buffer("b", 100)
    daemon.configure(quotas=dict.fromkeys(["connections", "spaces", "buffer_bytes"], 0))
    assert len(peer.buffer("b").wait()) == len(mine)


def test_control_connections_have_a_quota_too(daemon):
    daemon.configure(quotas={"control_connections": 1})
    with Control(daemon.dir) as first:
        first.call("daemon")
        with Control(daemon.dir) as second:
            error = second.receive()["error"]
    assert error["code"] == 4
    assert "control_connections" in error["message"]
    daemon.options = []
    daemon.restart()


def test_a_flood_of_silent_connections_is_cut_down_and_shuts_nobody_out(daemon):
    with contextlib.ExitStack() as stack:
        flood = [
            stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            for _ in range(600)
        ]
        for connection in flood:
            connection.connect(str(daemon.dir / "attach.sock"))
        shmsync.attach().detach()
        assert flood[300].recv(1) == b""
        assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < 300


@pytest.mark.parametrize("message", [b"", b"half a message"])
def test_a_flood_goes_unnoticed_in_another_space(space, peer, daemon, message):
    waiter, signaler = space.semaphore("s"), peer.signaler("s")
    with contextlib.ExitStack() as stack:
        for _ in range(600):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            connection.connect(str(daemon.dir / "attach.sock"))
            if message:
                connection.send(message)
        signaler.signal()
        assert waiter.wait() == 1
        assert space.atomic("opened meanwhile").load() == 0
        peer.abandon("its own doing")
        with pytest.raises(shmsync.PeerDiedError, match="its own doing"):
            waiter.wait()


def test_containers_that_share_only_the_directory_work_together_with_equal_pids(space, daemon):
    isolate = [
        "unshare",
        "--pid",
        "--ipc",
        "--mount",
        "--net",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("this user may not create namespaces")
    code = """
import os, sys, shmsync
space = shmsync.attach(label=sys.argv[1])
shared, lock = space.buffer("b", 8), space.lock("l")
space.signaler(sys.argv[1])
with lock:
    shared.buf[0] += 1
space.barrier("both", 2).wait()
print(os.getpid(), shared.buf[0], os.listdir("/dev/shm"), flush=True)
input()
"""
    script = 'mount -t tmpfs none /dev/shm && exec "$@"'
    with contextlib.ExitStack() as stack:
        containers = []
        for label in "one", "two":
            command = [*isolate, "sh", "-c", script, "sh", sys.executable, "-c", code, label]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            containers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(containers[-1].kill)
        assert [container.stdout.readline() for container in containers] == ["1 2 []\n"] * 2
        members = daemon.entries("members")
        assert (
            len({m["host_pid"] for m in members}) == len({m["pid_namespace"] for m in members}) == 3
        )

        containers[0].kill()
        with pytest.raises(shmsync.PeerDiedError, match=r"one \(pid 1\)"):
            space.semaphore("one").wait()
        assert [member.label for member in space.members()] == ["test", "two"]
