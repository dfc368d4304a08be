import pytest
from builds import PRESENT, RELEASES, build_release


@pytest.fixture(params=RELEASES)
def release(request):
    return build_release(request.param)


@pytest.fixture
def first_release():
    """The one that needs the fence."""
    return build_release(next(iter(RELEASES)))


@pytest.fixture(params=["old daemon", "new daemon"])
def server(request, daemon, release):
    """The build whose daemon runs."""
    build = release if request.param == "old daemon" else PRESENT
    daemon.replace(build.programs)
    assert daemon.call("daemon")["result"]["version"] == build.version
    return build
