"""status, top and events, in a pipe and on a terminal."""

import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios
import unicodedata

import pytest
from command import HOSTILE, Running, data, member, output, stop
from rig import children, eventually

import shmsync


class Terminal:
    def __init__(self, *words, rows=24, **environment):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", rows, 80, 0, 0))
        self.modes = termios.tcgetattr(self.slave)
        self.unread = b""
        self.process = subprocess.Popen(
            ["shmsync", *words],
            stdin=self.slave,
            stdout=self.slave,
            env={**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment},
        )
        children.append(self)

    def read_past(self, text):
        while text not in self.unread:
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text)
        return before

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


def width_of(text):
    wide = sum(unicodedata.east_asian_width(each) == "W" for each in text)
    return len(text) + wide - sum(bool(unicodedata.combining(each)) for each in text)


def test_the_tables_are_sorted_and_say_who_holds_what(daemon):
    ten = member("rank10", "pool = space.lock('gpus', 2); pool.acquire(); print(); input()")
    two = member(
        "rank2",
        "weights = space.buffer('weights', 3 << 19, persist=True)\n"
        "count = space.atomic('count'); count.store(2**64 - 1)\n"
        "print(); space.barrier('step', 2, 0).wait()",
        "vital=True",
    )
    daemon.await_waits(1)

    lines = [" ".join(line.split()) for line in output("status").splitlines() if line]
    assert lines.pop(2).startswith(f"rank2 {two.pid} step round 1 ")
    assert lines == [
        f"Space default (uid {os.geteuid()})",
        "WAITER PID AT FOR WAITED",
        "MEMBER PID ROLE",
        f"rank2 {two.pid} vital",
        f"rank10 {ten.pid}",
        "OBJECT KIND HANDLES LIFETIME STATE",
        f"count atomic 1 value {2**64 - 1}",
        "gpus lock 1 1 of 2 held by rank10 (permit 0)",
        "step barrier 1 0 rounds done, 1 of 2 arrived",
        "weights buffer 1 persistent ready, 1.5 MiB, mapped by rank2",
    ]
    assert data("status", "--name", "count")["spaces"][0]["objects"][0]["value"] == 2**64 - 1
    assert "gpus" not in output("status", "--name", "step")
    assert output("status", "--space", "other") == "No spaces.\n"
    assert output("status", "--uid", os.geteuid() + 1) == "No spaces.\n"


def test_a_fault_is_shown_after_its_space_has_gone(daemon):
    shmsync.attach("job", label="worker").abandon("out of\x1b[2J memory")
    eventually(lambda: not data("status")["spaces"])
    text = output("status")
    assert text.startswith("No spaces.\n\nRecent faults\n")
    assert f"worker (pid {os.getpid()}) died: out of [2J memory\n" in text


def test_any_name_stays_text_and_keeps_its_column(space):
    objects = [space.atomic(name) for name in HOSTILE]
    rows = [line for line in output("status").splitlines() if " atomic " in line]
    assert len(rows) == len(objects)
    assert len({width_of(row.partition(" atomic ")[0]) for row in rows}) == 1
    assert any("\\u202egnp.exe" in row for row in rows)

    text = output("status", "--json")
    assert "\u202e" not in text + "".join(rows)
    assert {each["name"] for each in json.loads(text)["spaces"][0]["objects"]} == set(HOSTILE)


@pytest.mark.parametrize(
    ("environment", "colour"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_is_only_for_a_terminal_that_wants_it(space, environment, colour):
    assert (b"\x1b[" in Terminal("status", **environment).read_past(b"test")) is colour
    assert "\x1b" not in output("status", env={**os.environ, "TERM": "xterm"})


def test_top_prints_frames_to_a_pipe(space):
    assert output("top", "--count", 2, "--interval", "10ms").count("Space default") == 2
    frames = output("top", "--count", 3, "--interval", "10ms", "--json").splitlines()
    assert [json.loads(frame)["spaces"][0]["name"] for frame in frames] == ["default"] * 3


def test_top_shows_faults_and_waits_first(daemon, space):
    member("victim", "print(); input()").kill()
    Running("wait", "a", "--space", "idle", "--idle")
    Running("wait", "a", "--space", "stuck")
    daemon.await_waits(2)
    text = output("top", "--count", 1)
    titles = ["Recent faults", "Space stuck", "Space default", "Space idle"]
    assert sorted(titles, key=text.index) == titles


def test_a_name_may_be_a_pattern(space):
    objects = [space.atomic(name) for name in ("r0/ready", "r10/ready", "r0", "[a]*", "ab", "[a]")]

    def found(pattern):
        return {each["name"] for each in data("status", "--name", pattern)["spaces"][0]["objects"]}

    assert found("r*/ready") == {objects[0].name, objects[1].name}
    assert (found("r?"), found("[a]*"), found("[a]")) == ({"r0"}, {"[a]*", "ab"}, {"[a]"})


def test_top_is_live_scrolls_and_outlasts_the_daemon(daemon, space):
    top = Terminal("top", "--interval", "10ms", rows=12)
    top.read_past(b"test")
    objects = [space.atomic(f"object{i}") for i in range(12)]
    top.read_past(b"object0")
    daemon.kill()
    assert objects[-1].name.encode() not in top.read_past(b"no daemon answers")
    daemon.start()
    top.read_past(b"object0")
    os.write(top.master, b"\x1b[6~")
    top.read_past(objects[-1].name.encode())
    os.write(top.master, b"q")
    top.read_past(b"\x1b[?1049l")
    assert top.process.wait() == 0
    assert termios.tcgetattr(top.slave) == top.modes


def test_top_marks_a_line_that_it_cuts(space):
    wide = space.atomic("\u6f22" * 60)
    line = Terminal("top").read_past(b"\x1b[m>").rpartition(b"\x1b[K")[2]
    assert line.decode() == "  " + wide.name[:38]


def test_top_gives_the_terminal_back_when_it_is_interrupted():
    top = Terminal("top")
    top.read_past(b"No spaces.")
    assert termios.tcgetattr(top.slave) != top.modes
    top.process.terminate()
    top.read_past(b"\x1b[?1049l")
    assert top.process.wait() == -signal.SIGTERM
    assert termios.tcgetattr(top.slave) == top.modes


def test_events_are_filtered_and_printed_as_they_happen(daemon):
    events = Running("events", "--space", "job")
    assert events.line().endswith("  subscribed")
    shmsync.attach("other").detach()
    child = member("\u202eworker", "lock = space.lock('a'); print(); input()", "name='job'")

    where = f"job (uid {os.geteuid()})"
    assert [events.line().split(maxsplit=3)[2:] for _ in range(3)] == [
        ["space_created", where],
        ["member_joined", f"{where}: \\u202eworker (pid {child.pid})"],
        ["object_created", f"{where}: lock a"],
    ]
    child.kill()
    assert f"member_died      {where}: \\u202eworker (pid {child.pid}) " in events.line()


def test_events_outlast_a_restart_and_a_stop_but_not_the_directory(daemon, space):
    events = Running("events", "--json", "--name", "a")

    def next_event():
        return json.loads(events.line())["event"]

    assert next_event() == "subscribed"
    daemon.kill()
    assert next_event() == "disconnected"
    daemon.start()
    assert next_event() == "subscribed"

    stop(events.pid)
    os.kill(events.pid, signal.SIGCONT)
    space.atomic("a")
    assert next_event() == "object_created"

    space.detach()
    daemon.finish()
    errors = events.process.communicate()[1]
    daemon.start()
    assert (events.wait(), "is gone" in errors) == (3, True)
