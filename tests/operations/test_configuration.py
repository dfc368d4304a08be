"""The configuration file, as people write it."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from rig import eventually

SAMPLE = Path(__file__).parents[2] / "config/shmsyncd.json"
PLAIN = '{\n  "quotas": {\n    "buffer_bytes": "8GiB",\n    "spaces": 7\n  }\n}\n'


def limits(daemon):
    (user,) = daemon.call("daemon")["result"]["users"]
    return {name: usage["limit"] for name, usage in user.items() if name != "uid"}


def load(daemon, content):
    daemon.configure()
    daemon.options[1].write_bytes(content if isinstance(content, bytes) else content.encode())
    return daemon.call("reload")


def check(path):
    return subprocess.run(["shmsyncd", "--check", path], capture_output=True, text=True)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("  ", "\xa0\t"),
        '# é\n/* { " */' + PLAIN.replace("7", '7, // "spaces": 8,\n').replace("  }", "},") + "//",
        b"// caf\xe9\r" + PLAIN.encode(),
        PLAIN.replace("8GiB", " 8 gib").replace("7", '"7"'),
        PLAIN.replace("8GiB", "8G"),
        PLAIN.replace('"8GiB"', "8589934592"),
        '{"user_quotas": {"UID": {"spaces": 7}}, "quotas": {"spaces": 1, "buffer_bytes": "8GiB"}}',
    ],
)
def test_a_file_as_people_save_it_works(daemon, content):
    if isinstance(content, str):
        content = content.replace("UID", str(daemon.call("daemon")["result"]["uid"]))
    assert "result" in load(daemon, content)
    assert (limits(daemon)["buffer_bytes"], limits(daemon)["spaces"]) == (8 << 30, 7)


@pytest.mark.parametrize(
    ("size", "limit"),
    [("1.5 GB", 1500000000), ("1.5KiB", 1536), ("10B", 10), ("unlimited", None), (2**64 - 2,) * 2],
)
def test_sizes(daemon, size, limit):
    daemon.configure(quotas={"buffer_bytes": size})
    assert limits(daemon)["buffer_bytes"] == limit


@pytest.mark.parametrize("content", [SAMPLE.read_text(), "\n", "// nothing yet\n"])
def test_the_sample_and_an_empty_file_give_the_defaults(daemon, content):
    defaults = limits(daemon)
    assert "result" in load(daemon, content)
    assert limits(daemon) == defaults


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace('B",', 'B"'), ":4:5: a comma or } is missing"),
        (
            PLAIN.replace('"8GiB"', "8GiB"),
            ":3:21: this is not a number; write digits alone, or a size in quotes",
        ),
        (
            PLAIN.replace('"spaces"', "“spaces”"),
            ":4:5: a key is expected, in straight double quotes",
        ),
        (PLAIN.replace('GiB"', "GiB"), ":3:27: the string does not end on its line"),
        (PLAIN[:-2], ":6:1: the text ends too soon; add the missing }"),
        (PLAIN + "/* open", ":7:1: this comment never ends"),
        (PLAIN.replace("spaces", "Spacse"), ':4:5: unknown key "Spacse"; did you mean "spaces"?'),
        ('/*é*/{"x\\"": 1}', ':1:7: unknown key "x""; here it can be "log_level", "quotas"'),
        ('{"spaces": 1}', ':1:2: "spaces" belongs inside "quotas"'),
        (PLAIN.replace("buffer_bytes", "spaces"), ':4:5: the key "spaces" is given twice'),
        (PLAIN.replace("7", "-1"), ":4:15: spaces must be a whole number from 0"),
        (
            PLAIN.replace("7", '"1K"'),
            ':4:15: spaces must be a whole number from 0, or "unlimited", not "1K"',
        ),
        (PLAIN.replace("8GiB", "1,5GiB"), ':3:21: buffer_bytes must be a size such as "8GiB"'),
        (PLAIN.replace("8GiB", "99999PiB"), ":3:21: buffer_bytes must be a size"),
        ('{"quotas": [1]}', ":1:12: quotas must be an object, in { }, not [1]"),
        ('{"log_level": "warnign"}', ':1:15: unknown level "warnign"; did you mean "warning"?'),
        ('{"shared_spaces": {"s": {"users": "root"}}}', ":1:35: users must be a list"),
        ('{"shared_spaces": {"s": {"groups": ["no-such"]}}}', ':1:37: there is no group "no-such"'),
        ('{"shared_spaces": {"": {}}}', ":1:20: the space's name is empty"),
        ('{"user_quotas": {"root": {}, "0": {}}}', ":1:30: uid 0 is given twice"),
        ("[" * 100, ":1:33: nesting is limited"),
        ("{\0}", ":1:2: this is a NUL byte"),
        pytest.param(" " * (2**20 + 1), " is larger than the limit of 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_reported_with_its_place_and_a_fix(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(content)
    result = check(path)
    assert result.returncode == 1
    assert f"{path}{message}" in result.stderr


def test_check_accepts_the_sample_and_a_start_refuses_a_missing_file(tmp_path):
    assert check(SAMPLE).stdout == f"{SAMPLE} is valid.\n"
    assert "is not a file" in check(tmp_path).stderr
    command = ["shmsyncd", "--dir", tmp_path / "d", "--config", tmp_path / "none"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "cannot open" in result.stderr


def test_a_bad_reload_keeps_the_old_settings_and_sighup_takes_good_ones(daemon):
    daemon.configure(quotas={"spaces": 5})
    path = daemon.options[1]
    path.write_text('{"quotas": {"spaces": 6, "objects": true}}')
    error = daemon.call("reload")["error"]
    assert (error["code"], limits(daemon)["spaces"]) == (3, 5)
    assert f"{path}:1:37" in error["message"]

    path.write_text(json.dumps({"quotas": {"spaces": 6}}))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: limits(daemon)["spaces"] == 6)


@pytest.mark.parametrize("content", ["{oops", ""])
def test_a_refused_file_does_not_keep_the_daemon_from_running_jobs(space, daemon, content):
    daemon.configure(quotas={"spaces": 5})
    daemon.options[1].write_text(content)
    assert daemon.call("reload")["error"]["code"] == 3
    for _ in range(2):
        daemon.restart()
        assert limits(daemon)["spaces"] == 5
    space.atomic("served")


def test_the_last_good_file_is_used_without_a_user_that_has_gone(space, daemon):
    daemon.configure(quotas={"spaces": 5})
    text = json.dumps({"quotas": {"spaces": 5}, "user_quotas": {"gone": {}, "gone-too": {}}})
    for path in (daemon.options[1], daemon.dir / "shmsyncd.settings"):
        path.write_text(text)
    for _ in range(2):
        daemon.restart()
        assert limits(daemon)["spaces"] == 5
