"""The control socket."""

import contextlib
import json
import re
import socket
from pathlib import Path

import pytest
from rig import Child, Control, eventually, in_thread, status

import shmsync


def exchange(daemon, text):
    """Returns all the lines that come back."""
    with Control(daemon.dir) as control:
        control.socket.sendall(text if isinstance(text, bytes) else text.encode())
        control.socket.shutdown(socket.SHUT_WR)
        return control.lines.read().decode().splitlines()


def request(id="1", method="daemon", rest=""):
    return f'{{"jsonrpc":"2.0","id":{id},"method":"{method}"{rest}}}'


@pytest.mark.parametrize(
    "id", ["null", "-0", "1.50", "1e400", "18446744073709551617", r'"a\u0000b"', '"ä"', '""']
)
def test_an_id_comes_back_as_it_was_written(daemon, id):
    (line,) = exchange(daemon, request(id))
    assert line.startswith(f'{{"jsonrpc":"2.0","id":{id},"result":')


@pytest.mark.parametrize(
    ("text", "code", "id", "words"),
    [
        ("{", -32700, None, "ends too soon"),
        (request("01"), -32700, None, "not a number"),
        (request() + "x", -32700, None, "more follows"),
        (request('"\t"'), -32700, None, "control character"),
        (request(r'"\ud800"'), -32700, None, "surrogate"),
        (request('"X"').encode().replace(b"X", b"\xff"), -32700, None, "not UTF-8"),
        (request() + "\0", -32700, None, "more follows"),
        ("[]", -32600, None, "at least one"),
        ("5", -32600, None, "invalid request"),
        (request("true"), -32600, None, "invalid request"),
        ('{"jsonrpc":"2.0","method":1}', -32600, None, "invalid request"),
        ('{"JSONRPC":"2.0","id":1,"method":"daemon"}', -32600, 1, "invalid request"),
        (request(rest=',"params":null'), -32600, 1, "invalid request"),
        ("[" * 33, -32600, None, "32 levels"),
        (request(method=r"daemon\u0000"), -32601, 1, "there are: status"),
        (request(rest=',"params":[1]'), -32602, 1, "no parameters"),
        (request(method="status", rest=',"params":{"Space":"x"}'), -32602, 1, "space, name"),
        (request(method="status", rest=',"params":{"space":5}'), -32602, 1, "not a string"),
        (request(method="status", rest=r',"params":{"name":"a\u0000"}'), -32602, 1, "control"),
        (request(method="status", rest=',"params":{"uid":-1}'), -32602, 1, "number"),
        (request(method="abort"), -32602, 1, '"space" is needed'),
        (request(method="abort", rest=',"params":{"space":"x"}'), 1, 1, "no space 'x'"),
    ],
)
def test_an_error_has_its_standard_code(daemon, text, code, id, words):
    (line,) = exchange(daemon, text)
    response = json.loads(line)
    assert (response["error"]["code"], response["id"]) == (code, id)
    assert words in response["error"]["message"]


def test_batches_and_notifications(space, daemon):
    space.atomic("a").close()
    unlink = '{"jsonrpc":"2.0","method":"unlink","params":{"space":"default","name":"a"}}'
    wrong = '{"jsonrpc":"2.0","method":"nonsense"}'
    assert exchange(daemon, f"\r\n[{wrong},{wrong}]\n{wrong}\n") == []

    batch = [request(1, "status"), unlink, "7", request(2, "status"), *map(request, range(3, 500))]
    (line,) = exchange(daemon, f"[{','.join(batch)}]\r\n")
    responses = json.loads(line)
    assert [response["id"] for response in responses] == [1, None, *range(2, 500)]
    assert [len(responses[i]["result"]["spaces"][0]["objects"]) for i in (0, 2)] == [1, 0]


def test_a_line_that_is_too_long_is_refused_before_it_ends(daemon):
    with Control(daemon.dir) as control:
        control.socket.sendall(b" " * 65536)
        assert "65536 bytes" in control.receive()["error"]["message"]
        control.socket.sendall(b"x" * 200000 + b"\n")
        assert control.call("daemon")["result"]["pid"] == daemon.process.pid


def test_every_example_in_the_manual_is_answered(daemon):
    page = (Path(__file__).parents[2] / "docs/control.md").read_text()
    examples = "".join(re.findall(r"```json\n(.*?)```", page, re.DOTALL))
    with shmsync.attach("job") as job:
        job.atomic("step")
        responses = list(map(json.loads, exchange(daemon, examples)))
    known = daemon.call("?")["error"]["message"].partition(": ")[2].split(", ")
    assert [json.loads(line)["method"] for line in examples.splitlines()] == known
    assert ["result" in response for response in responses] == [True] * len(known)


def test_status_says_who_holds_what_and_who_waits(space, peer, daemon):
    ids = {member.label: member.id for member in space.members()}
    me = {"member": ids["test"], "label": "test", "pid": daemon.entries("members")[0]["pid"]}
    lock = space.lock("l", 3)
    for _ in range(2):
        lock.acquire()
    lock.release(0)
    space.signaler("s", 2).advance(2**62 - 1)
    attempt = space.once("o").begin()
    space.barrier("b", 3, 2)
    waiting = in_thread(peer.barrier("b", 3, 0).wait)
    daemon.await_waits(1)
    space.unlink("l")

    objects = {entry["name"]: entry for entry in daemon.entries("objects")}
    assert (objects["l"]["holders"], objects["l"]["unlinked"]) == (
        [{**me, "permit": 1, "thread": 0}],
        True,
    )
    assert [objects["s"][key] for key in ("value", "declared", "opened", "signalers")] == [
        2**62 - 1,
        2,
        1,
        [me],
    ]
    assert (objects["o"]["owner"], objects["o"]["attempt"]) == ({**me, "thread": 0}, attempt.number)
    assert {(h["rank"], h["arrived"]) for h in objects["b"]["holders"]} == {(0, True), (2, False)}
    (wait,) = daemon.entries("waits")
    assert (wait["member"], wait["object_id"], wait["target"]) == (
        ids["peer"],
        objects["b"]["id"],
        1,
    )

    (only,) = status(daemon.dir, space="default", name="s")["spaces"]
    assert ([entry["name"] for entry in only["objects"]], only["waits"]) == (["s"], [])
    assert (
        status(daemon.dir, space="other")["spaces"]
        == status(daemon.dir, shared=True)["spaces"]
        == []
    )

    assert daemon.call("abort", space="default", reason="by\nhand")["result"]
    with pytest.raises(shmsync.AbortedError, match=r"uid \d+ .* aborted it: by hand"):
        waiting.result()


def test_recent_faults_outlast_their_space_and_the_daemon(daemon):
    child = Child("space.signaler('s').abort('first'); print(); input()", "vital=True")
    child.line()
    child.kill()
    eventually(lambda: not status(daemon.dir)["spaces"])
    daemon.restart()
    faults = status(daemon.dir)["faults"]
    assert [(f["what"], f["cause"]) for f in faults] == [
        ("object", "aborted"),
        ("member", "died"),
        ("space", "died"),
    ]
    assert (faults[0]["object"], faults[0]["reason"], faults[1]["pid"]) == ("s", "first", child.pid)
    assert status(daemon.dir, space="other")["faults"] == []

    for number in range(200):
        shmsync.attach().abandon(str(number))
        eventually(lambda: not status(daemon.dir)["spaces"])
    assert [f["reason"] for f in status(daemon.dir)["faults"]] == [str(n) for n in range(72, 200)]


def test_a_large_status_is_whole_even_if_its_space_goes_meanwhile(daemon):
    with shmsync.attach() as space, Control(daemon.dir) as slow:
        for number in range(20000):
            space.atomic(f"object {number}")
        assert len({entry["name"] for entry in daemon.entries("objects")}) == 20000

        slow.send("status")
        slow.socket.recv(1, socket.MSG_PEEK)
        space.detach()
        eventually(lambda: not status(daemon.dir)["spaces"])
        assert len(slow.receive()["result"]["spaces"][0]["objects"]) < 20000


def test_events_tell_the_story_of_a_space(daemon):
    with Control(daemon.dir) as everything, Control(daemon.dir) as one:
        assert everything.call("subscribe", space="default")["result"]
        assert one.call("subscribe", name="t")["result"]
        one.socket.shutdown(socket.SHUT_WR)
        shmsync.attach("other").detach()
        code = "space.signaler('s'); space.signaler('t', transient=True).close(); print(); input()"
        child = Child(code, "vital=True")
        child.line()
        eventually(lambda: not daemon.object("t"))
        child.kill()

        events = [everything.receive()["params"] for _ in range(10)]
        assert [(event["event"], event.get("object")) for event in events] == [
            ("space_created", None),
            ("member_joined", None),
            ("object_created", "s"),
            ("object_created", "t"),
            ("object_unlinked", "t"),
            ("object_closed", "t"),
            ("member_died", None),
            ("space_ended", None),
            ("object_broken", "s"),
            ("space_removed", None),
        ]
        assert events[6]["pid"] == events[8]["fault"]["pid"] == child.pid
        assert [one.receive()["params"] for _ in range(3)] == events[3:6]

        assert everything.call("unsubscribe")["result"]
        shmsync.attach().detach()
        assert "result" in everything.call("daemon")

    def connections():
        return status(daemon.dir)["daemon"]["users"][0]["control_connections"]["used"]

    eventually(lambda: connections() == 1)


def test_readers_that_never_read_lose_events_and_cost_little(space, daemon):
    with contextlib.ExitStack() as stack:
        deaf, *others = (stack.enter_context(Control(daemon.dir)) for _ in range(5))
        deaf.call("subscribe")
        for other in others:
            other.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    other.socket.send(request(method="status").encode() + b"\n")

        for _ in range(20000):
            space.atomic("x" * 200, transient=True).close()
        daemon.entries("objects")
        seen = 0
        while (event := deaf.receive()["params"])["event"] != "lost":
            seen += 1
        assert seen < 5000
        assert seen + event["count"] == 40000
        space.atomic("next")
        assert deaf.receive()["params"]["object"] == "next"


def test_the_log_escapes_what_the_command_escapes(daemon, capfd):
    daemon.restart()  # to write to what is captured
    with shmsync.attach("a\u202eb") as space:
        space.abort("c\U000e0041d")
    daemon.restart()
    log = capfd.readouterr().err
    assert log.isascii()
    assert r"a\u202eb" in log
