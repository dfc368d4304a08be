"""Help, bad usage, and that the manuals and the completion know every command and option."""

import re
import subprocess

import pytest
from command import HOSTILE, complaint, output, stop
from installation import CHECKOUT, need
from rig import PROGRAMS

MAN_PAGE = (PROGRAMS / "shmsync").resolve().with_name("shmsync.1")


def commands():
    return re.findall(r"^  (\w+) ", output("--help"), re.MULTILINE)


def options_of(command):
    return re.findall(r"^  (--\S+)", output(command, "--help"), re.MULTILINE)


def test_the_man_page_has_the_help_of_every_command_word_for_word():
    need("groff")
    groff = ["env", "--unset=LD_PRELOAD", "groff", "-man", "-Tascii", "-P-cbou", "-rLL=999n"]
    page = subprocess.check_output([*groff, MAN_PAGE], text=True)
    shown = re.search(r"^COMMANDS$(.*?)^\S", page, re.MULTILINE | re.DOTALL)[1]
    written = "".join(output(command, "--help").removeprefix("Usage:") for command in commands())
    assert shown.split() == written.split()

    options = {option for command in commands() for option in options_of(command)}
    assert set(re.findall(r"--[a-z-]+", page)) == {*options, "--help", "--version"}


def test_a_command_takes_the_options_in_its_help_and_no_others():
    helps = {command: output(command, "--help") for command in commands()}
    del helps["daemons"]  # if it ran by mistake, it would ask every daemon on the machine
    for option in {option for command in helps for option in options_of(command)}:
        for command, text in helps.items():
            # Each of these is bad usage, so that no command runs.
            if f"\n  {option} " not in text:
                assert "unknown option" in complaint(command, option, code=2)
            elif re.search(rf"^  {option} [A-Z]", text, re.MULTILINE):
                assert "a value must follow" in complaint(command, option, code=2)
            else:
                assert "takes no value" in complaint(command, f"{option}=1", code=2)


def test_the_manual_names_every_command_and_option():
    manual = "".join(
        (CHECKOUT / f"docs/{page}.md").read_text()
        for page in ("command", "why", "monitoring", "cluster")
    )
    assert len(commands()) == 19
    for command in commands():
        text = output(command, "--help")
        assert text.startswith(f"Usage: shmsync {command}")
        assert re.search(r"[Ee]xits\swith", text)
        assert max(map(len, text.splitlines())) <= 100
        assert f"`{command}`" in manual
        for option in options_of(command):
            assert re.search(rf"{option}\b", manual), option


def test_shared_goes_wherever_uid_does():
    for command in commands():
        options = options_of(command)
        assert ("--shared" in options) == ("--uid" in options), command


def test_the_man_page_has_no_warnings():
    need("groff")
    command = ["env", "--unset=LD_PRELOAD", "groff", "-ww", "-man", "-z", MAN_PAGE]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("stats", "unknown command 'stats'"),
        ("--json status", "a command must come before '--json'"),
        ("status --js", "unknown option '--js'"),
        ("status --json=1", "--json takes no value"),
        ("status --dir", "a value must follow '--dir'"),
        ("status job", "unexpected argument 'job'"),
        ("status --space=", "the value of --space is empty"),
        ("abort job", "unexpected argument 'job'"),
        ("why --json --dot", "--json and --dot do not go together"),
        ("why --older-than -1", "needs a duration"),
        ("why --older-than nan", "needs a duration"),
        ("why --older-than 5x", "needs a duration"),
        ("top --interval 0", "10ms or more"),
        ("wait", "wait needs NAME"),
        ("wait a b", "unexpected argument 'b'"),
        ("wait a\x1bb", "the name contains a control character"),
        ("wait a --count 4611686018427387904", "from 0 to 4611686018427387903"),
        ("signal a --add 99999999999999999999", "needs a number"),
        ("signal a --add 1 --to 2", "do not go together"),
        ("lock a true", "'--' must come between the name 'a' and the command 'true'"),
        ("lock a --permits 0 -- true", "from 1 to 1024"),
        ("lock a --timeout -- true", "a value must follow"),
        ("once a --", "once needs NAME -- COMMAND"),
        ("once -- true", "once needs NAME -- COMMAND"),
        ("barrier a", "needs --parties"),
        ("barrier a --parties 2 --rank 2", "at most 1"),
        ("top --uid 1 --shared", "do not go together"),
        ("rm a --uid 1 --shared", "do not go together"),
    ],
)
def test_bad_usage_names_its_cause(line, cause):
    assert cause in complaint(*line.split(" "), code=2)


def test_a_complaint_never_repeats_an_escape_sequence():
    assert "'a [2J\\u202e'" in complaint("a\x1b[2J\u202e", code=2)


def test_without_a_daemon_each_says_so(tmp_path):
    for command in ("status", "top", "why", "events", "metrics"):
        assert "no daemon answers" in complaint(command, "--dir", tmp_path, code=3)
    for words, code in ((["reload"], 3), (["wait", "a"], 3), (["lock", "a", "--", "true"], 125)):
        assert "daemon" in complaint(
            words[0], "--dir", tmp_path, "--timeout", 0, *words[1:], code=code
        )


def test_a_stopped_daemon_fails_a_probe(daemon):
    stop(daemon.process.pid)
    try:
        assert "is stopped" in complaint("why", "--timeout", 0, code=3)
    finally:
        daemon.restart()


def complete(directory, *words):
    script = """
        source "$1"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _shmsync shmsync "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        for reply in "${COMPREPLY[@]}"; do eval "printf '%s\\n' $reply"; done
    """
    command = ["bash", "-c", script, "-", CHECKOUT / "client/cli/shmsync.bash", "shmsync", *words]
    return set(subprocess.check_output(command, text=True, cwd=directory).splitlines())


def test_completion_offers_commands_options_and_names(space, tmp_path):
    need("bash")
    assert complete(tmp_path, "") == {*commands(), "--help", "--version"}
    assert complete(tmp_path, "lock", "--") == {*options_of("lock"), "--help"}
    assert complete(tmp_path, "lock", "a", "--", "shmsync") >= {"shmsyncd"}
    assert complete(tmp_path, "why", "--space", "d") == {"default"}
    assert complete(tmp_path, "wait", "--timeout", "") == set()
    assert complete(tmp_path, "wait", "--idle", "--c") == {"--count"}

    objects = [space.atomic(name) for name in HOSTILE]
    assert complete(tmp_path, "rm", "") == {each.name for each in objects}
    assert complete(tmp_path, "top", "--name", "") == {each.name for each in objects}
    assert complete(tmp_path, "top", "") == complete(tmp_path, "wait", "--label", "") == set()
    assert complete(tmp_path, "rm", "--space", "other", "") == set()
    assert not list(tmp_path.iterdir())
