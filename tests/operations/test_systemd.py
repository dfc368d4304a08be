"""The units, as they are installed, under a real systemd."""

import shutil
import syslog

import pytest
from container import booted
from installation import OUTSIDE, build_deb, install, need, need_units, run
from manager import SERVICE, SOCKET, USER, Manager, UserManager, as_user
from rig import Child, eventually

import shmsync

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]

WEIGHTS = bytes(range(256)) * 4096
BAD_SETTINGS = '{"no_such_key": 1}'


@pytest.fixture(scope="module")
def usr(tmp_path_factory):
    """What is installed to /usr, and a program that was built against it."""
    need_units()
    stage = tmp_path_factory.mktemp("stage")
    install("/usr", destdir=stage)
    usr = stage / "usr"
    library = next(usr.rglob("libshmsync.a"))
    flags = [f"-I{usr}/include", library, "-pthread", "-ldl"]
    run("cc", OUTSIDE / "visitor.c", *flags, "-o", usr / "bin/visitor")
    return usr


@pytest.fixture
def container(usr):
    with booted(usr) as container:
        yield container
        print(container.run("journalctl"))  # which pytest shows if the test failed


def listening(manager):
    manager.systemctl("enable", "--now", SOCKET)
    return manager


@pytest.fixture
def system(container):
    return listening(Manager(container))


@pytest.fixture(params=[Manager, UserManager], ids=["system", "user"])
def manager(container, request):
    return listening(request.param(container))


def leave_weights(manager):
    with manager.attach() as space, space.buffer("weights", persist=True) as buffer:
        buffer.create(len(WEIGHTS), lambda memory: memory.write(WEIGHTS))
    eventually(lambda: manager.stored() == 1)


def has_weights(manager):
    with manager.attach() as space, space.buffer("weights", persist=True) as buffer:
        try:
            return bytes(buffer.wait(0)) == WEIGHTS
        except shmsync.TimeoutError:
            return False


def kill_a_member(manager):
    child = Child(
        f"space = shmsync.attach('job', label='victim', dir='{manager.dir}'); print(); input()",
        None,
    )
    with manager.attach() as space, space.watch() as events:
        child.line()
        child.kill()
        next(event for event in events if event.fault)


@pytest.mark.parametrize("socket", ["attach", "control"])
def test_either_socket_starts_the_daemon(manager, socket):
    assert manager.show("ActiveState") == "inactive"
    if socket == "attach":
        manager.attach().detach()
    else:
        assert manager.call("status")["result"]["spaces"] == []

    eventually(lambda: manager.show("SubState") == "running" and manager.show("StatusText"))


@pytest.mark.parametrize("replace", [Manager.restart, Manager.kill], ids=["restart", "kill"])
def test_no_call_fails_while_the_daemon_is_replaced(manager, replace):
    with manager.traffic() as await_round:
        for _ in range(12):  # more than the default start limit
            replace(manager)
            await_round()
    eventually(lambda: manager.stored() == 0)


def test_a_buffer_that_nobody_has_outlives_daemons_until_it_is_unlinked(manager):
    leave_weights(manager)
    manager.restart()
    manager.kill()
    assert has_weights(manager)
    assert manager.stored() == 1

    with manager.attach() as space:
        space.unlink("weights")
    eventually(lambda: manager.stored() == 0)


def test_a_full_store_comes_back_whole(system):
    """With too many names to pass, the daemon could not be started at all."""
    capacity = int(system.show("FileDescriptorStoreMax"))
    with system.attach() as space:
        for number in range(capacity + 1):
            with space.buffer(str(number), 1, persist=True):
                pass
    eventually(lambda: system.stored() == capacity)

    system.kill()
    (space,) = system.call("status")["result"]["spaces"]
    assert sum(entry["state"] == "ready" for entry in space["objects"]) == capacity


def test_a_stop_keeps_objects_but_not_a_buffer_that_nobody_has(manager):
    with manager.attach() as space, space.atomic("kept", persist=True) as kept:
        kept.store(7)
    leave_weights(manager)

    manager.systemctl("stop", SOCKET, SERVICE)
    manager.systemctl("start", SOCKET)
    with manager.attach() as space, space.atomic("kept", persist=True) as kept:
        assert kept.load() == 7
    assert not has_weights(manager)


def test_a_reload_reads_the_file_and_fails_if_it_is_bad(manager):
    manager.systemctl("start", SERVICE)
    pid = manager.show("MainPID")

    manager.container.write(manager.settings, "{}")
    manager.systemctl("reload", SERVICE)
    assert manager.call("daemon")["result"]["config"] == manager.settings

    manager.container.write(manager.settings, BAD_SETTINGS)
    assert manager.container.attempt(*manager.command, "reload", SERVICE).returncode != 0
    assert (manager.show("SubState"), manager.show("MainPID")) == ("running", pid)


def test_the_daemon_feeds_the_watchdog(manager):
    manager.systemctl("start", SERVICE)
    pid = manager.show("MainPID")
    for _ in range(2):
        last = manager.show("WatchdogTimestampMonotonic")
        eventually(lambda last=last: manager.show("WatchdogTimestampMonotonic") != last)
    assert manager.show("MainPID") == pid


def test_the_watchdog_replaces_a_stopped_daemon(manager):
    leave_weights(manager)
    manager.kill("SIGSTOP")
    assert has_weights(manager)


def test_the_journal_has_priorities(manager):
    def priority_of(word):
        lines = eventually(lambda: [line for line in manager.journal() if word in line[1]])
        assert not lines[0][1].startswith("<")
        return lines[0][0]

    kill_a_member(manager)
    manager.container.write(manager.settings, BAD_SETTINGS)
    assert "error" in manager.call("reload")

    assert priority_of("serving") == syslog.LOG_INFO
    assert priority_of("victim") == syslog.LOG_WARNING
    assert priority_of("no_such_key") == syslog.LOG_ERR


def test_a_clients_words_stay_one_line_of_text_in_the_journal(system):
    system.attach("<0>job", label="%s%n").abandon("first\n<0>forged \x1b[31m")
    lines = eventually(lambda: [line for line in system.journal() if "forged" in line[1]])
    [(priority, text)] = lines
    assert priority == syslog.LOG_WARNING
    assert text.startswith("space '<0>job': %s%n")
    assert text.endswith("first <0>forged  [31m")


def test_a_once_before_a_units_start_runs_only_the_first_time(system):
    settings = """
        [Service]
        Type=oneshot
        ExecStartPre=shmsync once prepared --dir /run/shmsync -- sh -c 'echo ran >>/run/count'
        ExecStart=true
    """
    system.container.write(f"{system.units}/prepared.service", settings)
    for _ in range(2):
        system.systemctl("start", "prepared.service")
    assert system.container.path("/run/count").read_text() == "ran\n"


def test_the_daemon_makes_no_call_that_the_filter_refuses(manager):
    """The shipped filter returns an error, which the daemon might swallow."""
    record = "ExecStopPost=sh -c 'echo $SERVICE_RESULT >>%t/shmsync/results'"
    manager.override(f"SystemCallErrorNumber=kill\n{record}")
    manager.container.write(manager.settings, "{}")
    with manager.traffic():
        kill_a_member(manager)
        manager.restart()
        assert manager.call("reload")["result"]
        assert manager.call("status")["result"]
    manager.systemctl("stop", SOCKET, SERVICE)
    assert (manager.dir / "results").read_text().split() == ["success", "success"]


def test_the_sandbox_is_in_force(system):
    system.systemctl("start", SERVICE)
    process = system.container.path(f"/proc/{system.show('MainPID')}")
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())

    assert status["Uid"].split()[0] == system.container.run("id", "--user", "shmsync")
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapBnd"], 16)) == ("1", "2", 0)
    assert (process / "ns/net").readlink() != system.container.path("/proc/1/ns/net").readlink()
    with pytest.raises(OSError, match="Read-only"):
        (process / "root/etc/written").touch()


def test_the_sandbox_shows_the_daemon_real_uids_and_pids(system):
    for uid in USER, USER + 1:
        assert system.container.run(*as_user(uid), "visitor") == "visit 1"
    spaces = system.call("status")["result"]["spaces"]
    assert sorted(space["uid"] for space in spaces) == [USER, USER + 1]

    # Only the children of a process that joins a PID namespace are in it.
    member = Child(
        f"""
        import ctypes
        namespace = os.open("{system.container.root.parent}/ns/pid", os.O_RDONLY)
        assert ctypes.CDLL(None).setns(namespace, 0) == 0
        if os.fork() == 0:
            with shmsync.attach("job", dir="{system.dir}"):
                print(os.getpid())
                input()
            os._exit(0)
        os.wait()
        """,
        None,
    )
    pid = int(member.line())
    spaces = system.call("status")["result"]["spaces"]
    member.proceed()
    assert member.wait() == 0
    assert [entry["host_pid"] for space in spaces for entry in space["members"]] == [pid]


def test_the_example_has_a_fresh_space_at_each_invocation(container):
    unit = "inference.service"
    system = Manager(container)
    example = container.path(f"/usr/share/doc/shmsync/examples/{unit}")
    container.write(f"{system.units}/{unit}", example.read_text())
    container.write("/opt/inference/bin/serve", "#!/bin/sh\nvisitor && exec sleep infinity\n")
    container.path("/opt/inference/bin/serve").chmod(0o755)
    assert container.run("systemd-analyze", "verify", unit) == ""

    def spaces():
        every = system.call("status")["result"]["spaces"]
        return {space["name"] for space in every if space["objects"]}

    expected = set()
    for _ in range(2):
        system.systemctl("restart", unit)
        invocation = system.show("InvocationID", unit)
        expected.add(f"inference-{invocation}")
        eventually(lambda: len(spaces()) == len(expected))
    assert spaces() == expected

    system.restart()
    system.kill()
    assert system.show("InvocationID", unit) == invocation


@pytest.mark.cluster
def test_the_bridges_unit_joins_a_cluster_is_restarted_and_exits_with_its_job(container, system):
    need("etcd")
    unit = "shmsync-bridge@root.service"
    container.path("/opt").mkdir(exist_ok=True)
    shutil.copy(shutil.which("etcd"), container.path("/opt/etcd"))
    container.run(
        "systemd-run",
        "--service-type=notify",
        "/opt/etcd",
        "--data-dir",
        "/run/etcd",
        "--listen-client-urls=http://127.0.0.1:2379",
        "--advertise-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
    )
    settings = "CLUSTER=job42\nSHMSYNC_SPACE=job\nETCDCTL_ENDPOINTS=127.0.0.1:2379\n"
    container.write("/etc/shmsync/bridge/root", settings + "OPTIONS=--host node1\n")
    system.systemctl("start", unit)

    with system.attach() as space:
        assert space.once("first", cluster=True).call(lambda: 1) == 1
        system.systemctl("kill", "--signal=KILL", unit)
        assert space.once("second", cluster=True).call(lambda: 2) == 2
    eventually(lambda: system.show("ActiveState", unit) == "inactive")


def test_the_deb_installs_upgrades_under_load_and_is_removed(tmp_path):
    need("dpkg", "deb-systemd-helper")
    deb = build_deb(tmp_path)
    (tmp_path / "usr/share").mkdir(parents=True)
    shutil.copy(deb, tmp_path / "usr/share/shmsync.deb")

    with booted(tmp_path / "usr") as container:
        # This gives the container an ordinary machine's policy, where ours may be an image's that
        # starts no service. Its package database is empty, though the libraries are there.
        container.path("/usr/sbin/policy-rc.d").unlink(missing_ok=True)
        dpkg = ["dpkg", "--force-depends"]
        system = Manager(container)

        container.run(*dpkg, "--install", "/usr/share/shmsync.deb")
        assert system.show("UnitFileState", SOCKET) == "enabled"
        leave_weights(system)
        container.write(system.settings, "{}")

        with system.traffic(), system.replacing_the_daemon():
            container.run(*dpkg, "--install", "/usr/share/shmsync.deb")
        assert has_weights(system)
        assert container.path(system.settings).read_text() == "{}"

        container.run(*dpkg, "--purge", "shmsync")
        assert system.show("ActiveState") == system.show("ActiveState", SOCKET) == "inactive"
        assert list(container.path("/etc").rglob("shmsync*")) == []
