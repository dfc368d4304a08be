"""`cmake --install` and CPack give what a program, an administrator and systemd look for."""

import re
import shlex

import pytest
from installation import (
    BUILD,
    CHECKOUT,
    OUTSIDE,
    attempt,
    build_deb,
    install,
    need,
    need_units,
    run,
)

import shmsync

pytestmark = pytest.mark.packaging

LIBDIR = re.search(r"^CMAKE_INSTALL_LIBDIR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[
    1
]
SETTINGS = "etc/shmsync/shmsyncd.json"
MANUALS = ["man1/shmsync.1", "man3/libshmsync.3", "man5/shmsyncd.json.5", "man8/shmsyncd.8"]


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def needed_by(program):
    return re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", program))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Its name has both of the characters that a unit must escape."""
    directory = tmp_path_factory.mktemp("prefix") / "100%n here"
    install(directory)
    return directory


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """An installation that is no longer where it was made."""
    parent = tmp_path_factory.mktemp("moved")
    install(parent / "before")
    return (parent / "before").rename(parent / "after")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return build_deb(tmp_path_factory.mktemp("deb"))


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_a_program_builds_with_pkg_config(moved, tmp_path, static):
    search = {"PKG_CONFIG_LIBDIR": moved / LIBDIR / "pkgconfig"}
    assert run("pkg-config", "--modversion", "shmsync", env=search) == shmsync.__version__

    query = ["pkg-config", "--cflags", "--libs", "shmsync", *["--static"] * static]
    flags = shlex.split(run(*query, env=search))
    if static:
        flags = ["-l:libshmsync.a" if flag == "-lshmsync" else flag for flag in flags]
    program = tmp_path / "visitor"
    run("cc", OUTSIDE / "visitor.c", *flags, "-o", program)

    assert ("libshmsync.so.0" in needed_by(program)) != static
    assert run(program, env={"LD_LIBRARY_PATH": moved / LIBDIR}) == "visit 1"


def configure_outside(prefix, directory, version):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={version}"]
    return attempt("cmake", "-S", OUTSIDE, "-B", directory, *options)


def test_a_program_builds_with_find_package(moved, tmp_path):
    configured = configure_outside(moved, tmp_path, shmsync.__version__)
    assert configured.returncode == 0, configured.stdout
    commands = run("cmake", "--build", tmp_path, "--verbose")

    assert f"{CHECKOUT}/include" not in commands
    assert "libshmsync.so.0" in needed_by(tmp_path / "shared")
    assert "libshmsync.so.0" not in needed_by(tmp_path / "static")
    assert [run(tmp_path / "shared"), run(tmp_path / "static")] == ["visit 1", "visit 2"]


def test_find_package_accepts_an_earlier_version_and_refuses_a_later(moved, tmp_path):
    assert configure_outside(moved, tmp_path / "earlier", "0.1").returncode == 0
    assert "considered but not accepted" in configure_outside(moved, tmp_path, "99.0").stdout


def test_every_call_has_a_manual_page(prefix):
    need("man", "doxygen")
    exported = run("nm", "--dynamic", "--defined-only", prefix / LIBDIR / "libshmsync.so")
    calls = set(re.findall(r" T (shmsync_\w+)", exported))
    assert calls <= {page.stem for page in (prefix / "share/man/man3").iterdir()}
    page = run("man", "-M", prefix / "share/man", "shmsync_sem_wait", env={"MANWIDTH": "999"})
    assert "Waits until the count is at least" in page


def test_the_installed_command_finds_the_installed_daemon(moved):
    command = moved / "bin/shmsync"
    run(command, "run", "--", command, "status", env={"PATH": "/nowhere"})


def test_another_prefix_holds_all_that_is_installed(tmp_path):
    install("/opt/shmsync", destdir=tmp_path)
    manifest = (BUILD / "install_manifest.txt").read_text().splitlines()

    assert {f"/{name}" for name in files_in(tmp_path)} == set(manifest)
    assert all(name.startswith("/opt/shmsync/") for name in manifest)


@pytest.mark.parametrize("system_prefix", ["/usr", "/usr/local"])
def test_the_settings_are_installed_but_never_overwritten(tmp_path, system_prefix):
    install(system_prefix, destdir=tmp_path)
    settings = tmp_path / SETTINGS
    assert settings.read_text() == (CHECKOUT / "config/shmsyncd.json").read_text()

    settings.write_text("{}")
    install(system_prefix, destdir=tmp_path)
    assert settings.read_text() == "{}"


@pytest.mark.parametrize("manual", MANUALS)
def test_a_manual_formats_without_a_warning(prefix, manual):
    need("groff")
    assert run("groff", "-t", "-man", "-Tutf8", "-ww", "-z", prefix / "share/man" / manual) == ""


def test_the_daemons_manual_has_every_option(prefix):
    options = set(re.findall(r"--[a-z-]+", run(prefix / "bin/shmsyncd", "--help")))
    manual = (prefix / "share/man/man8/shmsyncd.8").read_text().replace(r"\-", "-")
    assert {option for option in options if option not in manual} == set()


@pytest.mark.parametrize(("manager", "units"), [("system", "lib"), ("user", "share")])
def test_systemd_finds_nothing_wrong_with_the_units(prefix, tmp_path, manager, units):
    """That includes finding their programs and their manuals."""
    need_units()
    need("systemd-analyze", "man")
    directory = prefix / units / "systemd" / manager
    command = ["systemd-analyze", f"--{manager}", "verify", "shmsync.socket", "shmsync.service"]
    command += [f"shmsync-{name}@root.service" for name in ("serve", "bridge")] * (
        manager == "system"
    )
    search = {"MANPATH": prefix / "share/man", "XDG_RUNTIME_DIR": tmp_path}
    assert run(*command, cwd=directory, env=search) == ""


def test_the_sandbox_scores_two_or_better(prefix):
    need_units()
    need("systemd-analyze")
    unit = prefix / "lib/systemd/system/shmsync.service"
    report = run("systemd-analyze", "security", "--offline=yes", unit)
    assert float(re.search(r"Overall exposure level .*: ([\d.]+)", report)[1]) <= 2.0


def test_the_deb_holds_the_right_files(deb, tmp_path):
    run("dpkg-deb", "--extract", deb, tmp_path)
    files = files_in(tmp_path)
    documents = {name for name in files if name.startswith("usr/share/doc/shmsync/")}
    documents |= {name for name in files if name.startswith("usr/share/man/man3/shmsync")}
    package = f"usr/{LIBDIR}/cmake/shmsync"

    assert "usr/share/doc/shmsync/examples/inference.service" in documents
    assert {name for name in files - documents if "shmsync-targets" not in name} == {
        SETTINGS,
        "usr/bin/shmsync",
        "usr/bin/shmsyncd",
        *(f"usr/include/{header.name}" for header in (CHECKOUT / "include").iterdir()),
        *(f"usr/{LIBDIR}/libshmsync.{suffix}" for suffix in ["a", "so", "so.0"]),
        f"usr/{LIBDIR}/pkgconfig/shmsync.pc",
        f"{package}/shmsync-config.cmake",
        f"{package}/shmsync-config-version.cmake",
        "usr/lib/systemd/system/shmsync.service",
        "usr/lib/systemd/system/shmsync.socket",
        "usr/lib/systemd/system/shmsync-serve@.service",
        "usr/lib/systemd/system/shmsync-bridge@.service",
        "usr/share/shmsync/serve/__main__.py",
        "usr/share/shmsync/serve/page.html",
        "usr/lib/systemd/user/shmsync.service",
        "usr/lib/systemd/user/shmsync.socket",
        "usr/lib/sysusers.d/shmsync.conf",
        "usr/share/bash-completion/completions/shmsync",
        *(f"usr/share/man/{manual}" for manual in MANUALS),
    }
    unit = (tmp_path / "usr/lib/systemd/system/shmsync.service").read_text()
    assert "\nExecStart=/usr/bin/shmsyncd " in unit


def test_the_debs_modes_do_not_depend_on_who_built_it(deb):
    entries = {tuple(line.split()[:2]) for line in run("dpkg-deb", "--contents", deb).splitlines()}
    modes = ["drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"]
    assert entries == {(mode, "root/root") for mode in modes}


def test_the_deb_declares_its_dependencies_and_its_settings(deb):
    depends = run("dpkg-deb", "--field", deb, "Depends").split(", ")
    names = {entry.split()[0].removesuffix("t64") for entry in depends}

    assert names == {"libc6", "libcjson1", "libsystemd0", "libuv1", "systemd"}
    assert run("dpkg-deb", "--field", deb, "Version") == shmsync.__version__
    assert run("dpkg-deb", "--info", deb, "conffiles") == f"/{SETTINGS}"
