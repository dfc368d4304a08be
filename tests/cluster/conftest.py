import contextlib

import pytest
from hosts import Etcd, Job, Network
from rig import children


@pytest.fixture(scope="session")
def lone_etcd():
    with contextlib.closing(Etcd()) as etcd:
        yield etcd


@pytest.fixture(scope="session")
def three_etcds():
    with (
        contextlib.closing(Network("abc")) as network,
        contextlib.closing(Etcd(3, network)) as etcd,
    ):
        yield etcd


def job_on(etcd):
    with contextlib.closing(Job(etcd)) as made:
        yield made
        while children:
            children.pop().close()


@pytest.fixture
def job(lone_etcd):
    yield from job_on(lone_etcd)


@pytest.fixture
def wired(three_etcds):
    """A job whose hosts a, b and c each have a network namespace."""
    yield from job_on(three_etcds)
