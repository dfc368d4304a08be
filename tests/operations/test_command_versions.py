"""Reading the status of an older daemon, of a later one, and of one with very many objects."""

import copy
import json
import subprocess

import pytest
from command import Running, call, complaint, data, member, mock_daemon, output, stop
from rig import PATIENCE, UNDER_ASAN, status

OLD = 2**62  # a wait that is older than any reading


def as_of_0_1(result):
    result = copy.deepcopy(result)
    for space in result["spaces"]:
        for wait in space["waits"]:
            del wait["cause"]
        for each in space["objects"]:
            each.pop("stalls", None)
    return result


def space_of(objects, waits, members=3, name="job"):
    """The members are m0, m1 and so on, and a wait is (member, object, cause)."""
    return {
        "name": name,
        "uid": 7,
        "shared": False,
        "members": [{"id": i, "label": f"m{i}", "pid": i + 10} for i in range(members)],
        "objects": objects,
        "waits": [
            {"member": who, "object_id": what, "cause": cause, "waited_ns": OLD}
            for who, what, cause in waits
        ],
    }


def lock(number, holder, waited_for=False):
    entry = {"id": number, "name": f"lock{number}", "kind": "lock", "handles": 1, "permits": 1}
    entry |= {"held": 1, "holders": [{"member": holder, "label": f"m{holder}", "permit": 0}]}
    return entry | ({"stalls": [{"cause": "holders", "blockers": [holder]}]} if waited_for else {})


def atomics(numbers):
    return [{"id": i, "name": f"a{i}", "kind": "atomic", "handles": 1, "value": 0} for i in numbers]


def sentences(directory):
    [space] = data("why", "--dir", directory)["spaces"]
    messages = [each["message"] for each in space["stalls"] + space["roots"]]
    return [message.replace(" has waited 53375 d 23 h", "") for message in messages]


# ---- shmsyncd 0.1 ----


def test_without_causes_and_stalls_every_wait_is_explained_the_same(daemon, space):
    signalers = [space.signaler("half", 2), space.signaler("any", None), space.signaler("over")]
    busy = "held = [space.lock('pool', 2).acquire(), space.once('model').begin(), "
    member("busy", busy + "space.barrier('step', 4, 0)]; print(); input()")
    held = space.lock("pool", 2)
    held.acquire()
    waits = [
        "lock('pool', 2).acquire()",
        "once('model').wait()",
        "buffer('weights').wait()",
        "barrier('step', 4, 1).wait()",
        "semaphore('lonely').wait()",
        "semaphore('half').wait()",
        "semaphore('any').wait()",
    ]
    for code in waits:
        member("waiter", f"print(); space.{code}")
    sleeper = Running("wait", "over")
    daemon.await_waits(len(waits) + 1)
    stop(sleeper.pid)
    signalers[-1].signal()

    new = status(daemon.dir)
    del new["daemon"]  # and so nothing is looked up in /proc, where it could change
    for each in new["spaces"][0]["members"]:
        del each["pid_namespace"]
    with mock_daemon(new) as later, mock_daemon(as_of_0_1(new)) as older:
        explained = data("why", "--dir", later)
        assert data("why", "--dir", older) == explained
    assert len({stall["cause"] for stall in explained["spaces"][0]["stalls"]}) == 7


# ---- Later daemons ----


def ring(number, **stall):
    """An object of a later kind, with fields that mean something else in today's kinds."""
    fields = {"value": 5, "state": "failed", "bytes": 64, "owner": {"member": 2}, "permits": 4}
    stalls = [stall] if stall else []
    return {"id": number, "name": "r", "kind": "ring", "handles": 2, **fields, "stalls": stalls}


@pytest.mark.parametrize("cause", ["readers", "holders", "ranks", "command"])
def test_the_blockers_of_an_unknown_kind_are_followed(cause):
    objects = [ring(1, cause=cause, blockers=[1, 2, 1], all=True), lock(2, 0, waited_for=True)]
    with mock_daemon({"spaces": [space_of(objects, [(0, 1, cause), (1, 2, "holders")])]}) as mock:
        assert sentences(mock) == [
            "m1 at lock lock2 for m0 (pid 10), which holds lock lock2 permit 0.",
            f"m0 at ring r (cause: {cause}) for m1 (pid 11) and m2 (pid 12).",
            "likely deadlock: m0 (pid 10) and m1 (pid 11) wait for each other, "
            "unless another thread or process steps in.",
        ]
        stall = data("why", "--dir", mock)["spaces"][0]["stalls"][1]
        assert (stall["kind"], stall["cause"], "unopened_ranks" in stall) == ("ring", cause, False)


@pytest.mark.parametrize(
    ("stall", "ending", "root"),
    [
        ({"blockers": [0, 1]}, " for m0 (pid 10) or m1 (pid 11)", "m1 (pid 11) is busy"),
        ({"blockers": [0]}, " for m0 (pid 10)", "likely deadlock"),
        ({"blockers": [0], "open": True}, " for m0 (pid 10)", "m0 (pid 10) is busy in a thread"),
        ({"absent": 2}, " for 2 members yet to come", "ring r lacks 2 members."),
        ({"cause": "other", "blockers": [1]}, "", "no member in particular holds up ring r."),
    ],
)
def test_a_stall_of_an_unknown_cause_is_moved_at_its_word(stall, ending, root):
    objects = [ring(1, **{"cause": "full", **stall})]
    with mock_daemon({"spaces": [space_of(objects, [(0, 1, "full")])]}) as mock:
        sentence, first, *_ = sentences(mock)
    assert sentence == f"m0 at ring r (cause: full){ending}."
    assert first.startswith(root)


def test_a_known_kind_may_have_a_new_cause():
    objects = [lock(1, 1) | {"stalls": [{"cause": "grace", "blockers": [2]}]}]
    with mock_daemon({"spaces": [space_of(objects, [(0, 1, "grace")])]}) as mock:
        assert sentences(mock)[0] == "m0 at lock lock1 (cause: grace) for m2 (pid 12)."


def test_an_unknown_kind_is_shown_and_counted_as_itself():
    with mock_daemon({"spaces": [space_of([ring(1)], [])]}) as mock:
        for words in (["status"], ["top", "--count", 1]):
            line = "r ring 2 unknown kind, value 5, state failed, bytes 64, permits 4"
            assert line in " ".join(output(*words, "--dir", mock).split())
        lines = output("metrics", "--objects", "--dir", mock).splitlines()
    assert [line for line in lines if "ring" in line] == [
        'shmsync_objects{space="job",uid="7",kind="ring"} 1',
        'shmsync_object_handles{space="job",uid="7",object="r",kind="ring"} 2',
    ]
    assert 'shmsync_buffer_bytes{space="job",uid="7",memory="host"} 0' in lines


# ---- Any JSON, and what is not ----


def test_any_json_comes_through_as_it_was():
    result = {'"\\': [[], {}, [[-1, 2**64, 1.5e300]], None, True, '\\"\u6f22\U0001f600' * 999]}
    with mock_daemon(result) as mock:
        assert data("status", "--dir", mock) == result


@pytest.mark.parametrize(
    "result",
    ["", "[1,]", "[1 2]", "[1}", '{"a"}', "{1:2}", '"a', '"a\\', "nul", "1x", "1} 2", "[" * 99999],
    ids=lambda text: text[:9],
)
def test_an_answer_that_is_not_json_is_an_error(result):
    with mock_daemon(f'{{"result":{result}}}\n'.encode()) as mock:
        assert "cannot read the daemon's answer" in complaint("status", "--dir", mock, code=1)


def test_half_an_answer_gives_no_metrics():
    answer = json.dumps({"result": {"spaces": [space_of(atomics(range(9)), [])] * 2}})
    with mock_daemon(answer[:-99].encode()) as mock:
        result = call("metrics", "--objects", "--dir", mock, code=3)
    assert (result.stdout, result.stderr) == ("", "shmsync: the daemon has gone away\n")


# ---- Size ----


@pytest.mark.parametrize("edit", [copy.copy, as_of_0_1])
@pytest.mark.parametrize("holds_more", [False, True])
def test_what_matters_is_found_behind_many_objects(edit, holds_more):
    objects = [*atomics(range(10, 5000)), lock(1, 1, waited_for=True), *[lock(2, 1)] * holds_more]
    large = space_of(objects, [(0, 1, "holders")])
    requests = []
    result = edit({"spaces": [space_of([], [], name="before"), large]})
    with mock_daemon(result, requests) as mock:
        held = "lock lock1 permit 0" + " and lock lock2 permit 0" * holds_more
        assert sentences(mock)[0] == f"m0 at lock lock1 for m1 (pid 11), which holds {held}."
        again = [{"space": "job", "uid": 7, "shared": False}] * (holds_more or edit is as_of_0_1)
        assert requests == [{}, *again]
        assert 'uid="7",kind="atomic"} 4990\n' in output("metrics", "--dir", mock)


def run_limited(limit, *words):
    script = f'ulimit {limit}; exec shmsync "$@"'
    return subprocess.check_output(["sh", "-c", script, "-", *words], timeout=PATIENCE, text=True)


@pytest.mark.skipif(UNDER_ASAN, reason="ASan maps far more than the limit")
@pytest.mark.parametrize("spaces", [1, 1000])
def test_objects_that_nobody_waits_for_take_no_memory(spaces):
    objects = [lock(i, 0) for i in range(50_000 // spaces)]
    result = {"spaces": [space_of(objects, [], name=str(i)) for i in range(spaces)]}
    with mock_daemon(result) as mock:
        assert run_limited("-d 8192", "why", "--dir", mock) == "Nobody is waiting.\n"
        metrics = run_limited("-d 8192", "metrics", "--dir", mock)
    assert metrics.count(f'kind="lock"}} {len(objects)}\n') == spaces


@pytest.mark.exhaustive
@pytest.mark.parametrize("edit", [copy.copy, as_of_0_1])
def test_a_huge_ring_takes_neither_quadratic_time_nor_a_deep_stack(edit):
    """Each member holds two locks, and waits for one of the next member's."""
    count = 50_000
    locks = [lock(i, i % count, waited_for=i < count) for i in range(2 * count)]
    waits = [(i, (i + 1) % count, "holders") for i in range(count)]
    with mock_daemon(edit({"spaces": [space_of(locks, waits, count)]})) as mock:
        text = run_limited("-s 256", "why", "--dir", mock)
    assert text.count("has waited") == count
    assert "and 49995 more wait for each other" in text
