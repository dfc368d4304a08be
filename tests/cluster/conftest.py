import contextlib

import pytest
from hosts import Etcd, Network, job_on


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


@pytest.fixture
def job(lone_etcd):
    with job_on(lone_etcd) as made:
        yield made


@pytest.fixture
def wired(three_etcds):
    """A job whose hosts a, b and c each have a network namespace."""
    with job_on(three_etcds) as made:
        yield made
