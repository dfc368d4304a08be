"""metrics: what they say, and that Prometheus would take them."""

import os
import re
import subprocess

import pytest
from command import HOSTILE, NOBODY, Running, isolated, member, output
from installation import CHECKOUT, need
from rig import eventually

import shmsync

SPACE = f'space="default",uid="{os.geteuid()}"'


def samples(text):
    pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs), "a series appears twice"
    return dict(pairs)


@pytest.fixture
def crowded(space):
    """Every kind of object, every hostile name, and a name that two objects have had."""
    spaces = [shmsync.attach(name) for name in [*HOSTILE, '"' * 255]]
    objects = [each.atomic(each.name) for each in spaces]
    objects += [space.lock("lock", 2), space.barrier("barrier", 1, 0), space.once("once")]
    objects += [space.buffer("buffer", 4096), space.atomic("twice")]
    objects += [space.channel_writer("channel"), space.queue("queue"), space.event("event")]
    space.unlink("twice")
    space.atomic("twice").store(2**64 - 1)
    yield objects
    for each in spaces:
        each.detach()


@pytest.mark.parametrize("flags", [[], ["--objects"]])
def test_promtool_accepts_them(crowded, flags):
    need("promtool")
    text = output("metrics", *flags)
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_each_series_is_exact_unique_and_documented(crowded):
    found = samples(output("metrics", "--objects"))
    assert found[f'shmsync_object_value{{{SPACE},object="twice",kind="atomic"}}'] == str(2**64 - 1)
    assert found[f'shmsync_objects{{{SPACE},kind="atomic"}}'] == "2"
    assert found[f'shmsync_buffer_bytes{{{SPACE},memory="host"}}'] == "4096"
    assert int(found[f'shmsync_quota_used{{uid="{os.geteuid()}",quota="spaces"}}']) > len(HOSTILE)

    labels = re.findall(r',object="((?:[^"\\]|\\.)*)"', "".join(found))
    assert {re.sub(r"\\(.)", r"\1", label) for label in labels} >= {*HOSTILE, '"' * 255}
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    for series in found:
        name = re.sub("^shmsync_|_(bucket|sum|count)$", "", series.partition("{")[0])
        assert f"`{name}`" in manual


def test_more_members_and_objects_make_no_more_series(space):
    before = samples(output("metrics"))
    objects = [space.semaphore(f"s{i}") for i in range(50)]
    with shmsync.attach():
        after = samples(output("metrics"))
    assert after.keys() == before.keys()
    assert after[f'shmsync_objects{{{SPACE},kind="semaphore"}}'] == str(len(objects))
    assert after[f"shmsync_members{{{SPACE}}}"] == "2"


def test_a_deadlock_through_a_command_is_not_counted_as_certain():
    Running("lock", "a", "--", "sh", "-c", "shmsync lock a -- true & read -r line")
    eventually(lambda: f'shmsync_deadlocks{{{SPACE},certain="false"}} 1' in output("metrics"))
    assert samples(output("metrics"))[f'shmsync_deadlocks{{{SPACE},certain="true"}}'] == "0"


def test_waits_deadlocks_and_faults_are_counted(daemon):
    Running("wait", "shutdown", "--idle")
    daemon.await_waits(1)
    found = samples(output("metrics"))
    assert found[f'shmsync_waits{{{SPACE},idle="true"}}'] == "1"
    assert float(found[f"shmsync_longest_wait_seconds{{{SPACE}}}"]) == 0
    assert float(found['shmsync_last_fault_time_seconds{cause="died"}']) == 0

    stuck = member("stuck", "print(); space.signaler('own').wait()")
    eventually(lambda: f'shmsync_deadlocks{{{SPACE},certain="true"}} 1' in output("metrics"))
    assert float(samples(output("metrics"))[f"shmsync_longest_wait_seconds{{{SPACE}}}"]) > 0
    stuck.kill()
    eventually(lambda: f"shmsync_broken_objects{{{SPACE}}} 1" in output("metrics"))
    assert float(samples(output("metrics"))['shmsync_last_fault_time_seconds{cause="died"}']) > 0


def test_two_users_may_have_spaces_of_one_name():
    text = isolated("""
        export SHMSYNC_DIR=/run/d
        shmsyncd --on-demand 100
        shmsync signal a
        nobody shmsync signal a --add 7
        shmsync metrics --objects
    """)
    series = 'shmsync_object_value{{space="default",uid="{}",object="a",kind="semaphore"}}'
    assert [samples(text)[series.format(uid)] for uid in (0, NOBODY)] == ["1", "7"]
