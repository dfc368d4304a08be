"""A kind that a later release adds, under the daemons that do not know it."""

import signal
import struct
import subprocess
from pathlib import Path

import pytest
from builds import PRESENT, attempt, build_future, make_command, prepare_future
from remote import Remote, RemoteError
from rig import PATIENCE, Child, Daemon, children, eventually, status

import shmsync

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]

EPROTO = -18
FEATURES_IN_CATALOG = 1520
ARENA_HEADER = 256
SET_ASIDE = "space 'default' holds something that a later release added.*upgrade shmsyncd"


class Teller:
    """A member of the future's; see future/teller.c."""

    def __init__(self, future):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([future / "teller"], text=True, **pipes)
        children.append(self)

    line, wait, kill, close = Child.line, Child.wait, Child.kill, Child.close

    def __call__(self, command):
        """Returns the result, and keeps the message."""
        print(command, file=self.process.stdin, flush=True)
        result, _, self.message = self.line().partition(" ")
        return int(result)


@pytest.fixture(scope="module")
def future():
    return build_future()


@pytest.fixture
def teller(daemon, future):
    """It has one mark on a tally. The future's daemon runs, and clears up afterwards."""
    daemon.replace(future)
    member = Teller(future)
    assert (member("open tally"), member("mark tally")) == (0, 1)
    yield member
    daemon.replace(future)


def state_of(daemon):
    """The version and the daemon's id."""
    return struct.unpack_from("8xI4xQ", (daemon.dir / "shmsyncd.state").read_bytes())


def version_of(daemon):
    return state_of(daemon)[0]


def contents_of(path):
    """Without what members go on writing: their recordings, and an arena's header."""
    data = b"" if path.suffix.startswith(".member") else path.read_bytes()
    return data[ARENA_HEADER:] if path.suffix == ".arena" else data


def files_of(daemon):
    paths = Path("/dev/shm").glob(f"shmsync.{state_of(daemon)[1]:016x}.*")
    return {path: contents_of(path) for path in paths}


def let_another_daemon_sweep(daemon):
    other = Daemon(daemon.dir.with_name("other"))
    other.start()
    other.finish()


@pytest.mark.parametrize(
    ("side", "symbol", "target"),
    [
        ("shm/tally.c", "tally_rules", "shmsyncd"),
        ("daemon/kinds/tally.c", "tally_kind", "shmsyncd"),
        ("client/kinds/tally.c", "tally_calls", "shmsync_shared"),
    ],
)
def test_a_missing_side_fails_the_build(future, side, symbol, target):
    result = attempt(*make_command(prepare_future(without=side), target))
    assert result.returncode != 0
    assert symbol in result.stderr


def test_the_present_daemon_says_what_to_upgrade(daemon, future):
    teller = Teller(future)
    assert teller("open tally") == EPROTO
    assert "too old to open this kind of object; upgrade shmsyncd" in teller.message
    assert [member["label"] for member in daemon.entries("members")] == ["teller"]
    assert (daemon.entries("objects"), version_of(daemon)) == ([], 1)

    daemon.replace(future)
    assert (teller("open tally"), teller("mark tally")) == (0, 1)


def test_older_libraries_and_commands_work_beside_it(daemon, release, teller):
    for build in release, PRESENT:
        member = Remote(build, "older")
        assert member('space.lock("lock").acquire(timeout=0)') is (build is release)
        with pytest.raises(RemoteError, match=r"UsageError: .*tally.*atomic"):
            member('space.atomic("tally")')
        result = attempt(build.programs / "shmsync", "status")
        assert (result.returncode, result.stdout.count("tally")) == (0, 2)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_the_first_release_is_fenced_out(daemon, future, first_release, teller, how):
    daemon.kill(how)
    files = files_of(daemon)
    assert (len(files), version_of(daemon)) == (3, 2)

    result = attempt(first_release.programs / "shmsyncd", timeout=PATIENCE)
    assert result.returncode == 1
    assert "run the shmsyncd that wrote it" in result.stderr
    with pytest.raises(RemoteError, match=r"NoDaemonError: cannot start.*the shmsyncd that wrote"):
        Remote(first_release)("shmsync.attach(spawn=True, linger=0.1, connect_timeout=0.1)")
    assert (files_of(daemon), version_of(daemon)) == (files, 2)

    daemon.replace(future)
    assert (teller("open tally"), teller("mark tally")) == (0, 2)


def test_the_fence_goes_with_the_last_such_object(daemon, first_release, teller):
    old = Remote(first_release, "old")
    old('space.atomic("kept").store(7)')
    for command in "close tally", "persist second", "unlink tally", "unlink second":
        assert (teller(command), version_of(daemon)) == (0, 2)
    daemon.restart()
    assert version_of(daemon) == 2, "an open handle outlives the name"
    teller("close second")
    eventually(lambda: version_of(daemon) == 1)

    daemon.replace(first_release.programs)
    assert old('space.atomic("kept").load()') == 7
    assert {member["label"] for member in daemon.entries("members")} == {"teller", "old"}


def test_the_fence_goes_with_a_space_whose_members_died_meanwhile(daemon, future, teller):
    daemon.kill()
    teller.kill()
    daemon.replace(future)
    assert (files_of(daemon), version_of(daemon)) == ({}, 1)


def test_its_space_is_set_aside_and_later_served_whole(daemon, future, teller):
    holder, victim = Remote(PRESENT, "holder"), Remote(PRESENT, "victim")
    holder('buffer = space.buffer("buffer"); buffer.create(2, lambda m: m.write(b"ok")) and None')
    victim('space.lock("lock").acquire()')
    files = files_of(daemon).keys()
    bystander = Remote(PRESENT, "bystander", space="other")
    bystander('space.atomic("atomic").store(7)')
    daemon.kill()
    files = {path: contents_of(path) for path in files}

    daemon.replace(PRESENT.programs)
    assert bystander('space.atomic("atomic").load()') == 7
    assert [space["name"] for space in status(daemon.dir)["spaces"]] == ["other"]
    with pytest.raises(shmsync.NoDaemonError, match=SET_ASIDE):
        shmsync.attach()
    with pytest.raises(RemoteError, match=SET_ASIDE):
        holder('space.atomic("new")')
    assert teller("unlink tally") == EPROTO
    assert files.items() <= files_of(daemon).items()
    assert version_of(daemon) == 2

    assert teller("mark tally") == 2, "members go on as in any outage"
    victim.kill()
    daemon.replace(future)
    assert (teller("open tally"), teller("mark tally"), daemon.object("tally")["marks"]) == (
        0,
        3,
        3,
    )
    assert holder('space.lock("lock").hold().__enter__().owner_died.label') == "victim"
    assert Remote(PRESENT, "newcomer")('bytes(space.buffer("buffer").create(2))') == b"ok"


def test_no_sweep_takes_a_space_that_is_set_aside(daemon, teller):
    daemon.replace(PRESENT.programs)
    teller.kill()  # so only that daemon keeps it now
    files = files_of(daemon)
    let_another_daemon_sweep(daemon)
    assert (len(files), files_of(daemon)) == (3, files)


def test_a_catalog_with_an_unknown_feature_is_set_aside(daemon):
    def set_features(bits):
        with catalog.open("r+b") as file:
            file.seek(FEATURES_IN_CATALOG)
            file.write(struct.pack("Q", bits))

    member = Remote(PRESENT, "member")
    (catalog,) = (path for path in files_of(daemon) if path.suffix == ".catalog")
    daemon.kill()
    set_features(1 << 63)
    try:
        files = files_of(daemon)
        daemon.start()
        with pytest.raises(shmsync.NoDaemonError, match=SET_ASIDE):
            shmsync.attach()
        with pytest.raises(RemoteError, match=SET_ASIDE):
            member('space.atomic("new")')
        assert (files_of(daemon), version_of(daemon)) == (files, 2)

        # Only the bit keeps it now, since nobody else can tell whether it is needed.
        daemon.kill()
        member.kill()
        let_another_daemon_sweep(daemon)
        assert files_of(daemon).keys() == files.keys()
    finally:
        set_features(0)
        daemon.replace(PRESENT.programs)
    assert (files_of(daemon), version_of(daemon)) == ({}, 1)
