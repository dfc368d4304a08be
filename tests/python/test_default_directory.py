"""One user's processes that name no directory reach one daemon, or get an error."""

import itertools
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from box import UNSHARE, boxed
from rig import PATIENCE, Child, await_end, eventually, status

import shmsync

LOGIN = "/run/user/0"
IN_TMP = "/tmp/shmsync-0"
OTHER_USER = 61001


def sh(script, **environment):
    result = subprocess.run(
        ["sh", "-ec", script], env=os.environ | environment, stdout=-1, text=True
    )
    assert result.returncode == 0
    return result.stdout


def contender(runtime=None, spawn=True, timeout=PATIENCE):
    """Returns the process, and whether it got the lock or else its error."""
    code = f"""
        try:
            space = shmsync.attach(spawn={spawn}, linger=0.1, connect_timeout={timeout})
            print(space.lock("gpu").acquire(False))
        except shmsync.Error as error:
            print(error)
        input()
    """
    child = Child(code, None, env=os.environ | ({"XDG_RUNTIME_DIR": runtime} if runtime else {}))
    return child, child.line()


def gets_it(*arguments, **options):
    return contender(*arguments, **options)[1]


def start_without_beacon(directory):
    """As the daemon of the first release is: nobody can call it but through its directory."""
    os.makedirs(os.path.dirname(directory), exist_ok=True)
    sh(f"unshare --net shmsyncd --dir {directory} --on-demand 1000")


def daemon_pid(directory):
    return status(Path(directory))["daemon"]["pid"]


@pytest.mark.exhaustive
@boxed
def test_every_environment_reaches_one_daemon_in_any_order():
    sh(f"mkdir -p {LOGIN} /run/odd /run/foreign/shmsync; chown -R {OTHER_USER} /run/foreign")
    runtimes = None, LOGIN, "/run/odd", "/run/foreign", "/missing"
    for first, second in itertools.pairwise([*runtimes, None]):
        pair = [contender(first), contender(second, spawn=False)]
        assert [answer for _, answer in pair] == ["True", "False"], (first, second)
        assert sh("shmsync status", XDG_RUNTIME_DIR=LOGIN).startswith("Space default")
        pid = daemon_pid(IN_TMP)
        for child, _ in pair:
            child.kill()
        await_end(pid)
    assert oct(os.stat(IN_TMP).st_mode) == "0o40700"


@pytest.mark.parametrize("runtime", [LOGIN, "/run/odd"])
@boxed
def test_a_daemon_of_the_first_release_is_found_by_all(runtime):
    start_without_beacon(f"{runtime}/shmsync")
    assert [gets_it(runtime), gets_it()] == ["True", "False"]


@pytest.mark.exhaustive
@boxed
def test_a_job_stays_with_its_daemon_when_others_appear_and_while_it_is_down():
    holder, _ = contender()
    start_without_beacon("/run/shmsync")
    start_without_beacon(f"{LOGIN}/shmsync")
    assert gets_it(LOGIN, spawn=False) == "False"

    os.kill(holder.pid, signal.SIGSTOP)  # or it would start the next daemon itself
    os.waitpid(holder.pid, os.WUNTRACED)
    os.kill(pid := daemon_pid(IN_TMP), signal.SIGKILL)
    await_end(pid)
    assert "no daemon listens on /tmp/shmsync-0" in gets_it(LOGIN, spawn=False, timeout=1)
    assert gets_it(LOGIN) == "False"


@boxed
def test_a_process_that_waits_for_a_daemon_goes_where_one_turns_up():
    os.makedirs(f"{LOGIN}/shmsync")
    code = "print(); space = shmsync.attach(connect_timeout=100); print(space.dir)"
    patient = Child(code, None, env=os.environ | {"XDG_RUNTIME_DIR": LOGIN})
    patient.line()
    assert (gets_it(), patient.line()) == ("True", IN_TMP)


@boxed
def test_a_runtime_directory_that_exists_is_used_as_the_first_release_would():
    os.makedirs(f"{LOGIN}/shmsync")
    assert [gets_it(LOGIN), gets_it()] == ["True", "False"]
    assert daemon_pid(f"{LOGIN}/shmsync")


@boxed
def test_a_default_directory_that_is_named_gets_a_daemon_of_its_own():
    os.makedirs(LOGIN)
    assert gets_it() == "True"
    with shmsync.attach(dir=f"{LOGIN}/shmsync", spawn=True, linger=0.1) as space:
        assert space.lock("gpu").acquire(False)


@pytest.mark.parametrize(
    "victim", [IN_TMP, f"{IN_TMP}/*", f"{IN_TMP}/*.sock", f"{IN_TMP} /dev/shm/*"]
)
@boxed
def test_a_clean_up_splits_no_job(victim):
    with shmsync.attach(spawn=True) as space, space.lock("gpu"):
        pid, handed = daemon_pid(IN_TMP), pickle.dumps(space.lock("gpu"))
        for spawn in False, True:
            sh(f"rm -rf {victim}")
            assert (gets_it(spawn=spawn), daemon_pid(IN_TMP)) == ("False", pid)
        sh(f"rm -rf {victim}")
        child = Child(f"import pickle; print(pickle.loads({handed!r}).acquire(False))", None)
        assert child.line() == "False"
        if "/dev/shm" not in victim:
            os.kill(pid, signal.SIGKILL)
            assert gets_it() == "False", "the next daemon has found the state file"


@pytest.mark.skipif(not shutil.which("systemd-tmpfiles"), reason="needs systemd-tmpfiles")
@boxed
def test_systemd_tmpfiles_passes_over_the_directory():
    assert gets_it() == "True"
    os.mkdir("/tmp/shmsync-stale")
    others = [name for name in os.listdir("/tmp") if name not in ("shmsync-0", "shmsync-stale")]
    Path("/run/age.conf").write_text(
        "e /tmp - - - 0\n" + "".join(f"x /tmp/{name}\n" for name in others)
    )
    sh("systemd-tmpfiles --clean /run/age.conf")
    assert not os.path.exists("/tmp/shmsync-stale")
    assert os.path.exists(f"{IN_TMP}/shmsyncd.state")


@boxed
def test_a_daemon_that_was_started_by_hand_outlives_a_logout():
    os.makedirs(LOGIN)
    sh("shmsyncd --on-demand 1000", XDG_RUNTIME_DIR=LOGIN)
    assert gets_it(LOGIN, spawn=False) == "True"
    shutil.rmtree(LOGIN)
    assert gets_it(spawn=False) == "False"


@boxed
def test_a_job_whose_daemon_cannot_be_reached_any_more_is_not_started_twice():
    start_without_beacon(f"{LOGIN}/shmsync")
    holder, answer = contender(LOGIN)
    assert answer == "True"
    shutil.rmtree(LOGIN)
    with shmsync.attach("another", spawn=True):
        assert "still has members under an earlier daemon of /run/user/0/shmsync" in gets_it()
        holder.kill()
        eventually(lambda: gets_it() == "True")


@pytest.mark.exhaustive
@boxed
def test_a_stopped_daemon_that_has_lost_its_directory_is_not_replaced():
    assert gets_it() == "True"
    os.kill(pid := daemon_pid(IN_TMP), signal.SIGSTOP)
    shutil.rmtree(IN_TMP)
    assert "see whether it is stopped" in gets_it(timeout=1)
    os.kill(pid, signal.SIGCONT)
    assert gets_it() == "False"


@boxed
def test_a_containers_end_ends_no_job_outside_it():
    """They share a network, /dev/shm and a user, as with --network host --ipc host."""
    code = "import shmsync; s = shmsync.attach(vital=True, spawn=True); print(flush=True); input()"
    script = (
        "mkdir /run/up2 /run/work2; "
        'mount -t overlay -o lowerdir=/tmp,upperdir=/run/up2,workdir=/run/work2 none /tmp; "$@"'
    )
    command = [*UNSHARE, "sh", "-ec", script, "sh", sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as container:
        assert container.stdout.readline()
        with shmsync.attach(spawn=True) as space:
            container.kill()
            container.wait()
            space.lock("gpu").acquire()
            space.check()
            assert (len(space.members()), gets_it()) == (1, "False")


@boxed
def test_another_users_hold_on_the_beacon_is_ignored():
    tmp = os.stat("/tmp")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as squatter:
        squatter.bind(f"\0shmsync-0-{tmp.st_dev:x}-{tmp.st_ino:x}")
        os.seteuid(OTHER_USER)
        squatter.listen()
        os.seteuid(0)
        assert [gets_it(), gets_it(LOGIN)] == ["True", "False"]


@boxed
def test_without_a_writable_tmp_the_runtime_directory_serves_or_the_error_says_what_to_do():
    sh("mount -o remount,bind,ro /tmp; mkdir /run/odd")
    assert "Read-only file system; set $SHMSYNC_DIR" in gets_it()
    assert "cannot create one in /tmp" in sh("shmsync doctor || true")
    assert [gets_it("/run/odd"), gets_it()] == ["True", "False"]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("mount -o remount,ro /dev/shm", "/dev/shm: Read-only file system; mount a tmpfs"),
        (
            "mount -t tmpfs none /dev; mknod /dev/null c 1 3",
            "/dev/shm: No such file or directory; mount",
        ),
    ],
)
@boxed
def test_a_useless_dev_shm_is_named(harm, cause):
    sh(harm)
    assert cause in gets_it(timeout=1)
