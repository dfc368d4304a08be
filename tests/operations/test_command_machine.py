"""daemons and doctor. They look at the whole machine, so most tests make one of their own."""

import json
from pathlib import Path

import pytest
from command import NOBODY, data, isolated, output
from rig import UNDER_ASAN


def listings(script):
    return [json.loads(line)["daemons"] for line in isolated(script).splitlines()]


def has_nvidia_device():
    return any("10de" in path.read_text() for path in Path("/sys/bus/pci").glob("devices/*/vendor"))


def checks_of(report):
    return {check["name"]: check for check in report["checks"]}


def test_daemons_finds_each_kind_and_a_user_only_their_own():
    nothing, of_root, of_nobody = listings("""
        shmsync daemons --json
        mkfifo -m 666 ready
        shmsyncd &
        shmsync status --timeout 100 >/dev/null
        nobody shmsyncd --dir relative --on-demand 100
        shmsync run -- sh -c 'shmsync signal a --space job; echo >ready; sleep 1000' &
        read -r line <ready
        shmsync daemons --json
        nobody shmsync daemons --json --dir /run/../run/shmsync
    """)
    assert nothing == []
    service, spawned, private = of_root
    assert (service["dir"], service["mode"], service["error"]) == ("/run/shmsync", "service", None)
    assert (spawned["dir"], spawned["mode"]) == ("/tmp/relative", "on_demand")
    assert (private["mode"], private["spaces"]) == ("private", ["job"])
    assert private["dir"].startswith("/tmp/shmsync-run.")
    assert private["command"].startswith("sh -c shmsync signal a")
    assert [each["uid"] for each in of_nobody] == [0, NOBODY]


def test_a_login_shell_inspects_the_job_that_daemons_finds():
    seen = isolated("""
        mkfifo ready
        shmsync run -- sh -c 'shmsync signal a --space job; echo >ready; sleep 1000' &
        read -r line <ready
        shmsync status --json --dir "$(shmsync daemons | grep -o '/tmp/shmsync-run[^ ]*')"
    """)
    assert [space["name"] for space in json.loads(seen)["spaces"]] == ["job"]


def test_daemons_reaches_into_other_mounts_and_lists_one_that_is_stopped():
    [boxed], [stopped] = listings("""
        mkdir box
        unshare --mount sh -c 'mount -t tmpfs none box; shmsyncd --dir box --on-demand 100'
        shmsync daemons --json
        kill -STOP "$(shmsync daemons | awk 'NR == 2 { print $2 }')"
        shmsync daemons --json --timeout 0
    """)
    assert (boxed["dir"], boxed["mode"]) == (f"/proc/{boxed['pid']}/root/tmp/box", "on_demand")
    assert stopped["pid"] == boxed["pid"]
    assert "did not answer" in stopped["error"]


def test_doctor_passes_a_sound_daemon_and_fails_a_missing_one(daemon, tmp_path):
    checks = checks_of(data("doctor"))
    assert [checks[name]["result"] for name in ("directory", "permissions", "daemon")] == ["ok"] * 3
    assert str(daemon.process.pid) in checks["daemon"]["message"]
    assert checks["attach"]["result"] == checks["kernel"]["result"] == "ok"
    assert checks["cuda"]["remedy"] is None or has_nvidia_device()

    assert checks_of(data("doctor", "--dir", tmp_path, code=1))["daemon"]["result"] == "failure"
    lines = output("doctor", "--dir", tmp_path / "missing", code=1).splitlines()
    assert lines[0].split()[:2] == ["failure", "directory"]
    assert "To mend: start shmsyncd" in lines[1]


START = "shmsyncd --on-demand 100"
SYSTEMD = f"""
    mkdir -p /run/systemd/system /run/systemd/logind.conf.d
    for dir in /etc/systemd /usr/lib/systemd; do [ ! -d $dir ] || mount -t tmpfs none $dir; done
    nobody {START}
"""
KEEP = "echo 'RemoveIPC = no' > /run/systemd/logind.conf.d/a.conf"
REMOVE = "echo RemoveIPC=yes > /run/systemd/logind.conf.d/b.conf"


@pytest.mark.parametrize(
    ("harm", "name", "result", "remedy"),
    [
        (f"{START}; chmod 700 d", "permissions", "failure", "chmod a+x"),
        (f"{START}; chmod 777 d", "permissions", "warning", "chmod o-w"),
        (f"{START}; mount -o remount,size=1M /dev/shm", "shm", "warning", "--shm-size"),
        (f"nobody {START}; mount -o remount,size=4k /dev/shm", "shm", "failure", "--shm-size"),
        (f"(ulimit -n 500; {START})", "descriptors", "warning", "LimitNOFILE"),
        (f"{START}; ulimit -n 100", "descriptors", "warning", "ulimit -n"),
        (f"mount -o remount,ro /dev/shm; {START}", "attach", "failure", "mount a tmpfs"),
        ("mount -o remount,ro /dev/shm", "attach", "failure", "mount a tmpfs"),
        (f"{START}; ulimit -v 500000", "attach", "failure", "ulimit -v"),
        (f"(ulimit -f 8; {START})", "attach", "failure", "ulimit -f"),
        (SYSTEMD, "remove_ipc", "warning", "enable-linger"),
        (f"{SYSTEMD}{KEEP}", "remove_ipc", "ok", None),
        (f"{SYSTEMD}{REMOVE}; {KEEP}", "remove_ipc", "warning", "RemoveIPC=no"),
    ],
    ids=lambda value: value if value and value.isidentifier() else "",
)
def test_doctor_finds_each_flaw_and_its_remedy(harm, name, result, remedy):
    if UNDER_ASAN and "ulimit -v" in harm:
        pytest.skip("ASan aborts when it is short of memory")
    report, code = isolated(f"""
        export SHMSYNC_DIR=/tmp/d
        {harm}
        nobody shmsync doctor --json && echo 0 || echo $?
    """).splitlines()
    check = checks_of(json.loads(report))[name]
    assert (check["result"], int(code)) == (result, result == "failure")
    assert remedy in check["remedy"] if remedy else check["remedy"] is None
